"""Reference implementations that test the formulas: Monte Carlo and quadrature."""
