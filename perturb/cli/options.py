"""The commands and their options. Nothing heavy is imported, so that help is instant."""

import math
from argparse import SUPPRESS, ArgumentParser, ArgumentTypeError, BooleanOptionalAction
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

from perturb import __version__

KERNELS = "rbf, linear, poly, laplacian, matern, rq, or an expression such as '1/(1 + r2)'"
KERNEL_PARAMETERS = ("gamma", "degree", "coef0", "nu", "alpha", "length_scale")
ASSUMED_SPREAD = 0.5
_MODELS = ("svc", "logistic", "linear-svc", "svr", "ridge", "kernel-ridge", "gp")


def _number(
    kind: type = float, least: float = 0, most: float = math.inf, above: float = -math.inf
) -> Callable[[str], float]:
    def number(text: str) -> float:
        value: float = kind(text)
        for holds, rule in (
            (abs(value) < math.inf, "finite"),
            (value > above, f"greater than {above}"),
            (value >= least, f"at least {least}"),
            (value <= most, f"at most {most:,}"),
        ):
            if not holds:
                raise ArgumentTypeError(f"must be {rule}, not {text}")
        return value

    number.__name__ = "whole number" if kind is int else "number"  # which argparse's errors give
    return number


_POSITIVE = _number(above=0)


def _gamma(text: str) -> float | str:
    return text if text in ("scale", "auto") else _POSITIVE(text)


def _components(text: str) -> float:
    value = _POSITIVE(text)
    if value > 1 and not value.is_integer():
        raise ArgumentTypeError(f"must be a count, or a share under 1, not {text!r}")
    return value if value < 1 else int(value)


_gamma.__name__ = _components.__name__ = "number"


def _option(metavar: str | None, meaning: str, kind: Any = None, **more: Any) -> dict[str, Any]:
    return {"metavar": metavar, "help": meaning, "type": kind, **more}


def _count(meaning: str, least: int, most: float = math.inf, **more: Any) -> dict[str, Any]:
    """Counts past `most` are slips of the finger, which would fill the memory or never finish."""
    return _option("N", meaning, _number(int, least, most), **more)


def _choice(meaning: str, *choices: str, **more: Any) -> dict[str, Any]:
    return _option(None, meaning, choices=choices, **more)


def _switch(meaning: str, **more: Any) -> dict[str, Any]:
    return {"help": meaning, "action": "store_true", **more}


_list = partial(_option, action="extend", nargs="+")
_repeated = partial(_option, action="append")

