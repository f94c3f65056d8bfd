"""The command's options. Nothing heavy is imported, so that help is instant."""

import argparse
import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn

from perturb import __version__

KERNELS = (
    "rbf, linear, poly, laplacian, matern, rq, or an expression such as '1/(1 + r2)' or "
    "'prod(cos(x - y))'"
)
LEVELS = "0,0.25,0.5,1,1.5,2,3,4"
ASSUMED_SPREAD = 0.5
KERNEL_PARAMETERS = ("gamma", "degree", "coef0", "nu", "alpha", "length_scale")

# Larger counts are slips of the finger, which would fill the memory or never finish.
_MAX_DRAWS, _MAX_REPEATS, _MAX_JOBS = 10_000_000, 10_000, 4096

_MODELS = ("svc", "logistic", "linear-svc", "svr", "ridge", "kernel-ridge", "gp")

Parser = argparse.ArgumentParser


class _OneLineErrors(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        # An abbreviation that works today would break when a longer option is added.
        super().__init__(allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        raise ValueError(f"{message} (see {self.prog} --help)")


def make_parser() -> Parser:
    """The parser for every command."""
    parser = _OneLineErrors(
        prog="perturb",
        description="What Gaussian measurement noise does to Gram matrices and SVMs.",
    )
    parser.add_argument("--version", action="version", version=f"perturb {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def command(name: str, job: str) -> Parser:
        return commands.add_parser(name, help=job, description=f"{job[0].upper()}{job[1:]}.")

    study = command("study", "report what noise costs a model on a table, and what to do about it")
    kernels = "rbf and linear; repeat it for several, of which the first is the main model"
    noise = _add_study_options(study, rows=2000, kernels=kernels, any_model=True)
    _add_shared_noise(noise)
    _add_recorded(noise, "report what an upgrade would gain, as --errors does")
    _add_replicates(noise)
    _add_run_options(study, "refits at each level of noise", 100)
    _add_folds(study)
    levels_help = "multiples of the noise to try, besides 0 and 1 (default %(default)s)"
    study.add_argument("--levels", default=LEVELS, metavar="LIST", help=levels_help)
    _add_aims(study)

    classify = command("classify", "classify new objects by their values and error bars")
    _add_classify_options(classify)

    derive = command("derive", "derive the mean and variance of a kernel's noisy Gram entries")
    derive.add_argument("kernel", metavar="KERNEL", help=KERNELS)
    _add_derivation_options(derive, ("isotropic", "diagonal", "full"))
    forms = derive.add_mutually_exclusive_group()
    for form in ("latex", "markdown", "json"):
        forms.add_argument(
            f"--{form}", dest="form", action="store_const", const=form, help=f"print {form}"
        )

    verify = command("verify", "judge your own formula; exit 1 if it is wrong, 3 if undecided")
    _add_verify_options(verify)

    check = command("check", "check the formulas against Monte Carlo; exit 1 if they disagree")
    _add_shared_noise(_add_study_options(check, rows=100, kernels="rbf and linear", trains=False))
    _add_run_options(check, "noisy Gram matrices to sample", 20_000, needs_out=False)

    edits = command("edits", "test whether an edited Gram matrix beats the clean one")
    kernels = "rbf; precomputed says that DATA is a Gram matrix"
    noise = _add_study_options(edits, rows=1000, kernels=kernels)
    more_help = "more tables, to be judged together"
    edits.add_argument(
        "more_data", nargs="*", default=argparse.SUPPRESS, metavar="DATA", help=more_help
    )
    labels_help = "a Gram matrix's labels, one on each line or as .npy; once for each matrix"
    edits.add_argument("--labels", action="append", metavar="FILE", help=labels_help)
    _add_recorded(noise, "add none: use it as their error bars")
    _add_run_options(edits, "draws of the test noise in each fold", 20)
    _add_folds(edits)
    repeats_help = "shuffles of the rows into folds (default %(default)s)"
    edits.add_argument(
        "--repeats", type=_count(1, _MAX_REPEATS), default=4, metavar="N", help=repeats_help
    )
    margin_help = "arms this near in error are equivalent, as a fraction (default %(default)s)"
    edits.add_argument("--margin", type=_number(above=0, below=1), default=0.01, help=margin_help)

    paper = command("paper", "rerun Lee and Zhang's experiment, claim by claim")
    _add_run_options(paper, "refits at each level of noise", None)
    sizes = paper.add_mutually_exclusive_group()
    sizes.add_argument("--quick", action="store_true", help="a small run, to try the command")
    sizes.add_argument("--full", action="store_true", help="the side experiments at full size too")

    inspect = command("inspect", "show what is read from a file, and what is dropped and why")
    inspect.add_argument("data", metavar="FILE", help="a table, or a bundled name")
    _add_table_options(inspect, regresses=True)
    _add_json(inspect)

    report = command("report", "draw saved results again")
    report.add_argument("results", metavar="RESULTS", help="a results.json, or its folder")
    report.add_argument("--out", required=True, metavar="DIR", help="the folder to write")
    _add_json(report)
    return parser


def _add_study_options(
    parser: Parser, *, rows: int, kernels: str, trains: bool = True, any_model: bool = False
) -> Any:
    """Add the table's, the noise's and the model's options, and return the noise's group."""
    data_help = "a table, or wisconsin (the default), sonar or ionosphere"
    parser.add_argument("data", nargs="?", default="wisconsin", metavar="DATA", help=data_help)
    rows_help = "use a random sample of this many rows if there are more (default %(default)s)"
    table = _add_table_options(parser, regresses=any_model or not trains)
    table.add_argument("--max-rows", type=_count(2), default=rows, metavar="N", help=rows_help)

    noise = parser.add_argument_group("noise to add to the values (or use --errors)")
    size = noise.add_mutually_exclusive_group().add_argument
    _add_noise_sizes(size)
    spread_help = (
        f"S times each feature's standard deviation (study and check assume {ASSUMED_SPREAD})"
    )
    size("--noise-spread", type=_number(), metavar="S", help=spread_help)

    model = parser.add_argument_group("model")
    if any_model:
        _add_model_choices(model)
    model.add_argument("--kernel", action="append", help=f"{KERNELS} (default {kernels})")
    _add_kernel_parameters(model)
    scale_help = "standardise the features in each fit (the default)"
    model.add_argument(
        "--scale", action=argparse.BooleanOptionalAction, default=True, help=scale_help
    )
    if trains:
        sides = ("train", "test", "both")
        noise.add_argument(
            "--noise-on", choices=sides, default="both", help="which rows get it (default both)"
        )
        cost_help = "the cost of a miss, or 1 over a ridge (default 1; svr: the target's spread)"
        model.add_argument("--C", type=_number(above=0), help=cost_help)
        _add_class_weight(model)
    return noise


def _add_model_choices(group: Any) -> None:
    add = group.add_argument
    model_help = f"{', '.join(_MODELS)} (default svc, or svr with --target)"
    add("--model", choices=_MODELS, metavar="NAME", help=model_help)
    pca_help = "keep N principal components in each fit, or under 1 that share of the variance"
    add("--pca", type=_components, metavar="N", help=pca_help)
    tune_help = "search for C and the kernel's width in each fit: slow, and only measured"
    add("--tune", action="store_true", help=tune_help)
    epsilon_help = "for svr, the miss that costs nothing (default: a tenth of the target's spread)"
    add("--epsilon", type=_number(), help=epsilon_help)


def _add_aims(parser: Parser) -> None:
    add = parser.add_argument_group("what to report").add_argument
    scoring_help = "a score to go by, such as balanced_accuracy, roc_auc, recall, specificity or r2"
    add("--scoring", metavar="NAME", help=scoring_help)
    add("--positive", metavar="CLASS", help="the positive class, for a score such as recall")
    tolerance_help = (
        "the rise in error or fall in score that you can bear (default 0.01, or a twentieth "
        "of an RMSE, which is in the target's units)"
    )
    add("--tolerance", type=_number(above=0), help=tolerance_help)
    skip_help = "parts to leave out, with commas: upgrade, curve, budget, edits, check"
    add("--skip", action="extend", nargs="+", metavar="PARTS", help=skip_help)


def _add_shared_noise(noise: Any) -> None:
    add = noise.add_argument
    bias_help = "a fixed shift, on top of any other noise: 0.5, mass=0.2,age=-3, or a gain as 5%%"
    add("--bias", metavar="SIZE", help=bias_help)
    batch_help = "the standard deviation of an offset that a batch shares, written as for --bias"
    add("--batch-noise", metavar="SIZE", help=batch_help)
    batches_help = "the column that names each row's batch (default: all the rows are one)"
    add("--batches", metavar="COLUMN", help=batches_help)


def _add_recorded(noise: Any, effect: str) -> None:
    meaning = f"the values already hold the stated noise, so {effect}"
    noise.add_argument("--recorded", action="store_true", help=meaning)


def _add_classify_options(parser: Parser) -> None:
    parser.add_argument("data", metavar="TRAIN", help="a table of objects whose class is known")
    parser.add_argument("new", metavar="NEW", help="a table of objects to classify")
    add = _add_table_options(parser, keeps_gaps=True).add_argument
    rows_help = "train on a random sample of this many rows if there are more (default %(default)s)"
    add("--max-rows", type=_count(2), default=3000, metavar="N", help=rows_help)
    noise = parser.add_argument_group("noise that the values already hold (or use --errors)")
    _add_noise_sizes(noise.add_mutually_exclusive_group().add_argument)
    _add_replicates(noise)
    parser.set_defaults(noise_spread=None)
    _add_class_weight(parser)
    _add_folds(parser)
    _add_run_options(parser, None, None)


def _add_verify_options(parser: Parser) -> None:
    add = parser.add_argument
    add("kernel", metavar="KERNEL", help=KERNELS)
    for moment in ("mean", "variance", "covariance"):
        add(f"--{moment}", metavar="TEXT", help=f"your {moment}, as plain text or LaTeX")
    other_help = "any other result, as in one_noisy_mean='dot'"
    add("--result", action="append", default=[], metavar="NAME=TEXT", help=other_help)
    _add_derivation_options(parser, ("isotropic", "diagonal"))
    _add_json(parser)


def _add_derivation_options(parser: Parser, noises: tuple[str, ...]) -> None:
    add = parser.add_argument
    noise_help = "the noise's covariance; full is for linear and rbf (default %(default)s)"
    add("--noise", choices=noises, default="isotropic", help=noise_help)
    _add_kernel_parameters(parser)
    add(
        "--parameter",
        action="append",
        default=[],
        type=_parameter,
        metavar="NAME=VALUE",
        help="for an expression: a symbol and its value, as in g=0.5",
    )


def _parameter(text: str) -> tuple[str, float]:
    name, _, value = text.partition("=")
    try:
        return name.strip(), float(value)
    except ValueError:
        raise argparse.ArgumentTypeError(f"takes NAME=VALUE, as in g=0.5, not {text!r}") from None


def _add_noise_sizes(add: Callable[..., Any]) -> None:
    std_help = "a standard deviation in the table's units: 0.5, or by feature as mass=0.2,age=3"
    add("--noise", metavar="STD", help=std_help)
    percent_help = "a percentage of each value: 5, or by feature as mass=2,age=10"
    add("--noise-percent", type=_percent, metavar="P", help=percent_help)


def _add_replicates(noise: Any) -> None:
    meaning = "rows that share its value measure one object: group them, and estimate the noise"
    noise.add_argument("--replicates", metavar="COLUMN", help=meaning)


def _add_class_weight(group: Any) -> None:
    weights = ("none", "balanced")
    meaning = "balanced gives each class the same total weight (default none)"
    group.add_argument("--class-weight", choices=weights, default="none", help=meaning)


def _add_table_options(parser: Parser, *, keeps_gaps: bool = False, regresses: bool = False) -> Any:
    table = parser.add_argument_group("table")
    add = table.add_argument
    add("--label", metavar="COLUMN", help="the column of classes, if it is not plain which")
    if regresses:
        add(
            "--target", metavar="COLUMN", help="a column of numbers to predict, in place of --label"
        )
    groups_help = "rows that share its value stay in one fold (default: a repeated id; or none)"
    add("--groups", metavar="COLUMN", help=groups_help)
    add("--id", metavar="COLUMN", help="the column that names each row, if it is not plain which")
    for name, meaning in (
        ("features", "the only columns to use, with commas; * stands for any text"),
        ("drop", "columns to leave out"),
        ("categorical", "columns of codes to one-hot encode"),
        ("log", "heavy-tailed columns to replace by their logarithms, errors included"),
    ):
        add(f"--{name}", action="extend", nargs="+", metavar="COLUMNS", help=meaning)
    for name, meaning in (
        ("errors", "the error columns: a pattern such as '{}_err', or mass=dm,age=upper:lower"),
        ("correlations", "their correlations or covariances: '{}_{}_corr', or mass:age=rho"),
        ("limits", "flags that mark values as limits: 'l_{}', or mass=flag"),
    ):
        add(f"--{name}", action="append", metavar="PATTERN", help=meaning)
    sigmas_help = "the standard deviations in an error bar: 2, mass=2,age=1, or a column"
    add("--sigmas", metavar="K", help=f"{sigmas_help} (default: as the table says, or 1)")
    if not keeps_gaps:
        gaps_help = "what becomes of gaps and limits (default drop-rows)"
        add("--gaps", choices=("drop-rows", "drop-columns", "keep"), help=gaps_help)
    add(
        "--missing", action="append", metavar="MARK", help="a mark for missing values, such as -999"
    )
    invalid_help = "what becomes of negative errors and impossible correlations (default refuse)"
    add("--invalid", choices=("refuse", "missing"), help=invalid_help)
    add("--encoding", help="the text encoding, if it is not UTF-8, UTF-16 or cp1252")
    add("--separator", metavar="CHAR", help="between cells: one character, tab or space")
    add("--decimal", choices=(".", ","), metavar="MARK", help="the decimal point or comma")
    add("--header", type=_count(0), metavar="LINE", help="the line of the names, or 0 for none")
    add("--sheet", metavar="NAME", help="a sheet, a table or an archive's file, among several")
    return table


def _add_kernel_parameters(group: Any) -> None:
    add, positive = group.add_argument, _number(above=0)
    add(
        "--gamma",
        type=_gamma,
        help="for rbf, poly and laplacian: a number, scale (default) or auto",
    )
    add("--degree", type=_count(0), metavar="N", help="for poly (default 3)")
    add("--coef0", type=_number(least=-math.inf), help="for poly (default 1)")
    add("--nu", type=float, help="for matern (default 1.5)")
    add("--alpha", type=positive, help="for rq (default 1)")
    add(
        "--length-scale",
        type=positive,
        metavar="L",
        help="for matern and rq (default: as --gamma scale)",
    )


def _add_run_options(
    parser: Parser, draws: str | None, default: int | None, *, needs_out: bool = True
) -> None:
    add = parser.add_argument_group("run").add_argument
    add("--out", required=needs_out, metavar="DIR", help="the folder for the report and results")
    if draws:
        draws_help = f"{draws} (default {default or 100})"
        add("--draws", type=_count(2, _MAX_DRAWS), default=default, metavar="N", help=draws_help)
    add("--seed", type=_count(0), default=0, metavar="N", help="seeds the noise (default 0)")
    add(
        "--jobs",
        type=_count(-_MAX_JOBS, _MAX_JOBS),
        default=-1,
        metavar="N",
        help="processes (default: one for each core)",
    )
    add("--scheduler", metavar="ADDRESS", help="run on this Dask scheduler instead")
    _add_json(parser)


def _add_folds(parser: Parser) -> None:
    meaning = "folds of the cross-validation (default 5)"
    parser.add_argument("--folds", type=_count(2), default=5, metavar="N", help=meaning)


def _add_json(parser: Parser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON in place of sentences")


def _count(least: int, most: float = math.inf) -> Callable[[str], int]:
    def whole_number(text: str) -> int:
        if int(text) < least:
            raise argparse.ArgumentTypeError(f"must be at least {least}, not {text}")
        if int(text) > most:
            raise argparse.ArgumentTypeError(f"must be at most {most:,}, not {text}")
        return int(text)

    return whole_number


def _number(
    *, least: float = 0, above: float = -math.inf, below: float = math.inf
) -> Callable[[str], float]:
    def number(text: str) -> float:
        value = float(text)
        for is_wrong, rule in (
            (not math.isfinite(value), "finite"),
            (value <= above, f"greater than {above:g}"),
            (value < least, f"at least {least:g}"),
            (value >= below, f"less than {below:g}"),
        ):
            if is_wrong:
                raise argparse.ArgumentTypeError(f"must be {rule}, not {text}")
        return value

    return number


def _percent(text: str) -> float | str:
    """One number, or else the text of several."""
    try:
        return text if "=" in text or "," in text else _number()(text)
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"must look like 5 or mass=2,age=10, not {text!r}"
        ) from None


def _components(text: str) -> float:
    if text.isdecimal() and int(text) > 0:
        return int(text)
    with suppress(ValueError):
        if 0 < float(text) < 1:
            return float(text)
    raise argparse.ArgumentTypeError(f"must be a count, or a share under 1, not {text!r}")


def _gamma(text: str) -> float | str:
    try:
        return text if text in ("scale", "auto") else _number(above=0)(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"must be a number, scale or auto, not {text!r}") from None
