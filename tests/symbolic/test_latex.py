"""Formulas as papers print them: read by `verify`, and written by `latex`."""

# ruff: noqa: E501

import re
import shutil
import subprocess

import pytest

from perturb import RBF, Laplacian, Linear, Matern, Polynomial, SymbolicKernel, derive

KERNELS = {
    "rbf": (RBF(), "isotropic"),
    "linear": (Linear(), "isotropic"),
    "square": (Polynomial(degree=2), "isotropic"),
    "cosine": ("cos(dot)", "isotropic"),
    "length": (Matern(nu=float("inf")), "isotropic"),
    "fidelity": ("prod(cos((x - y)/2)^2)", "isotropic"),
    "widths": (RBF(gamma=[1, 2]), "isotropic"),
    "sum": (RBF() + Polynomial(degree=2), "isotropic"),
    "linear by feature": (Linear(), "diagonal"),
    "rbf by feature": (RBF(), "diagonal"),
}


@pytest.fixture(scope="module")
def derivations():
    class Lazy(dict):
        def __missing__(self, name):
            self[name] = derive(KERNELS[name][0], noise=KERNELS[name][1])
            return self[name]

    return Lazy()


# Each is a right formula, then a part of it and what a slip puts there.
# fmt: off
CASES = [
    ("rbf", "mean", r"(1+4\gamma\sigma^2)^{-d/2}\exp\left(-\frac{\gamma r^2}{1+4\gamma\sigma^2}\right)", "-d/2", "-d"),
    ("rbf", "mean", r"\frac{1}{(1+4\gamma\sigma^{2})^{d/2}}\,e^{-\frac{\gamma\|x-y\|^2}{1+4\gamma\sigma^2}}", "4", "2"),
    ("rbf", "mean", r"\left(\frac{1}{\sqrt{1+4\gamma\sigma^2}}\right)^d \exp\Bigl\{-\dfrac{\lVert \mathbf{x}-\mathbf{y}\rVert_2^2}{\gamma^{-1}+4\sigma^2}\Bigr\}", "_2^2", "_2"),
    ("rbf", "mean", r"$\mathbb{E}[k(x',y')] = \exp\!\big[-\tfrac d2\ln(1+4\gamma\sigma^2) - \gamma r^2/(1+4\gamma\sigma^2)\big].$", "d2", "12"),
    ("rbf", "mean", r"\prod_{k=1}^{d} \frac{\mathrm{e}^{-\gamma (x_k-y_k)^2/(1+4\gamma\sigma^2)}}{\sqrt{1+4\gamma\sigma^2}}", "x_k-y_k", "x_k+y_k"),
    ("rbf", "mean", r"(1+4\gamma\sigma^2)^{-\frac{d}{2}} \exp\left(-\frac{\gamma (x_i-x_j)^\top(x_i-x_j)}{1+4\gamma\sigma^2}\right)", r"\sigma^2", r"\sigma"),
    ("rbf", "mean", r"(1+4\gamma\sigma^2)^{-d/2} e^{-\gamma(\|x\|^2+\|y\|^2-2\langle x,y\rangle)/(1+4\gamma\sigma^2)}", "-2", "-"),
    ("rbf", "mean", "(1+4*gamma*sigma^2)^(-d/2) * e^{-gamma*r^2/(1+4*gamma*sigma^2)}", "r^2", "r"),
    ("rbf", "mean", "(1+4γσ²)^(−d/2) exp(−γ‖x−y‖²/(1+4γσ²))", "‖²", "‖⁴"),
    ("rbf", "variance", r"\frac{e^{-2\gamma r^2/(1+8\gamma\sigma^2)}}{(1+8\gamma\sigma^2)^{d/2}} - \frac{e^{-2\gamma r^2/(1+4\gamma\sigma^2)}}{(1+4\gamma\sigma^2)^{d}}", "^{d}", "^{d/2}"),
    ("rbf", "one_noisy_mean", r"\sqrt[4]{1+2\gamma\sigma^2}^{\,-2d}\times\exp\left[\frac{-\gamma\,||x-y||^2}{1+2\gamma\sigma^2}\right]", "[4]", "[3]"),
    ("rbf", "wider_gamma", r"\frac\gamma{1+4\gamma\sigma^2}", "+", "-"),
    ("rbf", "ridge", r"1-\bigl(1+4\gamma\sigma^2\bigr)^{-\frac12 d}", "12", "14"),
    ("rbf", "unbiased", r"(1-4\gamma\sigma^2)^{-d/2}\exp\left(\frac{-\gamma r^2}{1-4\gamma\sigma^2}\right)", "1-4", "1+4"),
    ("length", "mean", r"\left(\frac{\ell^2}{\ell^2+2\sigma^2}\right)^{d/2}\exp\left(-\frac{r^2}{2(\ell^2+2\sigma^2)}\right)", r"2\sigma", r"\sigma"),
    ("linear", "mean", r"\langle x, y \rangle", "y", "x"),
    ("linear", "mean", r"\boldsymbol{x}^{\mathsf{T}}\boldsymbol{y}", r"\boldsymbol{y}", r"\boldsymbol{y} + d\sigma^2"),
    ("linear", "mean", r"\tfrac14\left(|x+y|^2 - |x-y|^2\right)", "14", "12"),
    ("linear", "mean", r"\sum_{i=1}^d x_i y_i", "x_i y_i", "|x_i y_i|"),
    ("linear", "variance", r"\sigma^2\left(\|x\|^2+\|y\|^2\right)+d\sigma^4", r"d\sigma", r"\sigma"),
    ("linear", "variance", r"\operatorname{Var} = \sigma^2 (x\cdot x + y\cdot y + d\,\sigma^2)", r"+ d", r"- d"),
    ("linear", "variance", "\\begin{aligned} V &= \\sigma^2 x^T x + \\sigma^2 y^T y \\\\\n &\\quad + d\\sigma^{4} \\end{aligned}", "{4}", "{2}"),
    ("linear", "covariance", r"\sigma^2\,y^\intercal z", "y^", "x^"),
    ("linear", "diagonal_variance", r"2\sigma^2\bigl(2\Vert x\Vert^2_2+d\sigma^2\bigr)", "(2", "("),
    ("square", "mean", r"(\gamma\,x^\top y+c_0)^2+\gamma^2\sigma^2(\|x\|^2+\|y\|^2+d\sigma^2)", r"\gamma^2", r"\gamma"),
    ("square", "one_noisy_mean", r"\left(\gamma\langle x,y\rangle+c\right)^{2}+\gamma^{2}\sigma^{2}\lVert y\rVert^{2}", "lVert y", "lVert x"),
    ("cosine", "one_noisy_mean", r"e^{-\sigma^2\|y\|^2/2}\cos\langle x,y\rangle", "/2", ""),
    ("cosine", "mean", r"\frac{\cos\frac{x\cdot y}{1+\sigma^4}}{(1+\sigma^4)^{d/2}}\exp\left(-\frac{\sigma^2(\|x\|^2+\|y\|^2)}{2(1+\sigma^4)}\right)", r"1+\sigma^4", r"1-\sigma^4"),
    ("fidelity", "mean", r"\prod_{k=1}^d \frac{1+e^{-\sigma^2}\cos(x_k-y_k)}{2}", r"-\sigma^2", r"-\sigma^2/2"),
    ("fidelity", "mean", r"2^{-d}\prod_k\left[1+e^{-\sigma^2}\left(\cos x_k\cos y_k+\sin x_k\sin y_k\right)\right]", r"+\sin", r"-\sin"),
    ("fidelity", "mean", r"\prod_j\Bigl(e^{-\sigma^2}\cos^2\frac{x_j-y_j}{2}+\frac{1-e^{-\sigma^2}}{2}\Bigr)", r"\cos^2", r"\cos"),
    ("widths", "mean", r"\prod_k (1+4\gamma_k\sigma^2)^{-1/2}\exp\left(-\sum_k\frac{\gamma_k(x_k-y_k)^2}{1+4\gamma_k\sigma^2}\right)", "-1/2", "-d/2"),
    ("sum", "one_noisy_mean", r"\frac{e^{-\gamma_1 r^2/(1+2\gamma_1\sigma^2)}}{(1+2\gamma_1\sigma^2)^{d/2}}+(\gamma_2 x^\top y+c_0)^2+\gamma_2^2\sigma^2\|y\|^2", r"\gamma_2^2", r"\gamma_1^2"),
    ("linear by feature", "variance", r"\sum_{k}\left(x_k^2\sigma_{y,k}^2+y_k^2\sigma_{x,k}^2+\sigma^2_{x,k}\sigma^2_{y,k}\right)", r"x_k^2\sigma_{y", r"x_k^2\sigma_{x"),
    ("linear by feature", "diagonal_mean", r"\|x\|^2+\sum\limits_{k=1}^{d}\sigma_{xk}^2", "{xk}^2", "{xk}"),
    ("rbf by feature", "one_noisy_mean", r"\prod_k\frac{1}{\sqrt{1+2\gamma\sigma_{x,k}^2}}\exp\left(-\frac{\gamma(x_k-y_k)^2}{1+2\gamma\sigma_{x,k}^2}\right)", r"2\gamma", r"4\gamma"),
]
# fmt: on


