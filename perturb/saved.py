"""Results as they are saved: results.json, and everything that is drawn from it."""

import json
import os
import platform
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd

from perturb import __version__
from perturb._plotting import Axes, draw
from perturb._records import decode, encode
from perturb.output import RESULTS, OutputFolder, input_files
from perturb.paper.page import paper_page
from perturb.paper.records import PaperRecord
from perturb.report import pages
from perturb.report.migration import migrate
from perturb.report.render import Page
from perturb.report.study import study_page
from perturb.studies import records

FORMAT = 1
# For each kind of results, its record and what makes the page of that.
_KINDS: dict[str, tuple[Any, Callable[[Any, records.Header], Page]]] = {
    "study": (records.StudyRecord, study_page),
    "check": (records.CheckRecord, pages.check_page),
    "edits": (records.EditsRecord, pages.edits_page),
    "pooled": (records.PooledRecord, pages.pooled_page),
    "paper": (PaperRecord, paper_page),
    "classify": (records.ClassifyRecord, pages.classify_page),
}


@dataclass(frozen=True, repr=False)
class SavedResults:
    """What a command found, ready to be read or drawn again.

    Attributes
    ----------
    data : dict
        The content of results.json.
    findings : list of str
        What was found, in sentences.
    tables : dict of data frames
        By the name of their CSV file, less its ending.
    plots : list of str
        The names that `plot` takes.
    """

    data: dict[str, Any]
    _file: Path | None = field(default=None, compare=False)  # where the data were loaded from

    @cached_property
    def _page(self) -> Page:
        results = migrate(self.data)
        header = decode(records.Header, results)
        kind, make_page = _KINDS[header.kind]
        return make_page(decode(kind, results), header)

    @property
    def findings(self) -> list[str]:
        return list(self._page.findings)

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        return {name: frame.copy() for name, frame in self._page.tables.items()}

    @property
    def plots(self) -> list[str]:
        return list(self._page.plots)

    def plot(self, name: str, ax: "Axes | None" = None) -> "Axes":
        """Draw the plot called `name`."""
        if name not in self.plots:
            raise ValueError(f"name must be one of {', '.join(self.plots)}, not {name!r}")
        with _blaming(self._file):
            return draw(self._page.plots[name], ax)

    def save(self, out: str | os.PathLike[str]) -> None:
        """Write report.html, results.json, the tables and the figures to the folder `out`.

        They replace the files of earlier results there. Any other file is left alone, and
        one that is in the way raises `FileExistsError`.
        """
        with _blaming(self._file):
            files = self._page.files()
            inputs = input_files(self.data["settings"])
        OutputFolder(Path(out), inputs).write(files, self.data | {"findings": self.findings})

    def __reduce__(self) -> tuple[type, tuple]:
        return SavedResults, (self.data, self._file)  # the page is made anew

    def __repr__(self) -> str:
        return "\n".join([self._page.titles[0], *self.findings])


def versions() -> dict[str, str]:
    """The versions that a result depends on."""
    libraries = {name: version(name) for name in ("numpy", "scipy", "scikit-learn", "sympy")}
    return {"perturb": __version__, "python": platform.python_version(), **libraries}


def new_results(kind: str, record: object, command: str, settings: dict[str, Any]) -> SavedResults:
    """Wrap the `record` of what a command found with all that is needed to run it again."""
    header = records.Header(FORMAT, kind, command, settings, settings["seed"], versions())
    return SavedResults(encode(header) | encode(record))


def load_results(path: str | os.PathLike[str]) -> SavedResults:
    """Open what a command saved with ``--out``, or `run_study` with ``out=``.

    Parameters
    ----------
    path : str or path
        The folder, or its results.json.

    Returns
    -------
    SavedResults
    """
    file = Path(path, RESULTS) if Path(path).is_dir() else Path(path)
    with _blaming(file):
        results = SavedResults(json.loads(file.read_bytes()), file)
        if (stored := results.data["format"]) == FORMAT:
            results.findings  # noqa: B018  builds the page, so that most damage shows now
            return results
    raise ValueError(f"{file} has format {stored!r}, but this perturb reads {FORMAT}: upgrade")


@contextmanager
def _blaming(file: Path | None) -> Iterator[None]:
    """Report a failure to read or draw as damage to `file`. A wrong value can raise any error."""
    try:
        yield
    except Exception as error:
        if file is None or isinstance(error, OSError | MemoryError | ImportError | Warning):
            raise
        raise ValueError(f"{file} is damaged, or is not perturb's: {error!r}") from error
