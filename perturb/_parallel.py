"""Seeded tasks whose results do not depend on where, or on how many jobs, they run.

A task sees the caller's scikit-learn configuration, and its warnings reach the caller's filters.
"""

import inspect
import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
from joblib import Parallel, delayed, effective_n_jobs, parallel_config
from joblib.parallel import get_active_backend
from threadpoolctl import ThreadpoolController

from perturb._progress import counted, share

Seed: TypeAlias = int | np.random.Generator | np.random.SeedSequence | None
Result = TypeVar("Result")

_caught: ContextVar["list[CaughtWarning] | None"] = ContextVar("caught", default=None)


def generator(rng: Seed) -> np.random.Generator:
    """Check a user's `rng`, and return its generator."""
    try:
        return np.random.default_rng(rng)
    except (TypeError, ValueError):
        raise ValueError(
            f"rng must be None, a whole number from 0 up or a numpy Generator, not {rng!r}"
        ) from None


def root_seed(rng: Seed) -> int:
    """Turn a user's `rng` into one integer from which every stream is derived."""
    return int(generator(rng).integers(2**63))


def stream(root: int, *key: int) -> np.random.Generator:
    """Return the independent generator that `key`, such as a draw's number, names under `root`."""
    return np.random.default_rng(np.random.SeedSequence(root, spawn_key=key))


# Settings that all of a process's threads share


class _SharedSetting:
    """A process-wide setting, made by the first thread to enter and undone by the last to leave.

    If each thread undid it for itself, the last would restore what an earlier one had set.
    """

    def __init__(self, make: Callable[[], AbstractContextManager[Any]]) -> None:
        self._make, self._undo = make, ExitStack()
        self._lock, self._users = threading.Lock(), 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._undo.enter_context(self._make())
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._undo.close()


@cache
def _thread_pools() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  SciPy has a BLAS of its own, seen only once it is loaded

    return ThreadpoolController()


def _limit_blas() -> AbstractContextManager[Any]:
    return _thread_pools().limit(limits=1, user_api="blas")


_BLAS_LIMIT = _SharedSetting(_limit_blas)


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Hold BLAS to one thread: sums then round alike everywhere, and jobs do not compete."""
    # Some builds keep one limit for the process, and others one for each thread.
    with _BLAS_LIMIT, _limit_blas():
        yield


class CaughtWarning(NamedTuple):
    """A warning in a form that can travel between processes."""

    text: str
    category: type[Warning]
    filename: str
    lineno: int

    def issue(self) -> None:
        """Warn again, as if from the same line, so that filters by module still apply."""
        for name, module in list(sys.modules.items()):
            names = getattr(module, "__dict__", {})
            if names.get("__file__") == self.filename:
                return warnings.warn_explicit(
                    *self, name, names.setdefault("__warningregistry__", {})
                )
        return warnings.warn_explicit(*self)


@contextmanager
def _warnings_by_thread() -> Iterator[None]:
    show = warnings.showwarning

    def catch(message: Any, category: Any, filename: str, lineno: int, *more: Any) -> None:
        if (caught := _caught.get()) is None:
            show(message, category, filename, lineno, *more)
            return
        # It will be made again from its text, which a class with arguments of its own forbids.
        plain = next(kind for kind in category.__mro__ if not inspect.isfunction(kind.__init__))
        if (warning := CaughtWarning(str(message), plain, filename, lineno)) not in caught:
            caught.append(warning)

    with warnings.catch_warnings(action="always"):
        warnings.showwarning = catch  # type: ignore[assignment]
        yield


_WARNINGS_BY_THREAD = _SharedSetting(_warnings_by_thread)


@contextmanager
def caught_warnings() -> Iterator[list[CaughtWarning]]:
    """Collect this thread's distinct warnings, whatever the filters say, and show none.

    ``catch_warnings(record=True)`` mixes up those of tasks on threads, and can lose later ones.
    """
    caught: list[CaughtWarning] = []
    token = _caught.set(caught)
    try:
        with _WARNINGS_BY_THREAD:
            yield caught
    finally:
        _caught.reset(token)


# Running tasks


def count_jobs(n_jobs: int | None) -> int:
    """Check a user's `n_jobs`, and return how many tasks would run at once."""
    if n_jobs is not None and (not isinstance(n_jobs, int | np.integer) or n_jobs == 0):
        raise ValueError(
            f"n_jobs must be None, a count of jobs or -1 for all cores, not {n_jobs!r}"
        )
    return int(effective_n_jobs(n_jobs))


def run_tasks(
    function: Callable[..., Result], tasks: Sequence[tuple[Any, ...]], *, n_jobs: int | None
) -> list[Result]:
    """Return ``[function(*task) for task in tasks]``, run on joblib's active backend."""
    return list(counted(each_result(function, tasks, n_jobs=n_jobs), len(tasks)))


def each_result(
    function: Callable[..., Result], tasks: Sequence[tuple[Any, ...]], *, n_jobs: int | None
) -> Iterator[Result]:
    """Yield the results of `run_tasks` as they come. Other jobs' warnings follow the last one."""
    if count_jobs(n_jobs) == 1 or len(tasks) < 2:
        yield from (_run(function, task) for task in tasks)
        return
    from sklearn import get_config  # slow to load, and reading a table has no use for it

    # The multiprocessing backend hands over its results only when it has them all.
    form = "generator" if get_active_backend()[0].supports_return_generator else "list"
    # Tasks come sized already, and bundling them would leave a job idle at the end.
    pool = Parallel(n_jobs=n_jobs, batch_size=1, return_as=form)
    config, warned = get_config(), []
    with one_blas_thread():  # for jobs that are threads: only this one may be able to set it
        for result, caught in pool(delayed(_run_in_job)(function, task, config) for task in tasks):
            warned += caught
            yield result
    for warning in dict.fromkeys(warned):
        warning.issue()


def _run(function: Callable[..., Result], arguments: tuple[Any, ...]) -> Result:
    # Tasks that a task starts stay where it is: Dask would otherwise send them round again.
    with one_blas_thread(), share(0), parallel_config(backend="sequential"):
        return function(*arguments)


def _run_in_job(
    function: Callable[..., Result], arguments: tuple[Any, ...], config: dict[str, Any]
) -> tuple[Result, list[CaughtWarning]]:
    from sklearn import config_context

    # sklearn.utils.parallel brings no warnings back, and resets the filters under other threads.
    with config_context(**config), caught_warnings() as caught:
        return _run(function, arguments), caught
