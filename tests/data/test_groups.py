import numpy as np
import pandas as pd
import pytest

from perturb import load_dataset, read_table


def objects(n=30, d=3):
    X = np.random.default_rng(0).normal(size=(n, d)).round(3)
    return pd.DataFrame(X).add_prefix("x").assign(label=["a", "b"] * (n // 2))


def test_an_id_that_repeats_groups_the_rows():
    frame = objects().assign(patient_id=[None, None, *(f"P{i // 3}" for i in range(2, 30))])
    data = read_table(frame)
    assert data.groups[:7].tolist() == ["row 1", "row 2", "P0", "P1", "P1", "P1", "P2"]
    assert "Rows are grouped, since the id 'patient_id' repeats" in " ".join(data.notes)
    assert read_table(frame, groups="none").groups is None


def test_exact_repeats_group_the_rows_and_join_ids():
    frame = pd.concat([objects()] * 2, ignore_index=True)
    data = read_table(frame)
    assert (data.group_name, len(set(data.groups))) == ("identical rows", 30)
    assert (data.groups[:30] == data.groups[30:]).all()
    data = read_table(frame.assign(id=np.arange(60) // 2))
    assert (data.group_name, len(set(data.groups))) == ("id", 15)


@pytest.mark.parametrize("d", [1, 2, 3])
def test_rows_that_repeat_by_chance_are_not_grouped(d):
    X = np.random.default_rng(d).normal(size=(2000, d)).round(1)
    frame = pd.DataFrame(X).assign(label=["a", "b"] * 1000)
    assert frame.duplicated().any() and read_table(frame).groups is None


def test_the_index_of_joined_frames_is_no_group():
    frame = objects(60)
    assert read_table(frame.set_axis(np.arange(60) % 30)).groups is None


def test_scores_that_repeat_are_not_grouped():
    assert read_table(load_dataset("wisconsin").to_frame()).groups is None


def test_a_class_of_one_object_is_the_only_one_left_ungrouped():
    data = read_table(objects().assign(id=np.arange(30) // 5, label=["a"] * 5 + ["b"] * 25))
    assert (len(set(data.groups[:5])), len(set(data.groups[5:]))) == (5, 5)
    assert "each of one object" in " ".join(data.warnings)


def test_an_id_that_names_the_classes_is_no_group():
    data = read_table(objects().assign(id=np.arange(30) // 5, label=np.arange(30) // 5 % 5))
    assert data.groups is None and "(--groups id)" in " ".join(data.warnings)
