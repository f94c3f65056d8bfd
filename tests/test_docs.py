"""The manual's examples run, its links lead somewhere, and its reference is complete."""

import argparse
import inspect
import json
import re
import runpy
import shlex
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import perturb
from perturb.cli import main
from perturb.cli.options import make_parser

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
TUTORIALS = [page for page in PAGES if page.name.startswith("tutorial")]
PUBLIC = {name: getattr(perturb, name) for name in perturb.__all__} | {
    f"edits.{name}": getattr(perturb.edits, name) for name in perturb.edits.__all__
}
DECIMAL = r"\d+\.\d+"


def blocks(page, language):
    return re.findall(rf"^```(?:{language})\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def commands(block):
    lines = block.replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("perturb ")]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for block in blocks(page, "python") if page not in TUTORIALS else []:
        exec(block, namespace)
    plt.close("all")
    for block in blocks(page, "sh|bash"):
        for command in commands(block):
            make_parser().parse_args(command)


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def resolves(link, page):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    if not (anchor and target.exists()):
        return target.exists()
    headings = re.findall(r"^#+ (.*)", prose(target), re.MULTILINE)
    return anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]


@pytest.mark.parametrize(
    "page",
    [*PAGES, ROOT / "CHANGELOG.md", *sorted((ROOT / "derivations").glob("*.md"))],
    ids=lambda page: str(page.relative_to(ROOT)),
)
def test_links_and_anchors_resolve(page):
    links = re.findall(r"\]\((?!https?:)([^)\s]+)", re.sub(r"`[^`]*`", "", prose(page)))
    assert [link for link in links if not resolves(link, page)] == []


def assert_printed(shown, output):
    """Words and whole numbers must match, however the lines are broken.

    A number with decimals may be off by 2 in its last digit: solvers stop a little differently
    from one version of a library to the next.
    """
    shown, output = (" ".join(text.split()) for text in (shown, output))
    found = re.search(f"({DECIMAL})".join(map(re.escape, re.split(DECIMAL, shown))), output)
    assert found, f"the manual shows\n{shown}\nbut the output is\n{output}"
    for ours, printed in zip(re.findall(DECIMAL, shown), found.groups(), strict=True):
        last_digit = 10.0 ** -len(ours.partition(".")[2])
        assert float(printed) == pytest.approx(float(ours), abs=2.001 * last_digit), output


@pytest.mark.slow
@pytest.mark.parametrize("page", TUTORIALS, ids=lambda page: page.name)
def test_a_tutorial_runs_and_prints_what_it_shows(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    namespace, output = {}, ""
    text = page.read_text()
    for language, block in re.findall(r"^```(\w+)\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
        if language == "python":
            exec(block, namespace)
        elif language == "sh":
            assert all(main(command) == 0 for command in commands(block))
        else:
            assert_printed(block, output)
        output = capsys.readouterr().out


def test_the_contents_hold_every_page():
    contents = (ROOT / "README.md").read_text().partition("## Manual")[2]
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in contents] == []


def test_the_reference_holds_every_public_name():
    reference = (ROOT / "docs" / "reference.md").read_text()
    assert [name for name in PUBLIC if f"`{name}`" not in reference] == []


def test_the_manual_names_every_command():
    (commands,) = (a for a in make_parser()._actions if isinstance(a, argparse._SubParsersAction))
    section = (ROOT / "docs" / "studies.md").read_text().partition("## The commands")[2]
    listed = re.findall(r"^\| `perturb (\w+)`", section.partition("###")[0], re.MULTILINE)
    assert listed == list(commands.choices)


# Posterior's constructor is private, and its arguments are not its fields.
@pytest.mark.parametrize("name", [name for name in PUBLIC if name != "Posterior"])
def test_a_docstring_describes_each_parameter_and_field(name):
    thing = PUBLIC[name]
    entries = re.findall(r"^([\w, ]+?)(?: : .*)?\n {4}\S", inspect.getdoc(thing), re.MULTILINE)
    described = set(", ".join(entries).split(", "))
    needed = {key for key in inspect.signature(thing).parameters if not key.startswith("_")}
    assert needed - described == set()


@pytest.fixture(scope="module")
def refreshed():
    return runpy.run_path(str(ROOT / "experiments" / "benchmarks" / "tables.py"))["refreshed"]


def test_the_benchmark_tables_are_the_saved_results(refreshed):
    page = (ROOT / "docs" / "benchmarks.md").read_text(encoding="utf-8")
    assert page == refreshed(page), "run python experiments/benchmarks/tables.py"


def test_a_stale_table_is_rewritten_and_none_is_left_out(refreshed, tmp_path):
    rows = [{"Case": "`a`", "Seconds": 1234.5, "Miss": -0.0752, "Runs": 3, "Bound": None}]
    saved = {"machine": "any", "versions": {}, "rows": rows}
    (tmp_path / "speed.json").write_text(json.dumps(saved))
    assert refreshed("<!-- table: speed -->\n\n| stale |\n\nProse.\n", tmp_path) == (
        "<!-- table: speed -->\n\n"
        "| Case | Seconds | Miss | Runs | Bound |\n"
        "| --- | --: | --: | --: | --: |\n"
        "| `a` | 1,234 | −0.075 | 3 |  |\n"
        "\nProse.\n"
    )
    with pytest.raises(SystemExit, match="no saved results: gone"):
        refreshed("<!-- table: gone -->\n", tmp_path)
    with pytest.raises(SystemExit, match="no place for these results: speed"):
        refreshed("Prose.\n", tmp_path)
