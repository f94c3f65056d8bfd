"""Hold published formulas to perturb, and exit with 1 if one fails. See docs/findings.md."""

import sys

import numpy as np
import sympy as sp

from perturb import RBF, GaussianNoise, Polynomial, check_moments, derive, gram_moments

TOLERANCE = 1e-10


def agrees(claimed, ours):
    return bool(np.allclose(claimed, ours, rtol=TOLERANCE, atol=0))


def holds(check):
    return check.passed and check.conclusive


def bell(offset, matrix):
    return np.exp(-offset @ np.linalg.solve(matrix, offset) / 2)


def girard(rng):
    """The kernel exp(-(x - x_i)' Λ⁻¹ (x - x_i) / 2) at a test input x ~ N(u, Σ)."""
    x, u, root = rng.normal(size=(5, 3)), rng.normal(size=3), rng.normal(size=(3, 3)) / 2
    Sigma, Lambda = root @ root.T, np.diag([1.0, 2.0, 4.0])
    inverse = np.linalg.inv(Lambda)
    q = np.array([bell(u - a, Lambda + Sigma) for a in x])
    q /= np.sqrt(np.linalg.det(Sigma @ inverse + np.eye(3)))
    R, Q = 2 * Sigma @ inverse + np.eye(3), np.empty((5, 5))
    for i, j in np.ndindex(Q.shape):
        z = inverse @ (x[i] + x[j] - 2 * u)
        clean = bell(u - x[i], Lambda) * bell(u - x[j], Lambda)
        Q[i, j] = clean * np.exp(z @ np.linalg.solve(R, Sigma) @ z / 2) / np.sqrt(np.linalg.det(R))
    setting = RBF(gamma=0.5 / np.diag(Lambda)), u[None], GaussianNoise(cov=Sigma)
    ours = gram_moments(*setting, Y=x)
    yield "Girard: q", agrees(q, ours.mean[0])
    yield "Girard: Q", agrees(Q, ours.cross_product())
    check = check_moments(*setting, Y=x, rng=0, moments={"mean": q[None], "cross_product": Q})
    yield "Girard: q and Q against Monte Carlo", holds(check)


def titsias_lawrence(rng):
    """The kernel σ_f² exp(-Σ α (x - z)² / 2), with x_n ~ N(μ_n, diag S_n) and clean Z."""
    mu, S, Z = rng.normal(size=(6, 3)), rng.uniform(0.1, 1, (6, 3)), rng.normal(size=(4, 3))
    alpha, sigma_f2 = np.array([1.0, 0.5, 0.25]), 1.7
    once, twice = (alpha * S + 1)[:, None], (2 * alpha * S + 1)[:, None, None]
    factors = np.exp(-alpha * (mu[:, None] - Z) ** 2 / (2 * once)) / np.sqrt(once)
    psi1 = sigma_f2 * factors.prod(axis=-1)
    gap, Z_bar = Z[:, None] - Z, (Z[:, None] + Z) / 2
    exponent = -alpha * gap**2 / 4 - alpha * (mu[:, None, None] - Z_bar) ** 2 / twice
    psi2 = sigma_f2**2 * (np.exp(exponent) / np.sqrt(twice)).prod(axis=-1).sum(axis=0)
    setting = sigma_f2 * RBF(gamma=alpha / 2), mu, GaussianNoise(std=np.sqrt(S))
    ours, name = gram_moments(*setting, Y=Z), "Titsias and Lawrence"
    yield f"{name}: psi0", agrees(len(mu) * sigma_f2, gram_moments(*setting).mean.trace())
    yield f"{name}: Psi1", agrees(psi1, ours.mean)
    yield f"{name}: Psi2", agrees(psi2, ours.cross_product())

    def sampled(**claims):
        return check_moments(*setting, Y=Z, rng=0, moments=claims)

    yield f"{name}: both against Monte Carlo", holds(sampled(mean=psi1, cross_product=psi2))
    yield "Control: Psi1' Psi1 is not Psi2", not sampled(cross_product=psi1.T @ psi1).passed

    # With one α = 2 gamma, and μ, z_m and z_l as x, y and z.
    a, S = "(2*gamma)", "sigma_x^2"
    to_y = f"prod(exp(-{a}*(x - y)^2/(2*({a}*{S} + 1)))/sqrt({a}*{S} + 1))"
    to_z = to_y.replace("x - y", "x - z")
    both = f"exp(-{a}*(y - z)^2/4 - {a}*(x - (y + z)/2)^2/(2*{a}*{S} + 1))/sqrt(2*{a}*{S} + 1)"
    verdict = derive(RBF(), noise="diagonal").verify(
        one_noisy_mean=to_y, one_noisy_covariance=f"prod({both}) - {to_y}*{to_z}"
    )
    yield f"{name}: both proved, for one width", bool(verdict)


