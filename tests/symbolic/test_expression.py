import numpy as np
import pytest
import sympy as sp

from perturb import SymbolicKernel

r2 = sp.Symbol("r2")
LINE = np.array([[0.0], [0.5], [2.0]])
SQUARES = (LINE - LINE.T) ** 2


@pytest.mark.parametrize(
    "symbol",
    [r2, sp.Dummy("r2"), *(sp.Symbol("r2", **{x: True}) for x in ("positive", "real", "integer"))],
)
def test_symbols_may_carry_any_assumptions(symbol):
    np.testing.assert_allclose(SymbolicKernel(1 / (1 + symbol))(LINE), 1 / (1 + SQUARES))


@pytest.mark.parametrize(
    ("expr", "values"),
    [
        (" -r2^2 + 2*r2**3/4\n", SQUARES**3 / 2 - SQUARES**2),
        ("E^(-1.23456789e-1*pi*r2)", np.exp(-0.123456789 * np.pi * SQUARES)),
        ("Max(0, 1 - r2)", (1 - SQUARES).clip(0)),
        (sp.Piecewise((sp.sqrt(1 - r2), r2 < 1), (0, True)), np.sqrt((1 - SQUARES).clip(0))),
        (sp.Abs(r2 - 1), np.abs(SQUARES - 1)),
        ("2 r2 (1 + r2)", 2 * SQUARES * (1 + SQUARES)),
        # SymPy takes a factor out of each of these that no float can hold.
        ("exp(1234.567*(dot/4 - 1)) + 1", np.exp(1234.567 * (LINE @ LINE.T / 4 - 1)) + 1),
        ("prod(exp(1e5*(cos(x - y) - 1)))", np.eye(3)),
        ("sin(r2)/r2", np.sinc(SQUARES / np.pi)),
        ("1/(0.001 + (r2 - 1)^2)", 1 / (0.001 + (SQUARES - 1) ** 2)),
        ("exp(dot)/(1 + exp(dot))", 1 / (1 + np.exp(-LINE @ LINE.T))),
    ],
    ids=lambda x: "" if isinstance(x, np.ndarray) else str(x),
)
def test_values(expr, values):
    np.testing.assert_allclose(SymbolicKernel(expr)(LINE), values, rtol=1e-13)


@pytest.mark.parametrize(
    ("expr", "message"),
    [
        ("9**9**9", "number above"),
        ("exp(9999*9999*log(2*r2))", "number above"),
        ("((1.5*r2)^100)^100", "number above"),
        ("r2**100000", "power 100000"),
        (r2**100000, "power 100000"),
        ("besselk(1e9, r2)", "as its order"),
        ("r2+" * 200 + "1", "characters"),
        ("exp(" * 20 + "r2" + ")" * 20, "too long"),
        ("1/(r2 - 2)", "pole at r2 = 2"),
        ("1/(r2^2 - 2*r2 + 1)", "pole at r2 = 1"),
        ("1/(1 + cos(dot))", "pole"),
        ("log(abs(dot + 3))", "pole at dot = -3"),
        ("1/r2", "pole"),
        ("log(r2)", "pole"),
        ("sqrt(dot)", "complex"),
        ("(-2)^r2", "complex"),
        ("sqrt(-1)*r2", "complex"),
        (sp.I * r2, "complex"),
        ("r2/0", "infinite"),
        ("1e999*r2", "infinite"),
        ("exp(-gamma*r2)", "symbol gamma"),
        (r2 * sp.Symbol("a"), "symbol a"),
        (r2 * sp.Symbol("E"), "symbol E"),
        ("exp(-r2) # + 1", "not mathematics"),
        ("0^r2", "base above 0"),
        ("3", "constant"),
        ("(r2 + 1)^2 - r2^2 - 2*r2 - 1", "0 everywhere"),
        ("2 r2 +", "cannot be read at character 7"),
        ("1/2 r2", "ambiguous"),
        ("exp -r2 + 1", "ambiguous"),
        ("exp(-rate*r2)", "symbol rate"),
        ("", "cannot be read"),
        ("exp(r2, 2)", "takes 1"),
        (sp.Function("exp")(r2), "undefined function"),
        (sp.Integral(r2, r2), "uses Integral"),
    ],
    ids=lambda x: str(x)[:30],
)
def test_refusals(expr, message):
    with pytest.raises(ValueError, match=message):
        SymbolicKernel(expr)(LINE)


@pytest.mark.parametrize("expr", [None, 2.0, ["r2"], np.exp])
def test_other_types_are_refused(expr):
    with pytest.raises(TypeError, match="expr must be"):
        SymbolicKernel(expr)(LINE)


@pytest.mark.parametrize(
    "text", ["open('made', 'w')", "exp(r2) + [open('made', 'w')][0]", "r2.real", "(lambda: r2)()"]
)
def test_text_is_never_run(text, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError, match=r"not mathematics|not one of|symbol lambda"):
        SymbolicKernel(text)(LINE)
    assert not list(tmp_path.iterdir())
