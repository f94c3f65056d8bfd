"""Moments of kernels that are sums and products over independent features."""