_TABLE = {
    "label": _option("COLUMN", "the column of classes, if it is not plain which"),
    "target": _option("COLUMN", "a column of numbers to predict, in place of --label"),
    "groups": _option("COLUMN", "rows that share its value share a fold (default: a repeated id)"),
    "id": _option("COLUMN", "the column that names each row, if it is not plain which"),
    "features": _list("COLUMNS", "the only columns to use, with commas; * stands for any text"),
    "drop": _list("COLUMNS", "columns to leave out"),
    "categorical": _list("COLUMNS", "columns of codes to one-hot encode"),
    "log": _list("COLUMNS", "heavy-tailed columns to replace by their logarithms, errors included"),
    "errors": _repeated("PATTERN", "the error columns: '{}_err', or mass=dm,age=upper:lower"),
    "correlations": _repeated("PATTERN", "between errors: '{}_{}_corr', or mass:age=rho"),
    "limits": _repeated("PATTERN", "flags that mark values as limits: 'l_{}', or mass=flag"),
    "sigmas": _option("K", "the standard deviations in an error bar: 2, mass=2,age=1, or a column"),
    "gaps": _choice("for gaps and limits (default drop-rows)", "drop-rows", "drop-columns", "keep"),
    "missing": _repeated("MARK", "a mark for missing values, such as -999"),
    "invalid": _choice("what becomes of impossible errors (default refuse)", "refuse", "missing"),
    "encoding": _option("NAME", "the text encoding, if it is not UTF-8, UTF-16 or cp1252"),
    "separator": _option("CHAR", "between cells: one character, tab or space"),
    "decimal": _option("MARK", "the decimal point or comma", choices=(".", ",")),
    "header": _option("LINE", "the line of the names, or 0 for none", _number(int)),
    "sheet": _option("NAME", "a sheet, a table or an archive's file, among several"),
    "max-rows": _count("use a random sample of this many rows if there are more", 2),
    "labels": _repeated("FILE", "a Gram matrix's labels, as lines or .npy; once for each matrix"),
}
_NOISE_SIZES = {
    "noise": _option("STD", "a standard deviation: 0.5, or by feature as mass=0.2,age=3"),
    "noise-percent": _option("P", "a percentage of each value: 5, or by feature as mass=2,age=10"),
    "noise-spread": _option("S", "S times each feature's standard deviation", _number()),
    "replicates": _option("COLUMN", "estimate the noise from rows that share its value"),
}
_NOISE = {
    "noise-on": _choice("the rows that get added noise", "train", "test", "both", default="both"),
    "recorded": _switch("the values already hold the stated noise"),
    "bias": _option("SIZE", "a fixed shift to add: 0.5, mass=0.2,age=-3, or a gain as 5%%"),
    "batch-noise": _option("SIZE", "the standard deviation of a batch's offset, as for --bias"),
    "batches": _option("COLUMN", "the column that names each row's batch (default: all are one)"),
}
_MODEL = {
    "model": _choice("by default svc, or svr with --target", *_MODELS),
    "kernel": _repeated("KERNEL", f"{KERNELS}; repeat it for several, with the main one first"),
    "gamma": _option("G", "for rbf, poly and laplacian: a number, scale (default) or auto", _gamma),
    "degree": _count("for poly (default 3)", 0),
    "coef0": _option("C0", "for poly (default 1)", _number(least=-math.inf)),
    "nu": _option("NU", "for matern (default 1.5)", float),
    "alpha": _option("A", "for rq (default 1)", _POSITIVE),
    "length-scale": _option("L", "for matern and rq (default: as --gamma scale)", _POSITIVE),
    "C": _option("C", "the cost of a miss (default 1; for svr, the target's spread)", _POSITIVE),
    "epsilon": _option(
        "E", "for svr, the miss that costs nothing (default: spread / 10)", _number()
    ),
    "class-weight": _choice("balanced weighs each class alike", "none", "balanced", default="none"),
    "scale": {"help": "standardise in each fit", "action": BooleanOptionalAction, "default": True},
    "pca": _option("N", "keep N principal components, or that share of the variance", _components),
    "tune": _switch("search for C and the kernel's width in each fit: slow, and only measured"),
}
_AIMS = {
    "levels": _option("LIST", "multiples of the noise to try", default="0,0.25,0.5,1,1.5,2,3,4"),
    "scoring": _option("NAME", "a score to go by, such as roc_auc, recall, specificity or r2"),
    "positive": _option("CLASS", "the positive class, for a score such as recall"),
    "tolerance": _option("T", "the cost you can bear (default 0.01, or 5%% of an RMSE)", _POSITIVE),
    "skip": _list("PARTS", "parts to leave out, with commas: upgrade, curve, budget, edits, check"),
    "margin": _option("M", "arms this near in error are equivalent", _POSITIVE, default=0.01),
    "mean": _option("TEXT", "your mean, as plain text or LaTeX"),
    "variance": _option("TEXT", "your variance"),
    "covariance": _option("TEXT", "your covariance"),
    "result": _repeated("NAME=TEXT", "any other result, as in one_noisy_mean='dot'", default=[]),
    "parameter": _repeated("NAME=VALUE", "a symbol of an expression, as in g=0.5", default=[]),
}
_RUN = {
    "out": _option("DIR", "the folder for the report and results"),
    "draws": _count("draws of the noise, at each level or in each fold", 2, 10_000_000),
    "folds": _count("folds of the cross-validation", 2, default=5),
    "repeats": _count("shuffles of the rows into folds", 1, 10_000, default=4),
    "seed": _count("seeds the noise", 0, default=0),
    "jobs": _count("processes, or -1 for one on each core", -4096, 4096, default=-1),
    "scheduler": _option("ADDRESS", "run on this Dask scheduler instead"),
    "json": _switch("print JSON in place of sentences"),
}
_RUN_SIZES = {
    "quick": _switch("a small run, to try the command"),
    "full": _switch("the side experiments at full size too"),
}
_GROUPS = {
    "table": _TABLE,
    "size of the noise, if --errors does not give it": _NOISE_SIZES,
    "noise": _NOISE,
    "model": _MODEL,
    "question": _AIMS,
    "run": _RUN,
    "size of the run": _RUN_SIZES,
}

# The sets of options that several commands take.
_READS = " ".join(name for name in _TABLE if name not in ("target", "gaps", "max-rows", "labels"))
_KERNEL = " ".join(KERNEL_PARAMETERS).replace("_", "-")
_RUNS = "out seed jobs scheduler json"
_SIZES = "noise noise-percent noise-spread"
_SAMPLES = f"{_READS} {_KERNEL} {_RUNS} gaps max-rows {_SIZES} kernel scale draws"
_OFFSETS = "bias batch-noise batches"
_TRAINS = "noise-on recorded C class-weight folds"


