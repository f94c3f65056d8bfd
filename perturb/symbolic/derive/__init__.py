"""Deriving: Gaussian rules, and the routes that apply them to a kernel and narrate the steps."""
