"""What each command does. Each imports only the libraries that it needs, when it runs."""

import json
import math
import shlex
from argparse import Namespace
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from perturb.data.dataset import Dataset
    from perturb.saved import SavedResults
    from perturb.studies.run import Run
    from perturb.symbolic.derivation import Derivation
    from perturb.symbolic.verify.verification import Verification

Record = TypeVar("Record")

# These change where and how fast a command runs, and nothing that it finds.
_NOT_SETTINGS = ("command", "out", "jobs", "scheduler", "json")
_FILES = ("data", "more_data", "new")  # the arguments that go by position
_UNDECIDED = 3  # the exit code: 1 is a wrong formula, and 2 bad input


def study(args: Namespace) -> int:
    from perturb.cli.inputs import read_items, read_levels
    from perturb.cli.sample import added_noise, read_sample, row_names
    from perturb.studies.arguments import Settings, read_problem
    from perturb.studies.records import Groups
    from perturb.studies.study import study_noise

    levels = read_levels(args.levels)
    data, rows, summary, recorded = read_sample(args, assume_noise=True)
    models = _models(args, data, ["rbf", "linear"])
    problem, cautions = read_problem(
        models,
        data.X,
        data.y,
        cv=args.folds,
        scoring=args.scoring,
        positive=args.positive,
        groups=data.groups,
        **added_noise(rows, args.noise_on),
    )
    settings = Settings.checked(
        problem,
        levels=levels,
        draws=args.draws,
        tolerance=args.tolerance,
        skip=read_items(args.skip or []),
        cv=args.folds,
    )
    groups = Groups.of(data.group_name or data.batch_name, problem.groups)
    summary = replace(summary, groups=groups, warnings=[*summary.warnings, *cautions])
    table = {"data": summary, "names": row_names(data, groups), "recorded": recorded}
    compute = partial(study_noise, models, problem, settings, **table)
    _run(args, compute, (data, rows), models)
    return 0


def check(args: Namespace) -> int:
    from perturb.cli.sample import read_sample
    from perturb.studies.check import study_moments

    data, rows, summary, _ = read_sample(args, assume_noise=True)
    models = _models(args, data, ["rbf", "linear"])
    compute = partial(study_moments, models, rows, summary, draws=args.draws)
    return 0 if _run(args, compute, (data, rows), models).passed else 1


def edits(args: Namespace) -> int:
    import joblib

    from perturb.studies.edits import blaming, study_tables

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
        with blaming(name, names):
            studies[name], data, rows = _table_edits(Namespace(**vars(args) | own))
        if (digest := joblib.hash(data.X)) in seen:
            raise ValueError(
                f"{seen[digest]} and {name} hold the same rows, which pooling would count twice: "
                "drop one"
            )
        seen[digest] = name
        inputs.append((data, rows))
    _run(args, partial(study_tables, studies), inputs, kind="pooled" if names[1:] else "edits")
    return 0


def _table_edits(args: Namespace) -> tuple[Callable[["Run"], Any], "Dataset", object]:
    """The comparison on one table, ready to run; the table; and its rows with their noise."""
    from sklearn.svm import SVC

    from perturb.cli.sample import added_noise, read_matrix_sample, read_sample
    from perturb.studies.edits import study_edits

    options = {
        "cv": args.folds,
        "repeats": args.repeats,
        "draws": args.draws,
        "margin": args.margin,
    }
    if args.kernel == ["precomputed"]:
        (data, summary), rows = read_matrix_sample(args), None
        weights = None if args.class_weight == "none" else args.class_weight
        model = SVC(kernel="precomputed", C=args.C, class_weight=weights)
    else:
        data, rows, summary, _ = read_sample(args, assume_noise=False, is_added=not args.recorded)
        model, *others = _models(args, data, ["rbf"]).values()
        if others:
            raise ValueError("perturb edits compares one kernel's edits: give --kernel once")
        options |= {"recorded_noise": rows} if args.recorded else added_noise(rows, args.noise_on)
    options["groups"] = data.groups
    return partial(study_edits, model, data.X, data.y, summary, **options), data, rows


def _models(args: Namespace, data: "Dataset", default_kernels: list[str]) -> dict[str, Any]:
    """A model for each kernel. The table's defaults go into `args`, for the saved command."""
    from perturb.cli.models import default_options, named_models

    for name, value in default_options(data, vars(args)).items():
        if name in args and getattr(args, name) is None:
            setattr(args, name, value)
    return named_models(data, vars(args), default_kernels)


def classify(args: Namespace) -> int:
    from perturb.cli.inputs import read_objects
    from perturb.cli.sample import read_error_bars
    from perturb.studies.classify import classify_objects

    tables = read_objects(args)
    noise, size, cautions = read_error_bars(args, tables.data)
    data = replace(tables.data, warnings=[*tables.data.warnings, *cautions])
    compute = partial(
        classify_objects,
        replace(tables, data=data),
        noise,
        noise_in_words=size,
        max_rows=args.max_rows,
        folds=args.folds,
        class_weight="balanced" if args.class_weight == "balanced" else None,
    )
    _run(args, compute, tables)
    return 0


def paper(args: Namespace) -> int:
    from perturb.paper.rerun import rerun_paper

    size = "quick" if args.quick else "full" if args.full else "standard"
    _run(args, partial(rerun_paper, size=size, draws=args.draws))
    return 0


