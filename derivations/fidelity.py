"""A quantum kernel that encodes each feature as the rotation of one qubit.

Its value is the fidelity of two product states, so it is a product over the features. It is a
function neither of the distance nor of the inner product, but independent noise lets each feature
be averaged by itself.
"""

import sympy as sp
from narration import formula, page, publish

from perturb import SymbolicKernel, derive

kernel = SymbolicKernel("prod(cos((x - y)/2)^2)")
derivation = derive(kernel)

# One qubit's mean is its clean value, mixed with the value 1/2 of two unrelated states.
MIXED = (
    r"\prod_k \left[e^{-\sigma^2} \cos^2\frac{x_k - y_k}{2} + \frac{1 - e^{-\sigma^2}}{2}\right]"
)
assert derivation.verify(mean=MIXED).correct

mean = derivation.to_function("mean")
rows = ["| features | sigma = 0.1 | sigma = 0.3 |", "|---|---|---|"]
for d in (2, 10, 50):
    low, high = mean(x=[0] * d, y=[0] * d, sigma=[0.1, 0.3])
    rows.append(f"| {d} | {low:.3f} | {high:.3f} |")

(factor,) = derivation.mean.args
markdown = page(
    __doc__,
    kernel,
    derivation,
    "Noise acts on each qubit as a depolarising channel does: it mixes the clean value with 1/2. "
    "`verify` proves the mean identical to",
    f"$$\n{MIXED}\n$$",
    "Two equal rows have a clean value of 1. Each feature multiplies their mean by",
    formula(r"\mathrm{factor}", factor.subs(sp.Symbol("y"), sp.Symbol("x"))),
    "so it falls geometrically with their number, while the diagonal stays at 1:",
    "\n".join(rows),
    title="The fidelity kernel",
)

if __name__ == "__main__":
    publish(__file__, markdown)
