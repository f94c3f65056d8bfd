"""What each command does. Each returns the text to print, and its exit code."""

import json
import shlex
import shutil
from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from itertools import zip_longest
from pathlib import Path
from typing import Any

import joblib
import pandas as pd
from sklearn.svm import SVC

import perturb
from perturb._checks import as_number
from perturb._progress import share
from perturb._records import encode
from perturb.cli.cluster import on_cluster
from perturb.cli.inputs import read_items, read_number, read_pairs, table_options
from perturb.cli.models import class_weight, default_options, named_kernels, named_models
from perturb.cli.noise import gaussian_noise
from perturb.cli.sample import read_matrix_sample, read_sample
from perturb.data.dataset import Dataset
from perturb.data.read import read_training_and_new
from perturb.kernels.names import FAMILIES
from perturb.models.names import describe_model
from perturb.noise import NoisyRows
from perturb.output import OutputFolder, input_files, possible_files
from perturb.paper.rerun import rerun_paper
from perturb.saved import SavedResults, load_results, new_results, versions
from perturb.studies.arguments import Question
from perturb.studies.classify import classify_objects
from perturb.studies.comparison.pooled import pool_records
from perturb.studies.records import CheckRecord, EditsRecord, Groups, KernelCheck, PooledRecord
from perturb.studies.run import Run
from perturb.studies.study import check_kernel, compare_around, kernel_inputs, study_noise

Answer = tuple[str, int]

# These change where and how fast a command runs, and nothing that it finds.
_NOT_SETTINGS = ("command", "out", "jobs", "scheduler", "json")
_FILES = ("data", "more_data", "new")  # the arguments that go by position
_EXIT_CODES = {True: 0, False: 1, None: 3}  # of a verdict, which may be undecided: 2 is bad input


def study(args: Namespace) -> Answer:
    levels = [read_number(text, "--levels") for text in args.levels.split(",")]
    as_number(min(levels), "--levels", least=0)
    data, rows, summary, recorded = read_sample(args)
    models = _models(args, data, ["rbf", "linear"])
    options = {name: vars(args)[name] for name in ("scoring", "positive", "draws", "tolerance")}
    options |= {"levels": levels, "skip": read_items(args.skip or []), **_added(args, rows)}
    question = Question(models, data.X, data.y, cv=args.folds, groups=data.groups, **options)
    groups = Groups.of(data.group_name or data.batch_name, question.problem.groups)
    columns = {"row": data.row_numbers, "id": data.ids}
    if groups is not None:
        columns["group"] = data.batches if data.groups is None else data.groups
    names = pd.DataFrame({name: column for name, column in columns.items() if column is not None})
    compute = partial(study_noise, question, replace(summary, groups=groups), names, recorded)
    return _run(args, compute, (data, rows), models)


def check(args: Namespace) -> Answer:
    data, rows, summary, _ = read_sample(args)
    models = _models(args, data, ["rbf", "linear"])

    def compute(run: Run) -> CheckRecord:
        checks = {}
        for name, model in models.items():
            sample = partial(check_kernel, *kernel_inputs(model, rows), run, args.draws)
            checks[name] = run.part(f"{name}: sampling", sample, 1 / len(models), KernelCheck)
        passed = all(each.passed for each in checks.values())
        return CheckRecord(data=summary, scaled=args.scale, passed=passed, checks=checks)

    return _run(args, compute, (data, rows), models)


