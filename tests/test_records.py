"""Records come back from strict JSON as they went in."""

import json
import math
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytest

from perturb._records import Columns, Unbounded, decode, encode
from perturb.error.metrics import RMSE, Metric
from perturb.studies.records import Skipped, Target


@dataclass(frozen=True, kw_only=True)
class Example:
    class_: str = "a"
    value: float = 1.5
    limit: Unbounded = math.inf
    known: float | None
    target: Target | None = None
    parts: dict[str, Target | Skipped]
    levels: tuple[float, ...] = (0.0, 1.0)
    metric: Metric = RMSE.plain


@dataclass(frozen=True)
class Tables:
    by_row: pd.DataFrame
    by_column: Columns


EXAMPLE = Example(
    known=None,
    parts={"ran": Target(np.float32(2), 0.1), "not": Skipped("As asked.")},
)


def stored(record):
    return json.loads(json.dumps(encode(record), allow_nan=False))


def test_a_record_comes_back_equal():
    assert decode(Example, stored(EXAMPLE)) == EXAMPLE
    assert math.isnan(decode(Example, stored(replace(EXAMPLE, value=math.nan))).value)


def test_only_an_optional_field_is_left_out_while_it_is_none():
    plain = stored(EXAMPLE)
    assert "target" not in plain
    assert (plain["known"], plain["limit"], plain["class"]) == (None, None, "a")
    assert stored(replace(EXAMPLE, target=Target(1, 2)))["target"] == {"mean": 1, "spread": 2}


def test_tables_keep_their_layout_and_missing_values():
    frame = pd.DataFrame({"name": ["x", "y"], "error": [0.1, np.nan], "rows": [3, 4]})
    plain = stored(Tables(frame, frame))
    assert plain["by_row"][1] == {"name": "y", "error": None, "rows": 4}
    assert plain["by_column"]["error"] == [0.1, None]
    for table in vars(decode(Tables, plain)).values():
        pd.testing.assert_frame_equal(table, frame)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        ({"value": "1.5"}, "results.value cannot be '1.5'"),
        ({"class": 3}, "results.class cannot be 3"),
        ({"parts": {"ran": {"mean": 1}}}, "results.parts.ran lacks spread"),
        ({"levels": None}, "results.levels cannot be None"),
    ],
)
def test_a_wrong_value_is_refused_with_its_place(damage, message):
    with pytest.raises(ValueError, match=message):
        decode(Example, stored(EXAMPLE) | damage)


def test_what_json_cannot_hold_is_refused():
    with pytest.raises(TypeError, match="cannot hold a set"):
        encode({"x": {1}})