def expected_rbf(m, Sigma, gamma):
    """K(P_i, P_j) for the kernel exp(-γ |x - y|² / 2), with P_i = N(m_i, Σ_i)."""
    K = np.empty((len(m), len(m)))
    for i, j in np.ndindex(K.shape):
        spread = Sigma[i] + Sigma[j] + np.eye(m.shape[1]) / gamma
        K[i, j] = bell(m[i] - m[j], spread) / np.sqrt(np.linalg.det(gamma * spread))
    return K


def muandet(rng):
    m, roots, gamma = rng.normal(size=(5, 3)), rng.normal(size=(5, 3, 3)) / 3, 0.4
    Sigma = roots @ roots.mT
    noise = GaussianNoise(cov=Sigma)
    clean = m @ m.T + 1
    one_side = np.einsum("ia,jab,ib->ij", m, Sigma, m)
    variance = np.einsum("iab,jab->ij", Sigma, Sigma) + one_side + one_side.T
    cubic = clean**3 + 3 * clean * variance

    def verdicts(kernel, K):
        sides = {"Y": m, "Y_noise": noise}
        exact = agrees(K, gram_moments(kernel, m, noise, **sides).mean)
        return exact, holds(check_moments(kernel, m, noise, **sides, rng=0, moments=K))

    rbf, cube = RBF(gamma=gamma / 2), Polynomial(degree=3)
    yield "Muandet: RBF", all(verdicts(rbf, expected_rbf(m, Sigma, gamma)))
    yield "Muandet: degree 2", all(verdicts(Polynomial(degree=2), clean**2 + variance))
    right = cubic + 6 * np.einsum("ia,jab,ibc,jc->ij", m, Sigma, Sigma, m)
    yield "Muandet: degree 3, with 6 m_i' S_j S_i m_j", all(verdicts(cube, right))
    stated = cubic + 6 * np.einsum("ia,iab,jbc,jc->ij", m, Sigma, Sigma, m)
    yield "Muandet: degree 3, with 6 m_i' S_i S_j m_j, is wrong", not any(verdicts(cube, stated))
    yield "Control: halved covariances", not any(verdicts(rbf, expected_rbf(m, Sigma / 2, gamma)))


def el_karoui(rng):
    """With X = Y + Z / √p and Z ~ N(0, ν I), f(|X_i - X_j|²) tends to f(|Y_i - Y_j|² + 2ν)."""
    p, nu, gamma, r2 = sp.symbols("p nu gamma r2", positive=True)
    mean = derive(RBF()).mean.subs({"sigma": sp.sqrt(nu / p), "d": p, "gamma": gamma, "r2": r2})
    gap = sp.limit(mean, p, sp.oo) - sp.exp(-gamma * (r2 + 2 * nu))
    yield "El Karoui: the limit of the derived mean", sp.expand(gap) == 0

    Y, nu, gamma = rng.normal(size=(6, 2)), 0.5, 0.5
    limit = np.exp(-gamma * (((Y[:, None] - Y) ** 2).sum(axis=-1) + 2 * nu))
    np.fill_diagonal(limit, 1)
    errors = []
    for p in (100, 1000, 10_000):
        ours = gram_moments(RBF(gamma=gamma), np.pad(Y, ((0, 0), (0, p - 2))), np.sqrt(nu / p))
        errors.append(np.mean((ours.mean - limit) ** 2 + ours.variance))
    slopes = np.diff(np.log10(errors))
    yield "El Karoui: squared error falls as 1/p", bool(np.all(abs(slopes + 1) < 0.05))


def main():
    rng = np.random.default_rng(0)
    results = [
        row for paper in (girard, titsias_lawrence, muandet, el_karoui) for row in paper(rng)
    ]
    for name, passed in results:
        print("ok    " if passed else "FAILED", name)
    return 0 if all(passed for _, passed in results) else 1


if __name__ == "__main__":
    sys.exit(main())
