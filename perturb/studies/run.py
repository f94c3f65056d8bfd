"""Running a long study as named parts, so that it can show progress and resume."""

import hashlib
import json
import operator
import shutil
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from perturb._files import write_together
from perturb._parallel import each_result
from perturb._progress import name_work, say, share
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
        if self.progress and not name_work(name):  # a log gets a line for each part instead
            say(f"{name}{' (resumed)' if stored else ''}")
        with share(length):
            if stored:
                return decode(kind, json.loads(stored))
            text = json.dumps(compute(), default=_simpler).encode()
        if self.folder:
            write_together(self.folder, {_file_name(name): f"{_digest(text)}\n".encode() + text})
        return decode(kind, json.loads(text))

    def parts_side_by_side(
        self, computations: Mapping[str, Callable[[], Any]], length: float = 1.0
    ) -> list[Any]:
        """Several parts, each as one task on the run's jobs, which share `length`."""
        pending = [(compute,) for name, compute in computations.items() if not self._stored(name)]
        results = each_result(operator.call, pending, n_jobs=self.n_jobs)
        parts = [
            self.part(name, partial(next, results), length / len(computations))
            for name in computations
        ]
        next(results, None)  # the tasks' warnings come last
        return parts

    def discard_parts(self) -> None:
        """Remove the finished parts, once the results that hold them are saved."""
        if self.folder:
            with suppress(OSError):  # other runs' parts may be there, and leftovers do no harm
                shutil.rmtree(self.folder)
                self.folder.parent.rmdir()

    def _stored(self, name: str) -> bytes | None:
        """A finished part's JSON. One that does not match its digest counts as unfinished."""
        if self.folder is None or not (file := self.folder / _file_name(name)).is_file():
            return None
        digest, _, text = file.read_bytes().partition(b"\n")
        return text if digest == _digest(text).encode() else None


def parts_folder(out: Path, depends_on: Any) -> Path:
    """Where a run into `out` keeps its parts. Only a run that `depends_on` the same finds them."""
    return out / ".parts" / _digest(json.dumps(depends_on, sort_keys=True).encode())[:16]


def _simpler(value: Any) -> Any:
    """Arrays keep their NaN, which a part with no `kind` could not tell from null."""
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else encode(value)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _file_name(part: str) -> str:
    return f"{_digest(part.encode())[:24]}.part"
