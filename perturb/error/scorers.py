"""Moved to metrics.py."""

from perturb.error.metrics import in_words as in_words
