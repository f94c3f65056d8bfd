"""Records what a release offers, so that the tests beside this file can hold later code to it.

Run it once for each release, with that release installed and its manual in docs/:
`python tests/release/record.py NAME`. It writes the interface, pickles and saved results to
samples/, and never replaces a sample.
"""

import argparse
import dataclasses
import inspect
import io
import json
import re
import sys
from contextlib import chdir
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

import joblib
import numpy as np
import pandas as pd
from scipy import stats
from sklearn.svm import SVC

import perturb
from perturb import edits
from perturb.cli import main
from perturb.cli.options import make_parser

SAMPLES = Path(__file__).resolve().parent / "samples"

_rng = np.random.default_rng(0)
y = np.arange(18) % 3
X, NEW = _rng.normal(y[:, None], 1.0, (2, 18, 2))
ERROR_BARS = _rng.uniform(0.1, 0.5, X.shape)
LABELS = np.array(["a", "b", "c"])[y]

_QUICK = "--levels 2 --draws 6 --folds 2 --skip edits,check --jobs 1"
_EDITS = "--features u,v --label class --noise 0.5 --draws 2 --folds 2 --repeats 1 --jobs 1"
COMMANDS = {
    "study": "study known.csv --features u,v --label class --levels 2 --draws 6 --folds 2 --jobs 1",
    "edits": f"edits known.csv {_EDITS}",
    "pooled": f"edits known.csv odd.csv even.csv {_EDITS}",
    "classify": "classify known.csv new.csv --label class --errors {}_err --folds 2 --jobs 1",
    "upgrade": f"study known.csv --label class --errors {{}}_err --kernel rbf {_QUICK}",
    "score": f"study known.csv --label class --errors {{}}_err --scoring roc_auc {_QUICK}",
    "regression": f"study sizes.csv --target size --noise 0.4 {_QUICK}",
}


def parameters(function):
    """Each parameter's kind and default, by name and in order."""
    return {
        name: {
            "kind": parameter.kind.name,
            "default": None if parameter.default is parameter.empty else repr(parameter.default),
        }
        for name, parameter in inspect.signature(function).parameters.items()
    }


def members(cls):
    """A class's public fields and properties (as None), and its methods' parameters."""
    fields = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()
    found = dict.fromkeys(field.name for field in fields)
    for owner in reversed(cls.__mro__):
        for name in vars(owner) if owner.__module__.startswith("perturb") else ():
            member = getattr(cls, name, None)
            is_method = inspect.isfunction(member) or inspect.ismethod(member)
            found[name] = parameters(member) if is_method else None
    return {
        name: member
        for name, member in sorted(found.items())
        if name == "__call__" or not (name.startswith("_") or name.endswith("_request"))
    }


def results():
    """One result of each released function, by the function's name."""
    kernel, model, noise = perturb.RBF(), SVC(), {"test_noise": 0.3, "cv": 2}
    search = {"repeats": 1, "inner_folds": 2, "budget": 2, "copies": 1, "draws": 1}
    comparison = perturb.compare_edits(X, y, edits=[], cv=2, rng=0, **search)
    other = perturb.compare_edits(NEW, y, edits=[], cv=2, rng=0, **search)
    return {
        "derive": perturb.derive(perturb.Linear()),
        "gram_moments": perturb.gram_moments(kernel, X, 0.3),
        "gram_drift": perturb.gram_drift(kernel, X, 0.3),
        "gram_spectrum": perturb.gram_spectrum(kernel, X, 0.3, y=y, draws=5, rng=0),
        "check_moments": perturb.check_moments(perturb.Linear(), X[:3], 0.3, draws=2000, rng=0),
        "predict_error": perturb.predict_error(model, X, y, **noise),
        "measure_error": perturb.measure_error(model, X, y, **noise, draws=2, rng=0),
        "noise_curve": perturb.noise_curve(model, X, y, **noise, levels=[1], draws=2, rng=0),
        "noise_budget": perturb.noise_budget(model, X, y, **noise),
        "upgrade_gain": perturb.upgrade_gain(model, X, y, noise=0.3, cv=2, rng=0),
        "posterior": perturb.Denoiser(noise=0.3, n_components=1).fit(X).posterior(NEW),
        "compare_edits": comparison,
        "pool_comparisons": perturb.pool_comparisons({"one": comparison, "other": other}),
        "weighted_sum": perturb.gram_moments(kernel, X, 0.3).weighted_sum(np.eye(len(X))),
        "gram_sensitivity": perturb.gram_sensitivity(model, X, y > 0, X_test=NEW),
        "flip_radius": perturb.flip_radius(SVC().fit(X, y), NEW[:2]),
        "load_dataset": perturb.load_dataset("sonar"),
        "load_results": perturb.load_results(SAMPLES / "format-1-check.json"),
    }


