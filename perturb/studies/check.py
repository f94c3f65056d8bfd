"""A model's kernel against Monte Carlo: the work of `perturb check`, and a part of a study."""

import warnings
from collections.abc import Mapping
from functools import partial
from typing import Any

from perturb.kernels.base import Kernel
from perturb.models.adapters import describe
from perturb.models.frames import FrameLayout
from perturb.noise import NoisyRows
from perturb.studies.records import CheckRecord, DataSummary, KernelCheck
from perturb.studies.run import Run
from perturb.validation.check import check_moments


def study_moments(
    models: Mapping[str, Any], rows: NoisyRows, data: DataSummary, run: Run, *, draws: int
) -> CheckRecord:
    """Hold the formulas of each model's kernel to Monte Carlo."""
    checks = {}
    for name, model in models.items():
        check = partial(check_kernel, *kernel_inputs(model, rows), run, draws)
        checks[name] = run.part(f"{name}: sampling", check, 1 / len(models), KernelCheck)
    return CheckRecord(
        data=data,
        scaled=describe(next(iter(models.values()))).preprocessing is not None,
        passed=all(check.passed for check in checks.values()),
        checks=checks,
    )


def kernel_inputs(
    model: Any, rows: NoisyRows, layout: FrameLayout | None = None
) -> tuple[Kernel, NoisyRows]:
    """The kernel of `model` fitted on the clean rows, and the noisy rows that it gets."""
    inputs = describe(model, layout).inputs(NoisyRows.clean(rows.X))
    return inputs.kernel, rows.mapped(inputs.affine)


def check_kernel(
    kernel: Kernel, rows: NoisyRows, run: Run, draws: int | None = None
) -> KernelCheck:
    """`check_moments`, as a record."""
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # `conclusive` says it
        check = check_moments(kernel, rows.X, rows, draws=draws, rng=run.seed, n_jobs=run.n_jobs)
    return KernelCheck(
        kernel=repr(kernel),
        rows=len(rows),
        passed=check.passed,
        conclusive=check.conclusive,
        max_z=check.max_z,
        threshold=check.threshold,
        draws=check.draws,
        entries=check.entries,
        untestable=check.untestable,
        convergence=check.to_frame(),
    )