def edits(args: Namespace) -> Answer:
    if args.recorded and args.noise_on != "both":
        raise ValueError("--recorded noise is in every row already: drop --noise-on")
    args.C = args.C or 1.0  # here too, for the saved command
    names = [args.data, *vars(args).get("more_data", [])]
    if args.labels and (args.kernel != ["precomputed"] or len(args.labels) != len(names)):
        raise ValueError(
            "--labels names a file for each Gram matrix, and needs --kernel precomputed. For a "
            "table's column, give --label"
        )
    studies, inputs, seen = {}, [], dict[str, str]()
    # All are read first, so that a bad one costs no work.
    for name, labels in zip_longest(names, args.labels or []):
        own = {"data": name, "labels": labels, "tables": names}
        with _blaming(name, names):
            studies[name], data, rows = _table_edits(Namespace(**vars(args) | own))
        if twin := seen.get(digest := joblib.hash(data.X)):
            raise ValueError(f"{twin} and {name} hold the same rows, which count once: drop one")
        seen[digest] = name
        inputs.append((data, rows))

    def compute(run: Run) -> EditsRecord | PooledRecord:
        tables = {}
        for name, compare in studies.items():
            with _blaming(name, names):
                title, length = f"Comparing Gram edits on {name}", 1 / len(names)
                tables[name] = run.part(title, partial(compare, run), length, EditsRecord)
        if len(names) == 1:
            return tables[name]
        pooled = pool_records({name: table.edits for name, table in tables.items()})
        return PooledRecord(tables=tables, edits=pooled)

    return _run(args, compute, inputs, kind="pooled" if names[1:] else "edits")


def _table_edits(args: Namespace) -> tuple[Callable[[Run], EditsRecord], Dataset, object]:
    """The comparison on one table, ready to run; the table; and its rows with their noise."""
    options = {name: vars(args)[name] for name in ("repeats", "draws", "margin")}
    if args.kernel == ["precomputed"]:
        (data, summary), rows = read_matrix_sample(args), None
        model = SVC(kernel="precomputed", C=args.C, class_weight=class_weight(vars(args)))
    else:
        data, rows, summary, _ = read_sample(args)
        model, *others = _models(args, data, ["rbf"]).values()
        if others:
            raise ValueError("perturb edits compares one kernel's edits: give --kernel once")
        options |= {"recorded_noise": rows} if args.recorded else _added(args, rows)

    def compare(run: Run) -> EditsRecord:
        found = compare_around(
            model, data.X, data.y, run, cv=args.folds, groups=data.groups, **options
        )
        return EditsRecord(data=summary, model=describe_model(model, data.X, None), edits=found)

    return compare, data, rows


@contextmanager
def _blaming(name: str, tables: Sized) -> Iterator[None]:
    """Say which of several tables a refusal is about."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"in {name}: {error}" if len(tables) > 1 else str(error)) from error


def _added(args: Namespace, rows: NoisyRows) -> dict[str, Any]:
    """The library's arguments for noise on the sides that --noise-on names."""
    return {f"{side}_noise": rows for side in ("train", "test") if args.noise_on in (side, "both")}


def _models(args: Namespace, data: Dataset, default_kernels: list[str]) -> dict[str, Any]:
    """A model for each kernel. The table's defaults go into `args`, for the saved command."""
    options, defaults = vars(args), default_options(data, vars(args))
    options |= {name: defaults[name] for name in defaults if name in args and options[name] is None}
    return named_models(data, options, default_kernels)


def classify(args: Namespace) -> Answer:
    tables = read_training_and_new(Path(args.data), Path(args.new), **table_options(args))
    noise, size, _, cautions = gaussian_noise(args, tables.data)
    tables = replace(tables, data=replace(tables.data, warnings=[*tables.data.warnings, *cautions]))
    options = {"max_rows": args.max_rows, "folds": args.folds, "noise_in_words": size}
    options["class_weight"] = class_weight(vars(args))
    return _run(args, partial(classify_objects, tables, noise, **options), tables)


def paper(args: Namespace) -> Answer:
    size = "quick" if args.quick else "full" if args.full else "standard"
    return _run(args, partial(rerun_paper, size=size, draws=args.draws))


def report(args: Namespace) -> Answer:
    results = load_results(args.results)
    results.save(args.out)
    return _told(results, args), 0


def derive(args: Namespace) -> Answer:
    derivation = _derivation(args)
    if args.form != "json":
        return getattr(derivation, args.form)() if args.form else str(derivation), 0
    steps = []
    for step in derivation.steps:
        equations = [{"label": line.label, "expr": str(line.expr)} for line in step.equations]
        steps.append({"title": step.title, "text": step.text, "equations": equations})
    results = {name: str(result) for name, result in derivation.results.items()}
    public = {name: value for name, value in vars(derivation).items() if not name.startswith("_")}
    return json.dumps(public | {"results": results, "steps": steps}, indent=1), 0


