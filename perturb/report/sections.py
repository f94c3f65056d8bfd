"""What several pages share: the data, the noise and the names of files."""

import textwrap
from typing import Any

import pandas as pd

from perturb.report.page import Section, Table, folded

NOISY_ROWS = {"train": "training rows", "test": "test rows", "both": "training and test rows"}

_LONGEST_NOISE = 230


def noise_in_brief(noise: str) -> str:
    """The size of the noise, short enough for the first screen. The data's section has it all."""
    return textwrap.shorten(noise, _LONGEST_NOISE, placeholder=" … (see “The data”).")


def data_section(data: dict[str, Any]) -> Section:
    """What was read, what was dropped, and the noise on each feature."""
    features = pd.DataFrame(data["features"])
    columns = {
        "feature": ("Feature", "{}"),
        "spread": ("Spread", "{:.4g}"),
        "noise": ("Noise", "{:.4g}"),
        "noise_to_spread": ("Noise / spread", "{:.2g}"),
    }
    caption = (
        "Each feature's spread and noise. Both are standard deviations in the table's units, and "
        "the noise is the root mean square over rows."
    )
    outcome = f"labelled by {data['label']} ({data['classes']})"
    if target := data.get("target"):
        outcome = (
            f"with the target {data['label']!r} (mean {target['mean']:.4g}, standard deviation "
            f"{target['spread']:.4g})"
        )
    shape = f"There are {data['rows']:,} rows of {len(features):,} features, {outcome}."
    if groups := data.get("groups"):
        shape += f" The rows that were used fall into {groups['count']:,} groups."
    table = Table("features", caption, features, columns)
    notes = [note for note in data["notes"] if note not in data["noise"]]
    return folded("The data", shape, *notes, data["noise"], table)


def data_warnings(data: dict[str, Any]) -> list[str]:
    """The reader's and the noise's warnings, and one if the rows were sampled."""
    sampled = (
        f"These results are for a random subsample of {data['rows_used']:,} of the "
        f"{data['rows']:,} rows{', in whole groups' * ('groups' in data)}. "
        "Raise --max-rows to use more."
    )
    return [sampled] * (data["rows_used"] < data["rows"]) + list(data["warnings"])
