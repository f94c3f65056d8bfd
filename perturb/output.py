"""The output folder: the files that a run writes there, and those that it may replace."""

import json
import os
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from perturb._files import digest, write_together

RESULTS = "results.json"

# What each kind of results may write beside its page, so that a clash is found before any work.
_FILES = {
    "study": """
        summary.png features.csv upgrade.png upgrade.csv upgrade_features.png upgrade_features.csv
        error_curve_{model}.png error_curve_{model}.csv score_curve_{model}.csv classes_{model}.csv
        budget.png budget.csv budget_classes.csv fragile_rows.csv row_errors.png drift.png
        error_against_drift.png causes_{model}.png check_{model}.png check_{model}.csv
        edits.png edits.csv edit_choices.csv
        """,
    "check": "summary.png features.csv check_{model}.png check_{model}.csv",
    "edits": "summary.png features.csv edits.png edits.csv edit_choices.csv",
    "pooled": "summary.png edits.png edits.csv edits.tex tables.csv errors.csv",
    "classify": """
        objects.png classes.csv measure_again.csv unfamiliar.csv by_class.csv calibration.png
        calibration.csv features.csv
        """,
    "paper": """
        summary.png claims.csv evidence.csv curves.csv linear_error.png linear_held_out.png
        gaussian_error.png gaussian_held_out.png retuned.png retuned.csv gram_drift.png
        gram_drift.csv shared_offset.csv sigma_search.png sigma_search.csv sigma_held_out.png
        cost_sweep.csv linear_C_fitted.png linear_C_held_out.png gaussian_C_fitted.png
        gaussian_C_held_out.png other_kernels.csv other_kernels_fitted.png
        other_kernels_held_out.png margin_violations.png linear_costs.csv draws_beating_clean.png
        stopped_early.png stopped_early.csv near_identity.png support_vectors.png
        shuffled_labels.png shuffled_labels.csv edits_1.png edits_1.csv edit_choices_1.csv
        edits_2.png edits_2.csv edit_choices_2.csv edits_3.png edits_3.csv edit_choices_3.csv
        edits_4.png edits_4.csv edit_choices_4.csv worst_case.png worst_case.csv
        """,
}


def file_word(name: str, names: Sequence[str]) -> str:
    """A model's name as part of a file's. An expression goes by its position."""
    words = [each.lower().replace("é", "e").replace(" ", "_") for each in names]
    word = words[names.index(name)]
    is_usable = re.fullmatch("[a-z_]{1,60}", word) and words.count(word) == 1
    return word if is_usable else f"kernel{names.index(name) + 1}"


def possible_files(kind: str, models: Sequence[str] = ()) -> set[str]:
    """Every file that results of this `kind` may have, for models of these names."""
    words = [file_word(name, models) for name in models] or [""]
    names = {name.format(model=word) for name in _FILES[kind].split() for word in words}
    return {RESULTS, "report.html", *names}


def input_files(settings: Mapping[str, Any]) -> list[Path]:
    """The files that a run with these `settings` reads."""
    named = [settings.get("data"), settings.get("new")]
    named += [file for key in ("more_data", "labels") for file in settings.get(key) or []]
    return [Path(file) for file in named if file]


@dataclass(frozen=True)
class OutputFolder:
    """A folder in which perturb replaces and removes only what it wrote, and never an input."""

    path: Path
    inputs: Sequence[Path] = ()

    def check(self, names: Collection[str]) -> None:
        """Raise unless files of these `names` can be written with nothing lost."""
        nearest = next(each for each in (self.path, *self.path.parents) if os.path.lexists(each))
        if not nearest.is_dir():
            raise NotADirectoryError(f"the output must be a folder, but {nearest} is a file")
        ours = self._earlier_files()
        for file in sorted(self.path / name for name in names):
            if self._is_input(file):
                raise ValueError(
                    f"the results would overwrite {file}, which is an input: choose another folder"
                )
        taken = [name for name in names if name not in ours and os.path.lexists(self.path / name)]
        if taken:
            listed = ", ".join(str(self.path / name) for name in sorted(taken))
            raise FileExistsError(
                f"the results would overwrite what perturb did not write, or what has been changed "
                f"since: {listed}. Move or rename each, or choose another folder"
            )

    def write(self, files: Mapping[str, bytes], results: Mapping[str, Any]) -> None:
        """Write `files`, and `results` with a list of them, in place of earlier results."""
        digests = {name: digest(content) for name, content in files.items()}
        listed = {**results, "files": list(files), "sha256": digests}
        files = {**files, RESULTS: f"{json.dumps(listed, indent=1, ensure_ascii=False)}\n".encode()}
        self.check(files)
        stale = self._earlier_files() - set(files)
        remove = [name for name in stale if not self._is_input(self.path / name)]
        write_together(self.path, files, remove=remove)

    def _is_input(self, file: Path) -> bool:
        return file.exists() and any(each.exists() and file.samefile(each) for each in self.inputs)

    def _earlier_files(self) -> set[str]:
        """The files here that earlier results list, and that are still as they were written."""
        try:
            earlier = json.loads((self.path / RESULTS).read_bytes())
            if earlier["kind"] not in _FILES or "perturb" not in earlier["versions"]:
                return set()
            listed, digests = set(earlier["files"]), dict(earlier.get("sha256", {}))
        except (OSError, ValueError, LookupError, TypeError):  # none, or another program's
            return set()
        found = [file for file in self.path.iterdir() if file.name in listed and file.is_file()]
        if digests:  # release 0.1.0 recorded none, so its list has to be believed
            found = [file for file in found if digests.get(file.name) == digest(file.read_bytes())]
        return {RESULTS, *(file.name for file in found)}
