"""Programs that follow a release's user docs keep working."""

import json
from pathlib import Path

import pytest

from perturb import load_dataset
from perturb.cli.models import default_options

SAMPLES = sorted((Path(__file__).parent / "samples").glob("*-interface.json"))


@pytest.fixture(scope="module")
def today(record):
    return record.interface()


@pytest.fixture(params=SAMPLES, ids=lambda path: path.name)
def released(request):
    return json.loads(request.param.read_text())


def assert_calls_still_work(name, then, now):
    then = {parameter: form for parameter, form in then.items() if not parameter.startswith("_")}
    for parameter, form in then.items():
        assert now.get(parameter) == form, f"{name} has lost or changed {parameter}"
    by_position = [parameter for parameter in then if then[parameter]["kind"] != "KEYWORD_ONLY"]
    assert list(now)[: len(by_position)] == by_position, (
        f"{name} takes its arguments in a new order"
    )
    for parameter in now.keys() - then.keys():
        assert now[parameter]["default"] is not None, f"{name} now requires {parameter}"


def assert_members_remain(name, then, now):
    for member, parameters in then.items():
        assert member in now, f"{name} has lost {member}"
        assert (parameters is None) == (now[member] is None), f"{name}.{member} changed its kind"
        if parameters is not None:
            assert_calls_still_work(f"{name}.{member}", parameters, now[member])


def test_names_keep_their_arguments_and_members(released, today):
    for name, then in released["names"].items():
        if then["parameters"] is not None:
            assert_calls_still_work(name, then["parameters"], today["names"][name]["parameters"])
        assert_members_remain(name, then["members"], today["names"][name]["members"])


def test_results_keep_their_fields_and_columns(released, today):
    for name, then in released["results"].items():
        assert_members_remain(name, then["members"], today["results"][name]["members"])
        assert set(then["columns"]) <= set(today["results"][name]["columns"]), name


def test_commands_keep_their_options(released, today):
    by_table = default_options(load_dataset("sonar"), {})  # the parser leaves these unset

    def in_force(flag, option):
        default = option["default"]
        return option["nargs"], by_table.get(flag[2:]) if default is None else default

    for command, options in released["commands"].items():
        for flag, then in options.items():
            now = today["commands"][command][flag]
            assert in_force(flag, now) == in_force(flag, then), flag
            assert set(then["choices"] or ()) <= set(now["choices"] or then["choices"] or ()), flag