def options():
    """Each command's arguments and options, with the values that they take."""
    (commands,) = (a for a in make_parser()._actions if isinstance(a, argparse._SubParsersAction))
    return {
        command: {
            flag: {"nargs": action.nargs, "default": action.default, "choices": action.choices}
            for action in parser._actions
            for flag in action.option_strings or [action.dest]
        }
        for command, parser in commands.choices.items()
    }


def interface():
    """Everything public, as plain data."""
    names = {}
    for module in ("perturb", "perturb.edits"):
        for name in import_module(module).__all__:
            offered = getattr(import_module(module), name)
            names[f"{module}.{name}"] = {
                "parameters": parameters(offered),
                "members": members(offered) if inspect.isclass(offered) else {},
            }
    returned = {
        name: {
            "members": members(type(result)),
            "columns": list(result.to_frame()) if hasattr(result, "to_frame") else [],
        }
        for name, result in results().items()
    }
    return json.loads(json.dumps({"names": names, "results": returned, "commands": options()}))


def documented(offered):
    """The interface, less the members that neither the user manual nor a docstring names."""
    root = Path(perturb.__file__).parents[1]
    pages = [root / "README.md", *root.glob("docs/*.md"), *root.glob("derivations/*.md")]
    for_users = [page for page in pages if page.stem != "contributing"]
    public = [getattr(module, name) for module in (perturb, edits) for name in module.__all__]
    text = "\n".join(page.read_text(encoding="utf-8") for page in for_users)
    docstrings = "\n".join(map(inspect.getdoc, public))
    shown = set(re.findall(r"[.`](\w+)", text + docstrings)) | {"__call__", "fit", "plot"}
    for names in re.findall(r"^(\w[\w, ]*) : ", docstrings, re.MULTILINE):
        shown |= set(names.split(", "))
    for entry in [*offered["names"].values(), *offered["results"].values()]:
        entry["members"] = {name: form for name, form in entry["members"].items() if name in shown}
    for thing in public:  # the constructors of results are not public
        if "Attributes\n" in thing.__doc__ and "Parameters\n" not in thing.__doc__:
            module = "perturb" if thing.__name__ in perturb.__all__ else "perturb.edits"
            offered["names"][f"{module}.{thing.__name__}"]["parameters"] = None
    return offered


def with_error_bars(values, estimator):
    """Rows in the form that `estimator` takes, with a missing value and a limit among them."""
    values = values.copy()
    values[1, 0] = np.nan
    flags = np.zeros_like(values)
    flags[2, 1] = 1
    if estimator.errors == "{}_err":
        return pd.DataFrame(np.hstack([values, ERROR_BARS]), columns=["u", "v", "u_err", "v_err"])
    parts = [values, ERROR_BARS, flags]
    return np.hstack(parts[: 1 + bool(estimator.errors) + bool(estimator.limits)])


def objects():
    """Kernels, noise, edits and fitted classifiers, chosen to reach every class that they hold."""
    expressions = [
        *("exp(-r2) + exp(-r2/4)", "(1 + dot)**2", "1/(1 + r2)", "exp(-sqrt(r2))"),
        *("exp(dot/8)", "prod(cos((x - y)/2)^2)", "exp(-r2**0.75)"),
    ]
    kernels = [
        perturb.Linear(),
        perturb.Polynomial(degree=2, gamma=0.5),
        perturb.RBF(gamma=0.3),
        perturb.Matern(nu=2.5, length_scale=2.0),
        perturb.RationalQuadratic(alpha=2.0),
        perturb.Laplacian(gamma=0.4),
        perturb.RBF(gamma=0.3) + 0.5 * perturb.Linear(),
        perturb.RBF(gamma=0.3) * perturb.Polynomial(degree=2) + perturb.Matern(nu=1.5),
        perturb.SymbolicKernel("exp(-a*r2)", parameters={"a": 0.2}),
        *map(perturb.SymbolicKernel, expressions),
    ]
    correlated = perturb.GaussianNoise(cov=[[0.2, 0.1], [0.1, 0.3]])
    noises = [
        correlated,
        perturb.GaussianNoise(std=ERROR_BARS),
        perturb.GaussianNoise(relative=0.1),
        perturb.Bias(shift=[0.2, -0.1], relative=0.05),
        perturb.BatchNoise(std=0.3, batches=LABELS),
        perturb.BatchNoise(relative=0.1),
        perturb.CustomNoise(stats.laplace(scale=0.2)),
        correlated + perturb.Bias(shift=0.2) + perturb.BatchNoise(std=0.3, batches=y),
    ]
    unfitted = [
        edits.ExpectedGram(noise=correlated),
        edits.ExpectedGram(noise=perturb.GaussianNoise(relative=0.1)),
        edits.Debias(noise=0.2),
        edits.NoiseDraw(noise=0.2),
        edits.EntryNoise(noise=0.2),
        edits.Chain([edits.EntryNoise(std=0.3), edits.Flip(), edits.Ridge(alpha=0.2)]),
        *(edits.Truncate(rank=4), edits.Power(), edits.Clip(), edits.Shift()),
        *(edits.Conformal(), edits.LabelMix()),
    ]
    fitted = [
        *(perturb.EditedSVC(edit=edit, random_state=0).fit(X, LABELS) for edit in unfitted),
        perturb.EditedSVC(edit=edits.ExpectedGram()).fit(X, y > 0, noise_std=ERROR_BARS),
        perturb.EditedSVC(kernel=kernels[-1], class_weight="balanced").fit(X, y > 0),
        *(perturb.NoiseAwareSVC(kernel=kernel, noise=0.3).fit(X, y > 0) for kernel in kernels),
        perturb.NoiseAwareSVC().fit(X, LABELS),
        perturb.NoiseAwareSVC().fit(X, LABELS, noise_std=ERROR_BARS),
    ]
    recorded = [
        perturb.Denoiser(errors="stacked"),
        perturb.Denoiser(errors="{}_err", n_components=2),
        perturb.Denoiser(errors="stacked", limits="stacked"),
        perturb.Denoiser(noise=correlated),
        perturb.PosteriorSVC(errors="stacked", limits="stacked"),
        perturb.PosteriorSVC(errors="{}_err", class_weight="balanced", n_components=2),
        perturb.PosteriorSVC(noise=0.3, kernel=perturb.RBF(gamma=0.3) + perturb.Linear()),
    ]
    fitted += [each.fit(with_error_bars(X, each), LABELS) for each in recorded]
    two_classes = perturb.PosteriorSVC(errors="stacked", kernel=perturb.Laplacian())
    fitted.append(two_classes.fit(with_error_bars(X, two_classes), y > 0))
    return [*kernels, *noises, *unfitted, *fitted]


