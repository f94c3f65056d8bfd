"""Loads the pickles of release 0.1.0, which held private classes in either of two layouts.

Later pickles hold none (see `_stored`), so these tables are complete. The old objects are read
only for their attributes, as they were then: today's classes may lose any name or field.
"""

import sys
from collections.abc import Callable
from functools import partial
from importlib import import_module
from importlib.machinery import ModuleSpec
from math import e, exp, inf
from types import ModuleType
from typing import Any, TypeAlias

State: TypeAlias = dict[str, Any]

# The classes that those pickles can name, by their module then.
_CLASSES = {
    "data.units": "BarMeaning",
    "edits.base": "Chain TrainingRows Units",
    "edits.edited_svc": "EditedSVC",
    "edits.expected_hinge": "Span",
    "edits.from_labels": "Conformal LabelMix",
    "edits.from_noise": "Debias EntryNoise ExpectedGram NoiseDraw",
    "edits.machine": "Machine",
    "edits.noise_aware": "NoiseAwareSVC",
    "edits.span": "Span",
    "edits.spectral": "Clip Flip Power Ridge Shift Truncate",
    "edits.training": "TrainingRows Units",
    "expectations.laplacian": "LaplacianExpectations",
    "expectations.linear": "LinearExpectations",
    "expectations.polynomial": "PolynomialExpectations",
    "expectations.profile": "ExactExpectations QuadratureExpectations",
    "expectations.radial": "MixtureExpectations",
    "expectations.rescaled": "RescaledExpectations",
    "expectations.sampled": "SampledExpectations",
    "expectations.sums": "SumExpectations Term",
    "kernels.combination": "Product Sum",
    "kernels.conversion": "FunctionKernel",
    "kernels.laplacian": "Laplacian",
    "kernels.linear": "Linear LinearFormulas",
    "kernels.matern": "Matern MaternExpectations MaternFormulas",
    "kernels.mixture": "MixtureFormulas",
    "kernels.polynomial": "Polynomial PolynomialFormulas",
    "kernels.rational_quadratic": (
        "RationalQuadratic RationalQuadraticExpectations RationalQuadraticFormulas"
    ),
    "kernels.rbf": "RBF RBFExpectations RBFFormulas",
    "models.machine": "KernelMachine",
    "noise": "GaussianNoise NoisyRows",
    "noise.base": "NoiseSum",
    "noise.custom": "CustomNoise",
    "noise.gaussian": "GaussianNoise",
    "noise.rows": "NoisyRows",
    "noise.systematic": "BatchNoise Bias",
    "recorded.calibration": "Calibration",
    "recorded.deconvolution": "Prior _Units",
    "recorded.denoiser": "Denoiser",
    "recorded.error_columns": "ErrorColumns",
    "recorded.gaussian": "Component",
    "recorded.mixture": "Mixture",
    "recorded.posterior_machine": "PosteriorMachine",
    "recorded.posterior_svc": "PosteriorSVC",
    "symbolic.approximate": "ApproximateFormulas",
    "symbolic.exact": "ExactFormulas",
    "symbolic.kernel": "SymbolicKernel",
    "symbolic.profile": "SymbolicProfile",
    "symbolic.shape": "Profile",
}

# Users hold these too, though they never name them: their modules today.
_UNLISTED = {
    "Sum": "perturb.kernels.base",
    "Product": "perturb.kernels.base",
    "FunctionKernel": "perturb.kernels.conversion",
    "NoiseSum": "perturb.noise.base",
}


class _Attributes:
    """Stands in for an object of a private class that is gone."""

    value = None  # a fitted machine held its kernel's method of this name


def _find_class(module: str, name: str) -> type:
    if name not in _CLASSES.get(module.removeprefix("perturb."), "").split():
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    if name in _UNLISTED:
        return vars(import_module(_UNLISTED[name]))[name]
    for package in map(import_module, ("perturb", "perturb.edits")):
        if name in package.__all__:
            return getattr(package, name)
    return _Attributes


