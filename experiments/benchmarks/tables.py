"""Rewrite the tables of docs/benchmarks.md from the saved results. Run it after any benchmark.

A line `<!-- table: NAME -->` in the page stands for results/NAME.json, with all its rows and
columns, and `environments` for the machines and versions that the results came from.
"""

import json
import re
from pathlib import Path

RESULTS = Path(__file__).parent / "results"
PAGE = Path(__file__).parents[2] / "docs" / "benchmarks.md"
TABLE = re.compile(r"^<!-- table: (\w+) -->\n(?:\n(?:\|.*\n)+)?", re.MULTILINE)


def number(value):
    """Two digits or more: the measurements are seldom good to three."""
    size = abs(value)
    if isinstance(value, int) or size >= 99.95 or size == 0:
        text = f"{value:,.0f}"
    else:
        text = f"{value:.1f}" if size >= 0.995 else f"{value:#.2g}"
    return re.sub("^-", "−", text)


def cell(value):
    if value is None:
        return ""
    if isinstance(value, bool):
        return "yes" if value else "no"
    return value if isinstance(value, str) else number(value)


def markdown(rows):
    headings = list(rows[0])
    is_text = [any(isinstance(row[key], str | bool) for row in rows) for key in headings]
    lines = [
        headings,
        ["---" if text else "--:" for text in is_text],
        *([cell(row[key]) for key in headings] for row in rows),
    ]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def environments(saved):
    found = [{"Machine": result["machine"], **result["versions"]} for result in saved]
    return list({str(environment): environment for environment in found}.values())


def refreshed(page, results=RESULTS):
    """The text `page`, with its tables as the saved results give them."""
    saved = {path.stem: json.loads(path.read_text()) for path in sorted(results.glob("*.json"))}
    rows = {name: result["rows"] for name, result in saved.items()}
    rows["environments"] = environments(saved.values())
    shown = set(TABLE.findall(page))
    if lost := shown - set(rows):
        raise SystemExit(f"{PAGE.name} has tables with no saved results: {', '.join(sorted(lost))}")
    if unused := set(saved) - shown:
        raise SystemExit(f"{PAGE.name} has no place for these results: {', '.join(sorted(unused))}")
    return TABLE.sub(
        lambda found: f"<!-- table: {found[1]} -->\n\n{markdown(rows[found[1]])}", page
    )


if __name__ == "__main__":
    PAGE.write_text(refreshed(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