@pytest.mark.parametrize(("kernel", "name", "right", "part", "slip"), CASES, ids=range(len(CASES)))
def test_right_formulas_are_proved_and_slips_refuted(kernel, name, right, part, slip, derivations):
    verify = derivations[kernel].verify
    verdict = verify(**{name: right})
    assert verdict.correct is True
    assert verify(**{name: verdict.read_as}).correct is True
    assert verify(**{name: right.replace(part, slip)}).correct is False


@pytest.mark.parametrize(
    ("formula", "read_as"),
    [
        ("σ²^3", "sigma^6"),
        ("σ²**3", "sigma^6"),
        ("σ¹²", "sigma^12"),
        ("σ⁻²", "sigma^(-2)"),
        ("2^σ²", "2^(sigma^2)"),
        ("σ^10/2·d", "d*sigma^10/2"),
        ("−σ²", "-sigma^2"),
        (r"\sigma^2d", "d*sigma^2"),
        (r"\frac12\sigma", "sigma/2"),
        (r"\gamma(1+d)", "gamma*(1 + d)"),
        (r"\Gamma(1+d)", "gamma(1 + d)"),
        (r"\gamma\lVert\mathbf{x}-\mathbf{y}\rVert_2^2", "gamma*r2"),
        (r"\mathbf{x}^\top\mathbf{y}-\langle\bm{x}\mid\bm{y}\rangle+\sigma\mathrm{d}", "d*sigma"),
        (r"{1+d \over 2\sigma}", "(1 + d)/(2*sigma)"),
        (r"\Delta \approx \left(d \middle/ \sigma\right)^{\nicefrac{4}{2}}", "d^2/sigma^2"),
        ("2 d (d + 2)", "2*d*(2 + d)"),
        (r"\|x-y\|", "sqrt(r2)"),
        ("exp(-r^2) + e^(r_xz^4)", "exp(r2_xz^2) + exp(-r2)"),
    ],
)
def test_the_verdict_shows_how_a_formula_was_read(formula, read_as, derivations):
    verdict = derivations["rbf"].verify(diagonal_variance=formula)
    assert verdict.read_as == read_as and f"Read as: {read_as}" in str(verdict)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (r"e^{-r^2/2", r"\sigma^2}"),
        ("1/2 ", "sigma"),
        (r"\sigma^", "10"),
        (r"\sigma^", "0.5"),
        (r"\sigma^", "-2"),
        (r"\sigma^2", "^3"),
        ("e^{d}", "^2"),
        ("e^", "-γr²"),
        ("σ²", "3"),
        (r"\cos 2", r"\sigma"),
        (r"\cos\sigma", "/2"),
        ("", r"\cos^{-1}(\sigma)"),
        (r"\log(1+\sigma)", "^2"),
        (r"\gamma", r"{1+\sigma}"),
        (r"\prod_k (1+x_k)/", "2"),
        (r"\prod_k \cos(x_k) ", r"e^{-\sigma^2}"),
        (r"x^\top y", "^2"),
        (r"\gamma(x-y)", "^2"),
        (r"\|x-x", r"'\|"),
    ],
)
def test_an_ambiguous_formula_is_refused_at_its_place(before, after, derivations):
    with pytest.raises(ValueError, match=f"mean is ambiguous at character {len(before) + 1}, in"):
        derivations["rbf"].verify(mean=before + after)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        (r"\input{made}", "character 1.*the symbol input"),
        (r"\sigma + __import__('os').mkdir('made')", "character 10.*not mathematics"),
        (r"\frac{open('made', 'w')}{2}", "character 7"),
        (r"\frac{1}{\sigma", "expected }"),
        (r"\left(\sigma\right]", r"expected \)"),
        (r"\sigma = d = 1", "expected the end"),
        (r"\sum_{k=2}^d x_k", "over the features"),
        (r"\sum_k x_j y_j", "the symbol y_j"),
        (r"\sum_k x_k + y", "put it inside"),
        (r"\|x\|_\infty", "norms 1 and 2"),
        ("\frac{1}{2}", "lost a backslash"),
        (r"9^{9^{9}}", "number above"),
        (r"\sqrt{" * 600 + "2", "too long"),
    ],
    ids=range(13),
)
def test_other_refusals(formula, message, derivations, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError, match=message):
        derivations["rbf"].verify(mean=formula)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize("kernel", KERNELS)
