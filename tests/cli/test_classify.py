import json
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from perturb import load_results
from perturb.cli import main
from perturb.data.read import read_training_and_new

QUICK = ["--folds", "2", "--jobs", "1"]


def objects(n, seed):
    """Stars and galaxies, told apart by colour and a little by size. The flux says nothing."""
    rng = np.random.default_rng(seed)
    is_star = np.arange(n) % 2 == 0
    table = pd.DataFrame({"name": [f"J{seed}-{k:03}" for k in range(n)]})
    truth = {"colour": 3.0 * is_star, "size": 100 + 0.5 * is_star, "flux": np.full(n, 9.0)}
    for name, centre in truth.items():
        table[f"{name}_err"] = rng.uniform(0.1, 0.4, n).round(3)
        table[name] = rng.normal(centre, np.hypot(0.5, table[f"{name}_err"])).round(3)
    return table.assign(band=rng.choice(["g", "r"], n), label=np.where(is_star, "star", "galaxy"))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("classify")
    train, new = objects(56, 0), objects(30, 1)
    train.loc[0, "flux"], train.loc[1, "label"] = np.nan, None
    new.loc[0, ["colour", "colour_err"]] = 1.5, 4.0
    new.loc[1, ["colour", "size", "flux", "band"]] = np.nan
    new.loc[2, "name"], new.loc[3, "band"] = "=cmd<b>", "z"
    train.to_csv(folder / "train.csv", index=False)
    new.drop(columns="label").iloc[:, ::-1].to_csv(folder / "new.csv", index=False, sep=";")
    files = [str(folder / "train.csv"), str(folder / "new.csv")]
    options = ["--errors", "{}_err", "--decimal", ".", "--out", str(folder / "out")]
    assert main(["classify", *files, *options, *QUICK]) == 0
    return folder


def test_every_object_gets_an_answer_under_its_own_name(folder):
    table, truth = pd.read_csv(folder / "out" / "classes.csv"), objects(30, 1)
    assert list(table.id[3:]) == list(truth.name[3:])
    assert list(table.row) == list(range(2, 32))
    assert (table["class"] == truth.label)[2:].mean() > 0.9
    np.testing.assert_allclose(table["p(star)"] + table["p(galaxy)"], 1)
    assert list(table["class"] == "star") == list(table["p(star)"] > 0.5)
    assert list(table.missing_values[:5]) == [0, 4, 0, 1, 0]
    # The two objects whose colour is unknown are the ones to measure again, and in colour.
    assert set(pd.read_csv(folder / "out" / "measure_again.csv").id) == set(table.id[:2])
    assert list(table["repeat"][:2]) == ["colour", "colour"]


def test_the_page_is_honest_and_safe(folder):
    results = load_results(folder / "out")
    validation = results.data["validation"]
    assert validation["error"] < 0.1 and validation["guess_error"] == pytest.approx(27 / 55)
    assert any("'band'" in text and "'z'" in text for text in results.findings)
    page = (folder / "out" / "report.html").read_text()
    assert "=cmd&lt;b&gt;" in page and "1 row with a missing label" in page
    assert "added" not in page
    assert '"\'=cmd<b>"' in (folder / "out" / "classes.csv").read_text()


def triplicates(path, *, relative=0.1):
    """Patients with random labels, each measured three times."""
    rng, patients = np.random.default_rng(0), np.repeat(np.arange(40), 3)
    truth = np.column_stack([rng.lognormal(3, 1, 40), rng.normal(50, 10, (40, 3))])[patients]
    bars = np.where([True, False, False, False], relative * truth, 0.5)
    table = pd.DataFrame(rng.normal(truth, bars), columns=list("abcd"))
    table.assign(patient=[f"P{k}" for k in patients], label=patients % 2).to_csv(path, index=False)
    return str(path)


@pytest.mark.slow
@pytest.mark.parametrize("options", [[], ["--groups", "patient"], ["--replicates", "patient"]])
def test_replicates_stay_together_and_show_the_noise(tmp_path, options):
    file = triplicates(tmp_path / "patients.csv")
    assert main(["classify", file, file, "--out", str(tmp_path / "out"), *options, *QUICK]) == 0
    results = load_results(tmp_path / "out").data
    validation = results["validation"]
    assert validation["error"] > 0.5 - 3 * np.sqrt(0.25 / 40)
    assert validation["design_effect"] > 2 and results["data"]["groups"]["count"] == 40
    assert "% on 'a'" in results["data"]["noise"] and "% on 'b'" not in results["data"]["noise"]
    assert results["data"]["features"]["train_error"][1] == pytest.approx(0.5, rel=0.25)


