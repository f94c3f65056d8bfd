"""Moved to fitting.py."""

from perturb.models.fitting import UnsupportedModel as UnsupportedModel