def behaviour(saved):
    """Numbers that a saved object must keep giving."""
    if hasattr(saved, "sample"):
        return saved.sample(X, rng=0)
    if isinstance(saved, perturb.Denoiser):
        posterior = saved.posterior(with_error_bars(NEW, saved))
        return np.hstack([posterior.mean, posterior.variance])
    if isinstance(saved, perturb.PosteriorSVC):
        rows = with_error_bars(NEW, saved)
        return np.column_stack([saved.predict_proba(rows), saved.flip_probability(rows)])
    if isinstance(saved, edits.Edit):
        saved = perturb.EditedSVC(edit=saved, tol=1e-9, random_state=0).fit(X, y > 0)
    return saved(NEW, X) if callable(saved) else saved.decision_function(NEW)


def expected(saved):
    """What a sample recorded. A bare `Debias` is fitted anew, and new fits are now unbiased."""
    is_bare_debias = saved["name"] == repr(edits.Debias(noise=0.2))
    return behaviour(edits.Debias(noise=0.2)) if is_bare_debias else saved["behaviour"]


def dumped(saved, compress=0):
    file = io.BytesIO()
    joblib.dump(saved, file, compress=compress)
    return file.getvalue()


def write_tables(folder):
    """The tables that `COMMANDS` read."""
    rng = np.random.default_rng(1)
    is_ill = np.arange(70) % 3 == 0
    bars = rng.uniform(0.2, 1.0, (70, 2))
    values = rng.normal(1.5 * is_ill[:, None], np.hypot(1, bars))
    table = pd.DataFrame(np.hstack([values, bars]).round(3), columns=["u", "v", "u_err", "v_err"])
    table[60:].to_csv(folder / "new.csv", index=False)
    known = table[:60].assign(**{"class": np.where(is_ill[:60], "ill", "well")})
    for name, rows in {"known": known, "even": known[::2], "odd": known[1::2]}.items():
        rows.to_csv(folder / f"{name}.csv", index=False)
    sizes = (values.sum(axis=1) + rng.normal(0, 0.3, 70)).round(3)
    table[["u", "v"]].assign(size=sizes).to_csv(folder / "sizes.csv", index=False)


def keep(name, content):
    with (SAMPLES / name).open("xb") as file:
        file.write(content)


def record_results(release):
    with TemporaryDirectory() as folder, chdir(folder):
        write_tables(Path())
        for name, command in COMMANDS.items():
            assert main([*command.split(), "--out", name]) == 0
            keep(f"{release}-{name}.json", Path(name, "results.json").read_bytes())
    tables = {
        file.name: {
            name: table.to_csv(index=False)
            for name, table in perturb.load_results(file).tables.items()
        }
        for file in SAMPLES.glob(f"{release}-*.json")
        if not file.stem.endswith("interface")
    }
    keep(f"{release}-tables.joblib", dumped(tables, compress=9))


if __name__ == "__main__":
    release = sys.argv[1]
    keep(f"{release}-interface.json", json.dumps(documented(interface()), indent=1).encode())
    # Each object is a file of its own inside the sample, so that one which fails is named.
    samples = [
        {
            "name": " ".join(repr(saved).split()),
            "attributes": [name for name in vars(saved) if not name.startswith("_")],
            "file": dumped(saved),
            "behaviour": behaviour(saved),
        }
        for saved in objects()
    ]
    keep(f"{release}-objects.joblib", dumped(samples, compress=9))
    record_results(release)
