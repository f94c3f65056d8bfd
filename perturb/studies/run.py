"""Running a long study as named parts, so that it can show progress and resume."""

import json
import operator
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from perturb._files import digest, write_together
from perturb._parallel import each_result
from perturb._progress import share
from perturb._records import decode, encode


@dataclass(frozen=True)
class Run:
    """How a study computes. Only the seed changes what it finds.

    Finished parts are kept in `folder`, if there is one, and a later run takes them from there.
    """

    seed: int = 0
    n_jobs: int | None = None
    folder: Path | None = None
    progress: bool = False

    def part(
        self, name: str, compute: Callable[[], Any], length: float = 1.0, kind: Any = Any
    ) -> Any:
        """``compute()``, stored as JSON and read back as a `kind`.

        `name` is unique in the study, and titles progress. A part must take its randomness from
        the study's seed, never from a shared generator, so that it gives the same result whichever
        parts ran before it. `length` is its fraction of the present stretch of the progress bar.
        """
        stored = self._stored(name)
        if self.progress and not sys.stderr.isatty():  # a log has no bar, but a line for each part
            print(f"{name} (resumed)" if stored else name, file=sys.stderr)
        with share(length, name):
            text = stored or json.dumps(compute(), default=_simpler).encode()
        if self.folder and not stored:
            write_together(
                self.folder, {digest(name.encode()): f"{digest(text)}\n".encode() + text}
            )
        return decode(kind, json.loads(text))

    def parts_side_by_side(
        self, computations: Mapping[str, Callable[[], Any]], length: float = 1.0
    ) -> list[Any]:
        """Several parts, each as one task on the run's jobs, which share `length`."""
        pending = [(compute,) for name, compute in computations.items() if not self._stored(name)]
        results, each = each_result(operator.call, pending, n_jobs=self.n_jobs), len(computations)
        parts = [self.part(name, partial(next, results), length / each) for name in computations]
        next(results, None)  # the tasks' warnings come last
        return parts

    def _stored(self, name: str) -> bytes | None:
        """A finished part's JSON. One that does not match its checksum counts as unfinished."""
        if self.folder is None or not (file := self.folder / digest(name.encode())).is_file():
            return None
        checksum, _, text = file.read_bytes().partition(b"\n")
        return text if checksum == digest(text).encode() else None


def _simpler(value: Any) -> Any:
    """Arrays keep their NaN, which a part with no `kind` could not tell from null."""
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else encode(value)
