"""Older files of format 1 gain what they lack, and lose nothing."""

import json
from pathlib import Path

import pytest

from perturb.report.migration import migrate

SAMPLES = Path(__file__).parents[1] / "release" / "samples"
FILES = [file.name for file in sorted(SAMPLES.glob("*.json")) if "interface" not in file.name]


def stored(name):
    return json.loads((SAMPLES / name).read_text(encoding="utf-8"))


def holds(new, old):
    """Whether `new` has every value of `old`, in the same place."""
    if isinstance(old, dict):
        return all(key in new and holds(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old


@pytest.mark.parametrize("name", FILES)
def test_it_only_adds_and_only_once(name):
    migrated = migrate(old := stored(name))
    assert old == stored(name)
    assert holds(migrated, old)
    assert migrate(migrated) == migrated


def test_facts_are_recovered_from_the_old_sentences():
    check = migrate(stored("format-1-check.json"))["data"]
    assert check["is_noise_assumed"]
    assert check["noise"].startswith(check["noise_size"])
    assert "on top" not in check["noise_size"]
    edits = stored("format-1-edits.json")
    assert not migrate(edits)["data"]["is_noise_assumed"]
    assert not migrate(edits)["edits"]["beats_controls"]
    edits["edits"]["summary"] = "A (1%) beat B, and no simple control did as well: the best was C."
    assert migrate(edits)["edits"]["beats_controls"]


def test_a_stored_fact_outranks_a_sentence():
    check = stored("format-1-check.json")
    check["data"] |= {"is_noise_assumed": False, "noise_size": "Small."}
    assert holds(migrate(check), check)
