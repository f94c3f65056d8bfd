"""Moved to predict.py."""

from perturb.error.predict import plot_row_errors as plot_row_errors
