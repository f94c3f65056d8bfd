"""Typeset formulas are read back, as a person would read them, and held to SymPy's own."""

import json
from pathlib import Path
from xml.etree import ElementTree

import pytest
import sympy as sp
from sympy.parsing.sympy_parser import implicit_multiplication, parse_expr, standard_transformations

from perturb import RBF, Linear, Matern, Polynomial, derive, load_results
from perturb.report.mathml import derivation_lines, typeset

SAMPLES = Path(__file__).parents[1] / "release" / "samples"
SIGNS = {"−": "-", "·": "*", "γ": "g", "σ": "sigma"}
LAYOUTS = {"mfrac": "(({})/({}))", "msup": "({})**({})"}


def read(node):
    parts = [read(child) for child in node]
    if node.tag in LAYOUTS:
        return LAYOUTS[node.tag].format(*parts)
    if node.tag == "msqrt":
        return f"sqrt({' '.join(parts)})"
    return " ".join(parts) or SIGNS.get(node.text, node.text or "")


def tree(text):
    return ElementTree.fromstring(f"<p>{''.join(typeset(text))}</p>")


def read_back(text):
    rules = (*standard_transformations, implicit_multiplication)
    return parse_expr(read(tree(text)), transformations=rules)


@pytest.mark.parametrize(
    "text",
    [
        *("a - (b - c)", "-(a + b)*c", "a*(-b)", "(a*b)^c", "(a^b)^c", "a^b^c", "(-a)^2", "-a^2"),
        *("a/(b*c)", "a/b*c", "2*3^a", "a^((b + c)/2)", "(a/b)^2", "sqrt(a + b)*(c - 1)"),
    ],
)
def test_brackets_keep_the_meaning(text):
    assert read_back(text) == sp.sympify(text)


def test_a_derivations_wrapped_lines_say_what_sympy_derived():
    derivation = derive(RBF())
    _, mean, variance, *_ = (text for text, _, _ in derivation_lines(derivation.summary()))
    for formula, truth in ((mean, derivation.mean), (variance, derivation.variance)):
        shown = read_back(formula.partition(" = ")[2])
        value = shown.subs({"r": 1.5, "g": 0.3, "sigma": 0.7, "d": 3})
        expected = truth.subs({"r2": 2.25, "gamma": 0.3, "sigma": 0.7, "d": 3})
        assert float(value) == pytest.approx(float(expected), rel=1e-12)


@pytest.mark.parametrize("kernel", [Linear(), Polynomial(degree=2), Matern()], ids=repr)
def test_every_line_of_a_derivation_is_typeset(kernel):
    formulas = [text for text, _, _ in derivation_lines(derive(kernel).summary()) if text]
    assert len(formulas) > 5
    for formula in formulas:
        shown = "".join(tree(formula).itertext())
        assert shown
        assert not any(word in shown for word in ("*", "^", "_", "sigma", "gamma", "Integral"))


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("2·|x−y|² − ⟨x−y,ε′⟩", "2|x−y|2−⟨x−y,ε′⟩"),
        ("r2^2 + dot_xz", "(r2)2+⟨x,z⟩"),
        ("Integral(f(v, w), (w, 0, 1), (v, 2, oo))", "∫2∞∫01f(v,w)dwdv"),
        ("9^9^9^9", "9999"),  # which would never end, if it were worked out
    ],
)
def test_notation(text, shown):
    assert "".join(tree(text).itertext()) == shown


@pytest.mark.parametrize(
    "text", ["<b>x</b>", "x.y", '"<b>"', "x # y", "", "-" * 5000 + "x"], ids=len
)
def test_what_is_not_mathematics_is_not_typeset(text):
    assert typeset(text) == []


@pytest.mark.slow
def test_a_saved_formula_is_never_run_or_taken_as_markup(tmp_path):
    data = json.loads((SAMPLES / "format-1-study.json").read_text(encoding="utf-8"))
    mark = tmp_path / "ran"
    lines = [f'open("{mark}", "w")', "</math><b>bold</b>", "a < b", "", "d: <b>key</b>"]
    data["models"] = [data["models"][0] | {"derivation": "\n".join(lines)}]
    (tmp_path / "results.json").write_text(json.dumps(data))
    load_results(tmp_path).save(tmp_path)
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert not mark.exists()
    assert "<b>" not in page
    assert "<code>&lt;/math&gt;&lt;b&gt;bold" in page
    assert ">&lt;</mo>" in page
