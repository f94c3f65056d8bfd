"""The one place that knows what older files of format 1 lack.

Those files held some facts only within sentences, which are read here and nowhere else. The
sentences are as those releases wrote them, and must not follow today's wording.
"""

import re
from copy import deepcopy
from typing import Any

from perturb.error.metrics import ERROR_RATE, RMSE, Metric, Unit

Json = dict[str, Any]

_ADDED_ON_TOP = (
    "The noise is added on top of the values as recorded, which already hold their own errors."
)
_ALREADY_HELD = "The values already hold it."


def migrate(stored: Json) -> Json:
    """A copy of results.json with all that today's records need. A new file is left as it is."""
    results = deepcopy(stored)
    if results["kind"] == "paper":
        for case, edits in results["edits"].items():
            edits.setdefault("rows", 351 if case.startswith("Ionosphere") else 683)
            _comparison(edits)
    elif results["kind"] != "pooled":
        _table(results["data"])
        if "table" in results.get("edits", {}):
            _comparison(results["edits"])
    if results["kind"] == "study":
        _study(results)
    return results


def _table(data: Json) -> None:
    data.setdefault("noise_size", data["noise"].replace(_ADDED_ON_TOP, "").strip())
    is_assumed = any(text.startswith("No noise was stated") for text in data["warnings"])
    data.setdefault("is_noise_assumed", is_assumed)


def _comparison(edits: Json) -> None:
    edits.setdefault("beats_controls", "no simple control did as well" in edits["summary"])
    defaults = {"recorded": False, "noisy_entries": False, "margin": None}
    edits["protocol"] = defaults | edits["protocol"]
    for arm in edits["table"]:
        arm.setdefault("equivalent", None)


def _study(results: Json) -> None:
    if "tolerance" not in results:
        _metric(results)
    parts = results | {"check": results["models"][0]["check"]}
    reasons = {name: part.get("skipped", "") for name, part in parts.items() if type(part) is dict}
    results.setdefault("skip", [name for name in reasons if reasons[name].endswith("as asked.")])
    for model in results["models"]:
        model.setdefault("title", f"{model['name']} SVM")
        model.setdefault("why_not_predicted", None)
        method = None if model["why_not_predicted"] else "cavity"
        absent = {"method": method, "why_not_predicted": None, "predicted_score": None}
        model["curve"] = [line | absent | line for line in model["curve"]]
        if "score_unit" in results:
            unknown = dict.fromkeys(["clean", "noisy", "cost"]) | {"is_discrete": False}
            model.setdefault("score_errors", unknown)
    if "costs" in (budget := results["budget"]):
        figures = "draws why_not_predicted error clean_error score clean_score costliest classes"
        figures += " level_score level_uncertainty level_flip_rate"
        absent = dict.fromkeys(figures.split()) | {"method": "cavity", "metric": "error"}
        costs = [{"uncertainty": None, "solved": True} | line for line in budget["costs"]]
        results["budget"] = absent | budget | {"costs": costs}
    if "gain" in results.get("upgrade", {}):
        # run_study named the recorded noise last, and the command first.
        _, held, size = results["data"]["noise"].partition("The noise that the values already hold")
        first = re.split(r"(?<=\.) (?=[A-Z])", results["data"]["noise_size"])[0]
        results["upgrade"].setdefault("noise_size", held + size or f"{first} {_ALREADY_HELD}")


def _metric(results: Json) -> None:
    """The first release studied only an SVM's error, and the second saved only a score's name."""
    name = results.setdefault("metric", "error")
    line = next(line for line in results["models"][0]["curve"] if line["level"] == 1)
    metric: Metric = RMSE if "target" in results["data"] else ERROR_RATE
    if name != metric.label:
        unit = Unit.LOSS if name.startswith("negated") else Unit.FRACTION
        if name == "score" or "likelihood" in name:
            unit = Unit.UNKNOWN
        metric = Metric(name="score", label=name, sign=-1, unit=unit)
        results["score_unit"] = unit.value
    clean = line["clean_score" if metric.is_score else "clean_error"]
    stated = results["budget"].get("tolerance") or results["settings"].get("tolerance")
    results["tolerance"] = stated or metric.default_budget(clean)
