"""Until the edits pass their kernel to `unbiased_matrix`."""

from perturb.expectations.base import Expectations


def simple_terms(kernel: Expectations) -> Expectations | None:
    return kernel