@pytest.mark.slow
def test_a_study_takes_replicates_as_recorded_noise(tmp_path):
    options = ["--groups", "patient", "--kernel", "linear", "--skip", "curve,budget,edits,check"]
    file, out = triplicates(tmp_path / "patients.csv"), str(tmp_path / "out")
    assert main(["study", file, *options, "--draws", "2", "--out", out, *QUICK]) == 0
    results = load_results(out).data
    assert not results["data"]["is_noise_assumed"] and "gain" in results["upgrade"]
    assert results["data"]["features"]["noise"][1] == pytest.approx(0.5, rel=0.25)


@pytest.mark.slow
@pytest.mark.parametrize("errors", [["x_err", "M_err"], ["M_err"]])
def test_a_study_upgrades_the_targets_instrument_too(tmp_path, errors):
    rng = np.random.default_rng(0)
    x, bars = rng.normal(size=120), {"x_err": 0.02, "M_err": 0.2}
    table = pd.DataFrame({"x": rng.normal(x, 0.02), "M": rng.normal(x, 0.2)})
    table.assign(**{name: bars[name] for name in errors}).to_csv(tmp_path / "t.csv", index=False)
    options = ["--target", "M", "--errors", "{}_err", "--kernel", "linear", "--draws", "2"]
    options += ["--skip", "curve,budget,edits,check", "--out", str(tmp_path / "out")]
    assert main(["study", str(tmp_path / "t.csv"), *options, *QUICK]) == 0
    upgrade = load_results(tmp_path / "out").data["upgrade"]
    assert upgrade["best_feature"] == "M"
    assert upgrade["curve"][0]["error"] < upgrade["error"] / 2


def test_strangers_are_counted_and_their_class_is_not_certain(tmp_path):
    train, new = objects(60, 0), objects(20, 1)
    new.loc[:4, "flux"] = 30.0
    files = [str(tmp_path / name) for name in ("train.csv", "new.csv")]
    train.to_csv(files[0], index=False)
    new.to_csv(files[1], index=False)
    assert (
        main(["classify", *files, "--errors", "{}_err", "--out", str(tmp_path / "out"), *QUICK])
        == 0
    )
    table = pd.read_csv(tmp_path / "out" / "classes.csv")
    assert list(table.novelty_p_value < 0.01) == [True] * 5 + [False] * 15
    assert table.probability[:5].max() < 0.75 < table.probability[5:].median()
    assert len(pd.read_csv(tmp_path / "out" / "unfamiliar.csv")) == 5
    assert "Check the 5 unfamiliar objects" in (tmp_path / "out" / "report.html").read_text()