def report(args: Namespace) -> int:
    from perturb.saved import load_results

    results = load_results(args.results)
    results.save(args.out)
    _show(results, args)
    return 0


def derive(args: Namespace) -> int:
    import perturb

    forms = {
        None: str,
        "latex": perturb.Derivation.latex,
        "markdown": perturb.Derivation.markdown,
        "json": _derivation_json,
    }
    print(forms[args.form](_derivation(args)))
    return 0


def _derivation(args: Namespace) -> "Derivation":
    import perturb
    from perturb.cli.models import named_kernels
    from perturb.kernels.names import FAMILIES
    from perturb.symbolic.expression import general_statistic

    if args.parameter and args.kernel.strip().lower() in FAMILIES:
        raise ValueError(f"--parameter is for an expression, not for {args.kernel}")
    read = None
    if args.parameter or general_statistic(args.kernel) is not None:
        read = partial(perturb.SymbolicKernel, parameters=dict(args.parameter) or None)
    (kernel,) = named_kernels([args.kernel], vars(args), read)
    return perturb.derive(kernel, noise=args.noise)


def _derivation_json(derivation: "Derivation") -> str:
    steps = [
        {
            "title": step.title,
            "text": step.text,
            "equations": [{"label": line.label, "expr": str(line.expr)} for line in step.equations],
        }
        for step in derivation.steps
    ]
    results = {name: str(result) for name, result in derivation.results.items()}
    public = {name: value for name, value in vars(derivation).items() if not name.startswith("_")}
    return json.dumps(public | {"results": results, "steps": steps}, indent=1)


def verify(args: Namespace) -> int:
    given = [(name, getattr(args, name)) for name in ("mean", "variance", "covariance")]
    given = [pair for pair in given if pair[1] is not None]
    for text in args.result:
        name, equals, formula = text.partition("=")
        if not equals:
            raise ValueError(f"--result takes NAME=TEXT, as in one_noisy_mean='dot', not {text!r}")
        given.append((name.strip(), formula))
    if not given or len(dict(given)) < len(given):
        raise ValueError("give one formula for each result to judge, as in --mean 'exp(-gamma*r2)'")
    verdict = _derivation(args).verify(**dict(given))
    print(_verdict_json(verdict) if args.json else verdict)
    return {True: 0, False: 1, None: _UNDECIDED}[verdict.correct]


def _verdict_json(verdict: "Verification") -> str:
    verdicts = {
        name: {
            field: None if isinstance(value, float) and not math.isfinite(value) else value
            for field, value in vars(one).items()
            if field not in ("result", "verdicts")
        }
        for name, one in verdict.verdicts.items()
    }
    return json.dumps({"correct": verdict.correct, "verdicts": verdicts}, indent=1)


def inspect(args: Namespace) -> int:
    from perturb.cli.inputs import read_data
    from perturb.data.dataset import class_counts, describe_features, rows_by_class

    data = read_data(args)
    features = describe_features(data)
    if args.json:
        records = features.astype(object).where(features.notna(), None).to_dict("records")
        found = {"name": data.name, "rows": len(data.y), "label": data.label_name}
        found |= {"classes": None if data.regression else rows_by_class(data.y)}
        found |= {"features": records}
        print(json.dumps(found | {"notes": data.notes, "warnings": data.warnings}))
        return 0
    print(f"{data.name}: {len(data.y)} rows, {len(features)} features")
    if data.regression:
        print(f"Target {data.label_name} (from {data.y.min():g} to {data.y.max():g})\n")
    else:
        print(f"Label {data.label_name} ({class_counts(data.y)})\n")
    print(features.to_string(index=False, float_format="{:.6g}".format, max_rows=200), end="\n\n")
    print("\n".join([*data.notes, *(f"Warning: {text}" for text in data.warnings)]))
    return 0


def _run(
    args: Namespace,
    compute: Callable[["Run"], Record],
    inputs: object = None,
    models: Iterable[str] = (),
    kind: str | None = None,
) -> Record:
    """Compute, resuming from any parts that were finished on the same `inputs`; save; and print."""
    import joblib

    from perturb._progress import aside, progress_bar
    from perturb.cli.cluster import on_cluster
    from perturb.output import OutputFolder, input_files, possible_files
    from perturb.saved import new_results, versions
    from perturb.studies.run import Run, parts_folder

    if args.jobs == 0:
        raise ValueError("--jobs must be a count, or -1 for all cores")
    kind = kind or args.command
    out = None if args.out is None else Path(args.out)
    settings = {name: value for name, value in vars(args).items() if name not in _NOT_SETTINGS}
    if out:
        OutputFolder(out, input_files(settings)).check(possible_files(kind, list(models)))
    depends_on = [args.command, settings, versions(), joblib.hash(inputs)]
    folder = out and parts_folder(out, depends_on)
    run = Run(args.seed, -1 if args.scheduler else args.jobs, folder, progress=True)
    with on_cluster(args.scheduler) if args.scheduler else nullcontext(), progress_bar():
        found = compute(run)
    results = new_results(kind, found, command=_command(args, settings), settings=settings)
    if out:
        with aside("Drawing the report"):
            results.save(out)
        run.discard_parts()
    _show(results, args)
    return found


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


def _show(results: "SavedResults", args: Namespace) -> None:
    if args.json:
        print(json.dumps(results.data | {"findings": results.findings}))
        return
    print("\n".join(results.findings))
    if args.out is not None:
        print(f"The report is {Path(args.out, 'report.html')}")
