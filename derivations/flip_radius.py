r"""`flip_radius` proves that no change up to some size alters a row's label. For an RBF machine the
proof is a second-order expansion of the score, with a bound on all that the expansion leaves out.

## The expansion

Measure lengths in kernel widths, so that $k(x, y) = e^{-|x - y|^2/2}$. Let the support vectors have
signed duals $a_i$ and lie at $v_i$ from the row, with signs chosen so that its score is positive.
Put $c_i = a_i e^{-|v_i|^2/2}$. After a change $w$, with $s = |w|^2$, the score is

$$
f(w) = b + e^{-s/2} \sum_i c_i e^{v_i \cdot w}
     = b + e^{-s/2} \left(c_0 + c_1 \cdot w + \tfrac12 w^\top C_2 w + \rho(w)\right),
$$

where $c_0 = \sum c_i$, $c_1 = \sum c_i v_i$, $C_2 = \sum c_i v_i v_i^\top$, and $\rho$ holds the
terms of order three and up.

## The remainder

The term of order $j + 1$ is an inner product of two tensors of order $j$:

$$
\frac{1}{(j + 1)!} \sum_i c_i (v_i \cdot w)^{j + 1}
  = \frac{1}{(j + 1)!} \left\langle T_j, w^{\otimes j} \right\rangle,
\qquad T_j = \sum_i c_i (v_i \cdot w) \, v_i^{\otimes j}.
$$

Cauchy and Schwarz, applied over all $j \ge 2$ at once, give

$$
\rho(w)^2 \le \sum_{j \ge 2} \frac{\|T_j\|^2}{j!} \; \sum_{j \ge 2} \frac{s^j}{j! \, (j + 1)^2}
  \le w^\top M w \; \frac{e^s - 1 - s}{9}.
$$

The first sum has a closed form. Over all $j \ge 0$ it is an exponential series, and
$c_i c_l e^{v_i \cdot v_l} = a_i a_l K_{il}$. Taking off the terms $j = 0$ and $j = 1$ leaves

$$
M = \sum_{i, l} a_i a_l K_{il} \, v_i v_l^\top - c_1 c_1^\top - C_2^2.
$$

The double sum needs the Gram matrix only once for each model. Because $M$ is a matrix, the bound
knows in which directions the remainder is small.

## From there to a whole ball

A change $u$ in the row's own units moves the features by $w = B u$, where $B$ holds the scale and
the scalers and PCA. So $s$ and $w^\top M w$ are quadratics in $u$, and $s$ is at most some $S$ on
the ball $|u| \le r$. The score is positive wherever $e^{s/2} f(w)$ is.

1. For any $\eta > 0$, $|\rho| \le \frac{\eta}{2} w^\top M w + \frac{e^s - 1 - s}{18 \eta}$.
2. That leaves $b e^{s/2} - \frac{e^s - 1 - s}{18 \eta}$, a function of $s$ alone. It lies above a
   straight line $\alpha + \beta s$ on all of $[0, S]$.
3. So $e^{s/2} f \ge c_0 + \alpha + g \cdot u + \frac12 u^\top H u$ throughout the ball, with
   $g = B^\top c_1$ and $H = B^\top (C_2 - \eta M + 2 \beta I) B$.
4. For any $\lambda \ge 0$ that makes $H + \lambda I$ positive definite, weak duality bounds that
   quadratic from below by
   $c_0 + \alpha - \frac12 \lambda r^2 - \frac12 g^\top (H + \lambda I)^{-1} g$.

If the last bound is positive, the whole ball is safe. The multipliers $\eta$, $\beta$ and $\lambda$
decide only how tight it is. For the largest coordinate, step 4 is applied to an ellipsoid
$\sum \omega_j u_j^2 \le r^2 \sum \omega_j$, which holds the box whatever the weights $\omega_j$.
Bounds on rounding, both the model's and the proof's own, are taken off $b$ and added to $M$.

Far from every support vector no expansion reaches the boundary. There each term of $f$ is taken at
its own worst over the ball, and either proof will do.

## Other kernels, and more classes

For a positive semidefinite kernel with feature map $\varphi$,
$|f(w) - f(0)| \le \sqrt{a^\top K a} \; \|\varphi(x + w) - \varphi(x)\|$. For the Laplacian, Matérn,
rational quadratic and polynomial kernels it is known which $w$ of a given length moves $\varphi$
farthest, so that gives a radius too, though a smaller one.

With more classes each pair has its own radius. A label that beats every other class is safe within
the least radius of its own pairs, and any other label within the least radius of all pairs.
"""

import numpy as np
from narration import publish
from sklearn.datasets import make_moons
from sklearn.svm import SVC

from perturb import flip_radius

X, y = make_moons(100, noise=0.25, random_state=0)
model = SVC(gamma=1.0, tol=1e-9).fit(X[5:], y[5:])
found = flip_radius(model, X[:5])

angles, radii = np.linspace(0, 2 * np.pi, 360), np.arange(0.002, 1.5, 0.002)
circle = np.column_stack([np.cos(angles), np.sin(angles)])
lines = ["| Row | Proved | Nearest flip on the grid | Found |", "|---|---|---|---|"]
for row, label in enumerate(found.labels):
    nearest = next(r for r in radii if (model.predict(X[row] + r * circle) != label).any())
    lines.append(f"| {row} | {found.lower[row]:.2f} | {nearest:.2f} | {found.upper[row]:.2f} |")

check = (
    "## A check in numbers\n\nIn two dimensions the nearest flip can be found by trying a fine "
    "polar grid. For an SVM on scikit-learn's two moons, with gamma = 1:"
)
markdown = "\n\n".join(["# A proved flip radius", __doc__.strip(), check, "\n".join(lines)]) + "\n"

if __name__ == "__main__":
    publish(__file__, markdown)
