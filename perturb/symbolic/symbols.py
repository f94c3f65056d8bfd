"""The symbols that results are written in.

They carry no assumptions, so ``Symbol("r2")`` and ``subs({"r2": 1})`` find them.
"""

import sympy as sp

r2, r2_xz, r2_yz = sp.symbols("r2 r2_xz r2_yz")
dot, dot_xx, dot_yy, dot_zz, dot_xz, dot_yz = sp.symbols("dot dot_xx dot_yy dot_zz dot_xz dot_yz")
sigma, d, t, u, w, v, f_at_0 = sp.symbols("sigma d t u w v f_at_0")

# In one feature: each point's clean value, its noisy value, and its noise's standard deviation.
POINTS = {point: sp.Symbol(point) for point in "xyz"}
NOISY = {symbol: sp.Symbol(f"{point}'") for point, symbol in POINTS.items()}
STD = {point: sp.Symbol(f"sigma_{point}") for point in "xyz"}
XYZ, STDS = tuple(POINTS.values()), (sigma, *STD.values())
BY_FEATURE = (*XYZ, *STD.values())

# In the steps only: each point's noise, and any Gaussian value and its standard deviation.
NOISE = {point: sp.Symbol(f"e_{point}") for point in "xyz"}
e, s = sp.symbols("e s")

# By their two points.
INNER_PRODUCTS = {("x", "y"): dot, ("x", "x"): dot_xx, ("y", "y"): dot_yy}
INNER_PRODUCTS |= {("z", "z"): dot_zz, ("x", "z"): dot_xz, ("y", "z"): dot_yz}
DISTANCES = {("x", "y"): r2, ("x", "z"): r2_xz, ("y", "z"): r2_yz}
GEOMETRY = (*DISTANCES.values(), *INNER_PRODUCTS.values())
# What each of those is the sum of.
SUMMANDS = {symbol: POINTS[a] * POINTS[b] for (a, b), symbol in INNER_PRODUCTS.items()}
SUMMANDS |= {symbol: (POINTS[a] - POINTS[b]) ** 2 for (a, b), symbol in DISTANCES.items()}

MEANINGS = {
    r2: "squared distance between the clean points x and y",
    r2_xz: "squared distance between the clean points x and z",
    r2_yz: "squared distance between the clean points y and z",
    dot: "inner product of the clean points x and y",
    dot_xx: "squared length of the clean point x",
    dot_yy: "squared length of the clean point y",
    dot_zz: "squared length of the clean point z",
    dot_xz: "inner product of the clean points x and z",
    dot_yz: "inner product of the clean points y and z",
    **{sp.Symbol(point): f"the clean point {point}, as d values" for point in "xyz"},
    **{std: f"the d standard deviations of the noise on {point}" for point, std in STD.items()},
    **{sp.Symbol(f"Sigma_{p}"): f"the d by d covariance of the noise on {p}" for p in "xyz"},
    sigma: "standard deviation of the noise on each feature of a noisy point",
    d: "number of features",
    f_at_0: "the profile at 0",
}

LATEX = {
    r2: "r^{2}",
    r2_xz: "r_{xz}^{2}",
    r2_yz: "r_{yz}^{2}",
    e: r"\varepsilon",
    sp.Symbol("E"): r"\mathrm{E}",
    **{symbol: rf"\langle {a}, {b} \rangle" for (a, b), symbol in INNER_PRODUCTS.items()},
    **{symbol: rf"\varepsilon_{{{point}}}" for point, symbol in NOISE.items()},
}
