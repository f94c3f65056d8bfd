"""The kernel whose mean over noisy points is the clean kernel."""

import sympy as sp

from perturb.symbolic import symbols as s
from perturb.symbolic.derive.covariances import COVARIANCES
from perturb.symbolic.derive.definition import Definition
from perturb.symbolic.derive.rules import (
    QUANTITIES,
    Equation,
    Step,
    Worked,
    is_short,
    with_condition,
)

# Each form of the unbiased kernel, and the mean that it undoes.
UNBIASED = {f"{x}unbiased": f"{x}mean" for x in ("", "diagonal_", "one_noisy_")}

_NEGATED = {std: sp.I * std for std in (s.sigma, *s.STD.values())}
_NEGATED |= {covariance: -covariance for covariance in COVARIANCES.values()}
_MAX_PRINTED = 600  # parts


def unbiased_kernel(
    worked: Worked, definition: Definition
) -> tuple[Step, dict[str, sp.Expr]] | None:
    """The closed form of each mean with its noise variances negated, and where that exists."""
    if worked.method != "exact":
        return None
    results, lines = {}, []
    for name, mean in UNBIASED.items():
        negated = [minor.xreplace(_NEGATED) for minor in worked.minors.get(mean, [])]
        results[name] = with_condition(
            worked.results[mean].xreplace(_NEGATED),
            worked.minors.get(name, negated),
            definition.positive,
        )
        (call,) = QUANTITIES[mean].calls("h")
        if is_short(results[name], _MAX_PRINTED):
            lines.append(Equation(call, call, results[name]))
    step = Step(
        "The unbiased kernel",
        "Averaging over noise twice is averaging once, with the two variances added. So averaging "
        "is undone by its own closed form, with each variance negated. That gives the kernel `h` "
        "whose mean over noisy points is `k(x, y)`. In its formula, the points and their geometry "
        "are the noisy ones, as recorded. The diagonal holds one draw, and has its own form.",
        tuple(lines),
    )
    return step, results