def test_printed_results_read_back(kernel, derivations):
    derivation = derivations[kernel]
    # A long formula goes on in the next display.
    displays = re.findall(
        r"\\\[\n(.*?)\n\\\](?!\n\\\[\n\S+\n&\\quad)", derivation.latex(), re.DOTALL
    )
    labels = {
        "mean": r"\mathrm{E}[k(x', y')]",
        "variance": r"\mathrm{Var}[k(x', y')]",
        "one_noisy_covariance": r"\mathrm{Cov}[k(x', y), k(x', z)]",
        "unbiased": "h(x', y')",
    }
    for name, label in labels.items():
        printed = [text for text in displays if label in text.partition("=")[0]][-1]
        assert derivation.verify(**{name: printed}).correct, name


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles_and_fits_the_page(derivations, tmp_path):
    own = SymbolicKernel("exp(-my_rate·r²) + tanh(a_1*r2)", parameters={"my_rate": 1, "a_1": 2})
    others = [derive(RBF(), noise="full"), *map(derive, (Matern(), Laplacian(), "f(dot)", own))]
    others += map(derive, (Polynomial(degree=8), "prod(x*y)*dot"))
    body = "\n\n".join(x.latex() for x in [*map(derivations.__getitem__, KERNELS), *others])
    (tmp_path / "all.tex").write_text(
        rf"\documentclass{{article}}\usepackage{{amsmath}}\begin{{document}}{body}\end{{document}}"
    )
    command = ["pdflatex", "-halt-on-error", "all.tex"]
    log = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    overruns = re.findall(r"Overfull \\[hv]box \(([\d.]+)pt", log)
    assert max(map(float, overruns), default=0) < 30  # of a margin of over 100 points
