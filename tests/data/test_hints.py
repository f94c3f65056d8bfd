"""Every option that a message spells out must work when it is copied, in Python and in a shell."""

import ast
import json
import re
import shlex

import numpy as np
import pytest

from perturb import read_table
from perturb.cli import main

HINT = re.compile(r"(\w+)=('[^']*'|[\d.]+) \((--\1 (?:'[^']*'|[^ )]+))\)")


def columns(**cells):
    cells = {"mass": lambda i: 1.5 + i * 7 % 11, **cells, "class": lambda i: "ab"[i % 2]}
    rows = [list(cells), *([cell(i) for cell in cells.values()] for i in range(40))]
    return "".join(",".join(f'"{cell}"' for cell in row) + "\n" for row in rows)


def size(i):
    return 0.1 + i % 7 / 50


def value(i):
    return 5 + i * 5 % 13 / 3


ERRORS = {"errors": "{}_err"}
PAIRED = {"mass_err": size, "age": value, "age_err": size}
VANTA = {"Fe Compound": lambda i: "", "Fe Compound Error": lambda i: ""}
VANTA |= {"Fe Concentration": value, "Fe Error1s": size}
CASES = [
    *(
        ("errors", columns(**{name: size}), options)
        for name in (
            "mass_uncert",
            "mass_2SE",
            "mass.Error",
            "massErr",
            "sigma_mass",
            "err[mass]",
            "mass_cv",
            "mass_sd (%)",
        )
        for options in ({}, {"errors": "{}_wrong"})
    ),
    ("errors", columns(error=size), {}),
    ("errors", columns(Sr87=value, seSr87=size), {}),
    ("invalid", columns(**PAIRED, r=lambda i: 2 * (i == 3)), ERRORS | {"correlations": "r"}),
    ("errors", columns(**VANTA), {}),
    ("errors", columns(**VANTA), {"errors": "{}_err"}),
    ("errors", columns(age=value, dage=lambda i: -size(i), mass_sd=size), {"errors": "{}_e"}),
    ("sigmas", "# Errors are 2 sigma.\n" + columns(mass_err=size), ERRORS),
    ("correlations", columns(**PAIRED, mass_age_corr=size), ERRORS),
    ("correlations", columns(**PAIRED, **{"cov(mass,age)": lambda i: 0.001}), ERRORS),
    ("correlations", columns(**PAIRED, rho=size), ERRORS),
    ("correlations", columns(**PAIRED, rho_mass_age=size), ERRORS | {"correlations": "{}{}r"}),
    ("limits", columns(l_mass=lambda i: "<" * (i == 3)), {}),
    ("limits", columns(masslim=lambda i: int(i == 3)), {}),
    ("limits", columns(sign=lambda i: ">" * (i == 3), age=value), {}),
    (
        "gaps",
        columns(a=lambda i: value(i) if i < 20 else "", b=lambda i: "" if i < 20 else size(i)),
        {},
    ),
    ("gaps", columns(a=lambda i: value(i) if i % 2 else ""), {}),
    ("gaps", columns(a=lambda i: value(i) if i % 4 else ""), {}),
    ("id", columns(mass=lambda i: 50_000 + i * 37 % 41, age=value), {}),
    ("sheet", columns() + "\n" + columns(age=value), {}),
]


def messages(path, options):
    try:
        data = read_table(path, **options)
    except ValueError as error:
        return None, str(error)
    return data, " ".join(data.notes + data.warnings)


@pytest.mark.parametrize(("name", "text", "options"), CASES, ids=[case[0] for case in CASES])
def test_a_hint_works_when_followed(tmp_path, capsys, name, text, options):
    path = tmp_path / "table.csv"
    path.write_text(text)
    (hint,) = HINT.finditer(messages(path, options)[1])
    assert hint[1] == name
    data, said = messages(path, options | {name: ast.literal_eval(hint[2])})
    assert data is not None and not HINT.search(said), said
    assert (data.noise is not None) == (name == "errors" or "errors" in options)

    given = [f"--{key}={text}" for key, text in options.items() if key != name]
    assert main(["inspect", str(path), "--json", *given, *shlex.split(hint[3])]) == 0
    assert json.loads(capsys.readouterr().out)["notes"] == data.notes


def test_every_candidate_for_the_label_works(read, refusal):
    text = columns(site=lambda i: "NS"[i < 9], Y=lambda i: 12 + i % 4, Zr=value).replace(
        "class", "k"
    )
    candidates = re.findall(r"'(\w+)' \(\d+ classes\)", refusal(text))
    assert candidates == ["site", "k", "Y"]
    assert [read(text, label=name).label_name for name in candidates] == candidates


@pytest.mark.slow
def test_a_study_keeps_covariances_and_names_its_fragile_rows(tmp_path, capsys):
    path, rng = tmp_path / "table.csv", np.random.default_rng(0)
    cells = {"mass": lambda i: i % 2 + rng.normal(), "mass_err": lambda i: 1, "age": value}
    path.write_text(columns(**cells, age_err=size, r=lambda i: 0.9, star=lambda i: f"HD {i}"))
    command = ["study", str(path), "--errors={}_err", "--kernel=linear", "--levels=0,1", "--json"]
    command += ["--draws=4", "--folds=2", "--jobs=1", "--out", str(tmp_path / "out")]
    found = []
    for option in ("--correlations=mass:age=r", "--drop=r"):
        assert main([*command, option]) == 0
        found.append(json.loads(capsys.readouterr().out)["models"][0]["rows"])
    assert found[0] != found[1]
    assert found[0]["id"] == [f"HD {row - 2}" for row in found[0]["row"]]
    assert "HD 17" in (tmp_path / "out" / "fragile_rows.csv").read_text()
