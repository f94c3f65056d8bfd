"""The one place that knows what older files of format 1 lack.

Those files held some facts only within sentences, which are read here and nowhere else. The
sentences are as those releases wrote them, and must not follow today's wording.
"""

import re
from copy import deepcopy
from typing import Any

Json = dict[str, Any]

_ADDED_ON_TOP = (
    "The noise is added on top of the values as recorded, which already hold their own errors."
)


def migrate(stored: Json) -> Json:
    """A copy of results.json with all that today's records need. A new file is left as it is."""
    results = deepcopy(stored)
    if results["kind"] == "paper":
        _paper(results)
        return results
    _table(results["data"])
    if "table" in results.get("edits", {}):
        _comparison(results["edits"])
    return results


def _table(data: Json) -> None:
    size = data["noise"].replace(_ADDED_ON_TOP, "").strip()
    size = re.sub(r", leaving '.*, '.*, '.* noise-free", ", and is 0 on the rest", size)
    data.setdefault("noise_size", size)
    is_assumed = any(text.startswith("No noise was stated") for text in data["warnings"])
    data.setdefault("is_noise_assumed", is_assumed)


def _comparison(edits: Json) -> None:
    edits.setdefault("beats_controls", "no simple control did as well" in edits["summary"])
    defaults = {"recorded": False, "noisy_entries": False, "margin": None}
    edits["protocol"] = defaults | edits["protocol"]
    for arm in edits["table"]:
        arm.setdefault("equivalent", None)


def _paper(results: Json) -> None:
    results.setdefault("retuned", [])
    results["plan"] = {"retuned": {"levels": [], "draws": 0}, "retuning": {}} | results["plan"]
    for case, edits in results["edits"].items():
        edits.setdefault("rows", 351 if case.startswith("Ionosphere") else 683)
        _comparison(edits)