def test_the_saved_command_gives_the_same_answers(folder, tmp_path, capsys):
    saved = load_results(folder / "out").data
    words = shlex.split(saved["command"])[1:-1]
    assert main([*words, str(tmp_path), "--jobs", "1", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["objects"] == saved["objects"]


@pytest.mark.slow
@pytest.mark.parametrize("noise", [[], ["--noise", "colour=0.3", "--class-weight", "balanced"]])
def test_one_object_and_no_error_columns(tmp_path, monkeypatch, capsys, noise):
    monkeypatch.chdir(tmp_path)
    objects(24, 0)[["colour", "flux", "label"]].to_csv("train.csv", index=False)
    Path("new.csv").write_text("flux,colour\n9,3.1\n")
    assert main(["classify", "train.csv", "new.csv", "--out", "out", *noise, *QUICK]) == 0
    assert "1 object. By class: star 1" in capsys.readouterr().out
    assert load_results("out").data["objects"]["repeat"] == ["colour" if noise else ""]


def test_labels_that_mean_nothing_are_not_learnt(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    objects(56, 0)[["flux", "label"]].to_csv("train.csv", index=False)
    assert main(["classify", "train.csv", "train.csv", "--out", "out", *QUICK]) == 0
    assert "not clearly better" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("name", "change", "options", "message"),
    [
        ("new.csv", lambda t: t.drop(columns="size_err"), [], "new.csv: it lacks columns"),
        ("new.csv", lambda t: t.assign(size_err=-1), [], "new.csv: column 'size_err' holds"),
        ("new.csv", lambda t: t, ["--id", "nam"], "did you mean 'name'"),
        ("new.csv", lambda t: t, ["--folds", "15"], "15 folds need two classes"),
        ("classes.csv", lambda t: t, [], "would overwrite classes.csv"),
    ],
)
def test_bad_input_is_refused(tmp_path, monkeypatch, capsys, name, change, options, message):
    monkeypatch.chdir(tmp_path)
    objects(20, 0).to_csv("train.csv", index=False)
    change(objects(4, 1)).to_csv(name, index=False)
    before = Path(name).read_bytes()
    command = ["classify", "train.csv", name, "--errors", "{}_err", "--out", "."]
    assert main([*command, *QUICK, *options]) == 2
    assert message in capsys.readouterr().err
    assert Path(name).read_bytes() == before


def read(tmp_path, train, new, **options):
    names = "id label features drop categorical log errors decimal missing encoding separator"
    paths = tmp_path / "train.csv", tmp_path / "new.csv"
    for path, text in zip(paths, (train, new), strict=True):
        path.write_text(text)
    defaults = dict.fromkeys([*names.split(), "header", "sheet"])
    return read_training_and_new(*paths, **defaults | options)


TRAIN = "mass,mass_err,label\n1.5,0.3,a\n2.5,0.5,b\n3.5,0.7,a\n4.5,0.9,b\n"


def test_ids_keep_their_spelling_and_the_one_without_repeats_wins(tmp_path):
    new = "star_id,object_id,mass,mass_err\n7,007,2,1\n7,12345678901234567891,3,1\n"
    assert read(tmp_path, TRAIN, new).ids == ["007", "12345678901234567891"]
    assert read(tmp_path, TRAIN, new, id="star_id").ids == ["7", "7"]


def test_a_value_with_no_bar_or_no_logarithm_is_a_gap(tmp_path):
    new = "mass,mass_err\n2,0.5\n2,\n-1,0.5\n-999,0.5\n"
    data = read(tmp_path, TRAIN, new, errors="{}_err", log=["mass"], missing=["-999"]).data
    np.testing.assert_allclose(data.X[4:, 0], [np.log(2), np.nan, np.nan, np.nan])
    assert data.noise.std[4, 0] == 0.25
    assert any("no error bar" in note for note in data.notes)
    assert any("no logarithm" in warning for warning in data.warnings)


def test_a_line_that_may_be_an_object_is_not_skipped_in_silence(tmp_path):
    tables = read(tmp_path, TRAIN, "id,mass,mass_err\nA,,\nB,2,1\nC,3,1\nD,,\n")
    assert tables.ids == ["A", "B", "C"]
    assert any("5. Any object there" in warning for warning in tables.data.warnings)


def test_columns_with_no_names_must_line_up(tmp_path):
    train = "a,1.5,2.5\nb,2.5,1.5\na,1.4,2.4\nb,2.4,1.4\n"
    with pytest.raises(ValueError, match="give both files a header"):
        read(tmp_path, train, "1.5,2.5,3.5,4.5\n2.5,1.5,3.5,4.5\n", label="1")


def test_limits_decide_classes_and_correlations_are_read(tmp_path, capsys):
    for name, seed in (("train", 2), ("new", 3)):
        table = objects(40, seed).drop(columns=["band", "flux", "flux_err"]).assign(rho=0.5)
        # As gaps, the colours of the new objects would say nothing.
        limited = table.index >= (30 if name == "train" else 0)
        signs = np.where(table.label == "star", ">2", "<1")
        table.assign(colour=np.where(limited, signs, table.colour)).to_csv(
            tmp_path / name, index=False
        )
    files = [str(tmp_path / "train"), str(tmp_path / "new"), "--out", str(tmp_path / "out")]
    options = ["--errors={}_err", "--correlations=colour:size=rho", "--json"]
    assert main(["classify", *files, *options, *QUICK]) == 0
    found = json.loads(capsys.readouterr().out)
    assert found["objects"]["class"] == table.label.tolist()
    assert "Correlated errors" in " ".join(found["data"]["notes"])
