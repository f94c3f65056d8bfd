"""Kernels, a file a family."""

from perturb.kernels import conversion  # noqa: F401 (it lets any function serve as a kernel)