class _Parser(ArgumentParser):
    def __init__(self, **options: Any) -> None:
        # An abbreviation that works today would break when a longer option is added.
        super().__init__(allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        raise ValueError(f"{message} (see {self.prog} --help)")

    def takes(self, options: str, *, needs_out: bool = True, **defaults: Any) -> None:
        """Add the `options` of these names, some with this command's own `defaults`."""
        for title, table in _GROUPS.items():
            names = [name for name in table if name in options.split()]
            group: Any = self.add_argument_group(title)
            if names and table in (_NOISE_SIZES, _RUN_SIZES):
                group = group.add_mutually_exclusive_group()
            for name in names:
                action = group.add_argument(f"--{name}", **table[name])
                action.required = name == "out" and needs_out
                action.default = defaults.get(action.dest, action.default)
                if action.default not in (None, []) and action.default is not False:
                    action.help += " (default %(default)s)"


def make_parser() -> ArgumentParser:
    """The parser for every command."""
    about = "What Gaussian measurement noise does to Gram matrices and SVMs."
    parser = _Parser(prog="perturb", description=about)
    parser.add_argument("--version", action="version", version=f"perturb {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def command(name: str, job: str, more: str = "") -> _Parser:
        return commands.add_parser(name, help=job, description=f"{job[0].upper()}{job[1:]}. {more}")

    data = _option("DATA", "a table, or wisconsin (the default), sonar or ionosphere", nargs="?")
    both = f"By default the kernels are rbf and linear, and --noise-spread is {ASSUMED_SPREAD}."

    study = command("study", "report what noise costs a model on a table, and what to do", both)
    study.add_argument("data", **data, default="wisconsin")
    own = "target replicates model epsilon pca tune levels scoring positive tolerance skip"
    study.takes(f"{_SAMPLES} {_OFFSETS} {_TRAINS} {own}", max_rows=2000, draws=100)

    classify = command("classify", "classify new objects by their values and error bars")
    classify.add_argument("data", metavar="TRAIN", help="a table of objects whose class is known")
    classify.add_argument("new", metavar="NEW", help="a table of objects to classify")
    own = "max-rows noise noise-percent replicates class-weight folds"
    classify.takes(f"{_READS} {_RUNS} {own}", max_rows=3000)

    derive = command("derive", "derive the mean and variance of a kernel's noisy Gram entries")
    verify = command("verify", "judge your own formula; exit 1 if it is wrong, 3 if undecided")
    for each, noises in ((derive, ("diagonal", "full")), (verify, ("diagonal",))):
        each.add_argument("kernel", metavar="KERNEL", help=KERNELS)
        meaning = "the noise's covariance (default isotropic)"
        each.add_argument("--noise", **_choice(meaning, "isotropic", *noises, default="isotropic"))
    derive.takes(f"{_KERNEL} parameter")
    add_form = derive.add_mutually_exclusive_group().add_argument
    for form in ("latex", "markdown", "json"):
        add_form(f"--{form}", dest="form", action="store_const", const=form, help=f"print {form}")
    verify.takes(f"{_KERNEL} parameter mean variance covariance result json")

    check = command("check", "hold the formulas to Monte Carlo; exit 1 if they disagree", both)
    check.add_argument("data", **data, default="wisconsin")
    check.takes(f"{_SAMPLES} {_OFFSETS} target", needs_out=False, max_rows=100, draws=20_000)

    one = "It takes one kernel, by default rbf. With --kernel precomputed, DATA is a Gram matrix."
    edits = command("edits", "test whether an edited Gram matrix beats the clean one", one)
    edits.add_argument("data", **data, default="wisconsin")
    more = _option("DATA", "more tables, to be judged together", nargs="*", default=SUPPRESS)
    edits.add_argument("more_data", **more)
    edits.takes(f"{_SAMPLES} {_TRAINS} labels repeats margin", max_rows=1000, draws=20)

    paper = command("paper", "rerun Lee and Zhang's experiment, claim by claim")
    paper.takes(f"{_RUNS} draws quick full")

    inspect = command("inspect", "show what is read from a file, and what is dropped and why")
    inspect.add_argument("data", metavar="FILE", help="a table, or a bundled name")
    inspect.takes(f"{_READS} target gaps json")

    report = command("report", "draw saved results again")
    report.add_argument("results", metavar="RESULTS", help="a results.json, or its folder")
    report.takes("out json")
    return parser