def verify(args: Namespace) -> Answer:
    stated = {name: vars(args)[name] for name in ("mean", "variance", "covariance")}
    given = [f"{name}={text}" for name, text in stated.items() if text is not None] + args.result
    formulas = {name.strip(): text for name, _, text in (each.partition("=") for each in given)}
    if not given or len(formulas) < len(given) or not all(formulas.values()):
        raise ValueError(
            "give one formula for each result to judge, as in --mean 'exp(-gamma*r2)' or --result "
            "one_noisy_mean=dot"
        )
    verdict = _derivation(args).verify(**formulas)
    verdicts = {
        name: {key: value for key, value in vars(one).items() if key not in ("result", "verdicts")}
        for name, one in verdict.verdicts.items()
    }
    text = json.dumps(encode({"correct": verdict.correct, "verdicts": verdicts}), indent=1)
    return text if args.json else str(verdict), _EXIT_CODES[verdict.correct]


def _derivation(args: Namespace) -> "perturb.Derivation":
    if args.parameter and args.kernel.strip().lower() in FAMILIES:
        raise ValueError(f"--parameter is for an expression, not for {args.kernel}")
    pairs = read_pairs(args.parameter, "--parameter", "g=0.5")
    symbols = {name.strip(): read_number(text, "--parameter") for name, text in pairs.items()}
    (kernel,) = named_kernels([args.kernel], vars(args) | {"symbols": symbols})
    return perturb.derive(kernel, noise=args.noise)


def _run(
    args: Namespace,
    compute: Callable[[Run], object],
    inputs: object = None,
    models: Iterable[str] = (),
    kind: str | None = None,
) -> Answer:
    """Compute, resuming from any parts that were finished on the same `inputs`, and save."""
    if args.jobs == 0:
        raise ValueError("--jobs must be a count, or -1 for all cores")
    kind, parts = kind or args.command, None
    settings = {name: value for name, value in vars(args).items() if name not in _NOT_SETTINGS}
    if args.out is not None:
        OutputFolder(Path(args.out), input_files(settings)).check(
            possible_files(kind, list(models))
        )
        depends_on = json.dumps([kind, settings, versions(), joblib.hash(inputs)], sort_keys=True)
        parts = Path(args.out, ".parts", joblib.hash(depends_on))
    run = Run(args.seed, -1 if args.scheduler else args.jobs, parts, progress=True)
    with share(0.95, "Starting"), on_cluster(args.scheduler) if args.scheduler else nullcontext():
        results = new_results(kind, compute(run), _command(args, settings), settings)
    if parts:
        results.save(args.out)
        with suppress(OSError):  # other runs' parts may be there, and leftovers do no harm
            shutil.rmtree(parts)
            parts.parent.rmdir()
    return _told(results, args), _EXIT_CODES[results.data.get("passed", True)]


def _command(args: Namespace, settings: dict[str, Any]) -> str:
    """The command line with its defaults written out."""
    words = ["perturb", args.command]
    files_first = {name: settings[name] for name in _FILES if name in settings} | settings
    for name, value in files_first.items():
        option, items = f"--{name.replace('_', '-')}", value if isinstance(value, list) else [value]
        if name in _FILES:
            words += items
        elif name == "scale":
            words.append(option if value else "--no-scale")
        elif value is True:
            words.append(option)
        elif value is not None and value is not False:
            words += [f"{option}={item}" for item in items]
    return f"{shlex.join(words)} --out DIR"


def _told(results: SavedResults, args: Namespace) -> str:
    if args.json:
        return json.dumps(results.data | {"findings": results.findings})
    place = [] if args.out is None else [f"The report is {Path(args.out, 'report.html')}"]
    return "\n".join([*results.findings, *place])
