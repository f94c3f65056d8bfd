"""Kernels, a file a family."""
