"""The names that the package offers."""

import typing

import perturb
from perturb._checks import Array


def test_every_function_returns_a_type_that_can_be_imported():
    offered = {name: getattr(perturb, name) for name in perturb.__all__}
    functions = [value for name, value in offered.items() if name.islower()]
    returned = {typing.get_type_hints(function)["return"] for function in functions}
    returned.discard(Array)
    assert len(returned) >= 12
    assert {kind for kind in returned if offered.get(kind.__name__) is not kind} == set()
