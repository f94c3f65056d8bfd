"""Routes to a described model's optimum, each for many copies of the rows at once."""