class _Importer:
    """Lets each of those modules be imported, and supply the classes that it has lost."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if not name.startswith("perturb.") or name.removeprefix("perturb.") not in _CLASSES:
            return None
        finders = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (finder.find_spec(name, path, target) for finder in finders)
        spec: Any = next(filter(None, specs), None) or ModuleSpec(name, self)  # type: ignore[arg-type]
        spec.loader.create_module = self.create_module
        return spec

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        module = ModuleType(spec.name)
        vars(module)["__getattr__"] = partial(_find_class, spec.name)
        return module

    def exec_module(self, module: ModuleType) -> None:
        """A module that is gone has no code."""


def install() -> None:
    """Let `pickle` find every class that the release's pickles name."""
    sys.meta_path.insert(0, _Importer())


def migrate(cls: type, state: State) -> State:
    """Turn the attributes that the release pickled for this class into version 1 of its state."""
    for base in cls.__mro__:
        if base.__module__.startswith("perturb.") and base.__name__ in _MIGRATIONS:
            fitted, convert = _MIGRATIONS[base.__name__]
            if fitted in state:
                return convert(state)
    return state


def _classifier(state: State) -> State:
    machine = vars(state.pop("_machine"))
    return state | {"_coefficients": machine["coefficients"], "_intercepts": machine["intercepts"]}


def _noise_aware_svc(state: State) -> State:
    state["_blur"] = vars(state.pop("_span"))["blur"]
    return _classifier(state)


def _denoiser(state: State) -> State:
    old = vars(state.pop("_error_columns"))
    names = old["names"] if old["meanings"] else list(map(str, range(state["n_features_in_"])))
    roles = {
        "features": [names[at] for at in old["features"]],
        "errors": {(names[at],): [names[bar] for bar in bars] for at, bars in old["bars"].items()},
        "limits": {(names[at],): [names[flag]] for at, flag in old["flags"].items()},
    }
    state |= {"_columns": names, "_roles": roles, "_noise": old["noise"], "_exact": []}
    prior = vars(state.pop("_prior"))
    units, fitted = vars(prior["_units"]) | {"warps": {}}, vars(prior["_mixture"])
    components = [dict(vars(component)) for component in fitted["components"]]
    classes = (0 * fitted["weights"]).astype(int)
    mixture = {"weights": fitted["weights"], "components": components, "classes": classes}
    return state | {"_prior_arrays": {"units": units, "mixture": mixture, "outlier_z": inf}}


def _posterior_svc(state: State) -> State:
    fitted = vars(state.pop("_fitted"))
    logs = vars(fitted["calibration"])["logs"]
    slopes, exponent, inflation = e ** (logs[0] + logs[3:]), exp(logs[1]), exp(logs[2])
    state["_calibration"] = {"slopes": slopes, "exponent": exponent, "inflation": inflation}
    state["_prior"], state["_mixture_arrays"] = fitted["prior"], None
    state["_support"] = vars(state["_machine"])["support"]
    return _classifier(_denoiser(state))


def _conformal(state: State) -> State:
    first = vars(state.pop("first_"))
    del state["signs_"]
    return state | {"coefficients_": first["coefficients"], "intercepts_": first["intercepts"]}


def _noise_edit(state: State) -> State:
    state["_rows"], state["_new"] = _row_arrays(state.pop("rows_")), None
    return state | _units(state.pop("units_"))


def _debias(state: State) -> State:
    return _noise_edit(state) | {"unbiased_": False}  # it was fitted on the first-order matrix


def _training_rows(state: State) -> State:
    noises = {key: _row_arrays(state.get(key)) for key in ("_expected", "_carried", "_new")}
    return state | noises | _units(state["_units"])


def _row_arrays(rows: Any) -> tuple[Any, ...] | None:
    return None if rows is None else tuple(vars(rows)[key] for key in ("X", "var", "cov"))


def _units(units: Any) -> State:
    return {"_units": tuple(vars(units)[key] for key in ("centre", "scale", "columns"))}


# By public class: an attribute that only the release's fitted objects have, and their migration.
_MIGRATIONS: dict[str, tuple[str, Callable[[State], State]]] = {
    "EditedSVC": ("_machine", _classifier),
    "NoiseAwareSVC": ("_machine", _noise_aware_svc),
    "Denoiser": ("_prior", _denoiser),
    "PosteriorSVC": ("_machine", _posterior_svc),
    "Conformal": ("first_", _conformal),
    "Debias": ("rows_", _debias),
    "TrainingRows": ("_units", _training_rows),
} | dict.fromkeys(("ExpectedGram", "NoiseDraw", "EntryNoise"), ("rows_", _noise_edit))
