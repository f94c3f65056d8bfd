"""Rewrite the tables of docs/benchmarks.md from the saved results. Run it after any benchmark.

A line `<!-- table: NAME -->` in the page stands for results/NAME.json, with all its rows and
columns. A results file that the page lacks is added at its end. `VIEWS` only tidies.
"""

import json
import re
from dataclasses import dataclass, field
from pathlib import Path

RESULTS = Path(__file__).parent / "results"
PAGE = Path(__file__).parents[2] / "docs" / "benchmarks.md"
TABLE = re.compile(r"^<!-- table: (\w+) -->\n(?:\n(?:\|.*\n)+)?", re.MULTILINE)
PLOTTED = {"prediction_calibration"}  # shown as a figure instead


@dataclass(frozen=True)
class View:
    hidden: str = ""  # keys, with spaces between
    shares: str = ""  # keys whose fractions are shown in per cent
    headings: dict = field(default_factory=dict)  # where `HEADINGS` and the key will not do


UNITS = {"_s": ", s", "_ms": ", ms", "_mb": ", MB", "_gb": ", GB"}
HEADINGS = {
    "clean_miss": "Clean error's miss",
    "denoiser": "`Denoiser`",
    "mean_gram_miss": '`"mean-gram"` miss',
    "peak_gb": "Peak memory, GB",
    "posterior_svc": "`PosteriorSVC`",
    "refits_stderr": "Refits' standard error",
    "side": "Noisy rows",
    "speed_up": "Times as fast",
    "speedup": "Times as fast",
    "spread_within_third": "Spread within a third",
    "times_rbf_kernel": "Times one `rbf_kernel`",
    "upper_95": "95% upper bound",
    "with_a_naive_winner": "By a plain t-test",
    "with_a_winner": "With a winning edit",
    "worst": "Worst miss",
    "worst_reliable": "Worst of the reliable",
}
MISSES = View(shares="reliable spread_within_third")
FALSE_WINS = View(shares="upper_95")
CHANCES = View(
    shares="flips_stated flips_found",
    headings={f"{key}_floor": "Its floor" for key in ("probability", "worst_quarter", "flip")},
)
VIEWS = {
    "check_false_alarms": View(
        shares="conclusive means_untestable variances_untestable",
        headings={"nearest_to_threshold": "Largest `max_z` / `threshold`"},
    ),
    "check_power": View(shares="error", headings={"least_max_z": "Least `max_z`"}),
    "drift": View(
        headings={"seconds_4000_rows": "4,000 rows, s", "seconds_40000_rows": "40,000 rows, s"}
    ),
    "edit_calibration": FALSE_WINS,
    "edit_calibration_recorded": FALSE_WINS,
    "edit_power": View(shares="error", headings={"p_adjusted": "Adjusted p"}),
    "entry_noise": View(headings={"Clean, tuned": "No repair"}),
    "error_bars_bayes": View(headings={"marked_as_novel": "Marked as novel, %"}),
    "error_bars_percent": View(shares="coverage", headings={"bias": "Bias, %"}),
    "error_bars_equal": View(
        hidden="denoiser_cost denoiser_stderr",
        headings={"posterior_svc_cost": "Its rise", "posterior_svc_stderr": "Standard error"},
    ),
    "error_bars_equal_chances": CHANCES,
    "error_bars_growth": View(
        hidden="recorded_rms denoised_rms", headings={"components": "Gaussians"}
    ),
    "error_bars_uneven": View(
        shares="denoiser_won posterior_svc_won",
        headings={
            "denoiser_won": "`Denoiser` wins back",
            "posterior_svc_won": "`PosteriorSVC` wins back",
        },
    ),
    "error_bars_uneven_chances": CHANCES,
    "gpy": View(hidden="target largest_relative_difference"),
    "model_accuracy": MISSES,
    "moments_by_value": View(headings={"within_1_percent": "Within 1%"}),
    "moments_families": View(hidden="rows"),
    "prediction_accuracy": MISSES,
    "prediction_accuracy_at_2_sd": MISSES,
    "prediction_accuracy_by_kernel": MISSES,
    "prediction_budget": View(hidden="seed"),
    "prediction_budget_pools": View(hidden="seed", shares="share_within_twice"),
    "prediction_memory": View(shares="clean_error error"),
    "prediction_stress": View(
        headings={
            "cavity_worst": '`"cavity"`: worst miss',
            "cavity_worst_reliable": "Of the reliable",
            "predicted_time": "Longest time, if predicted",
            "refitted_time": "Median time, if refitted",
        }
    ),
    "prediction_unseen": MISSES,
    "prediction_unseen_at_1_sd": MISSES,
    "speed_both_sides": View(headings={"z": "Gap, in standard errors"}),
    "speed_budget": View(headings={"predictions": "The budget, in predictions"}),
    "speed_commands": View(hidden="release_s speed_up", headings={"times_study": "Times `study`"}),
    "speed_prediction_forms": View(headings={"ratio": "Times as fast"}),
    "speed_compare_edits": View(hidden="target"),
    "speed_edit_sharing": View(headings={"plain": "Grid searches, s", "shared": "Ours, s"}),
    "speed_measure": View(
        shares="plain_error our_error",
        headings={"std": "Noise", "z": "Gap, in standard errors"},
    ),
    "speed_models": View(headings={"ratio": "Times as fast"}),
    "speed_noise_aware": View(
        hidden="copies_seconds aware_seconds",
        shares="clean_error copies_error aware_error",
        headings={"aware_error": "`NoiseAwareSVC` error", "gap_points": "Gap, points"},
    ),
    "speed_own_kernels": View(headings={"expr": "Expression", "over_sampling": "Times sampling"}),
    "speed_prediction": View(headings={"ratio": "Times as fast"}),
    "speed_upgrade": View(headings={"ratio": "Times the loop"}),
    "upgrade_accuracy": View(
        hidden="one_table_miss",
        shares="coverage own_coverage reliable",
        headings={"cases": "Model and data", "count": "Cases"},
    ),
    "upgrade_instruments": View(hidden="width", headings={"truth": "True gain"}),
}


def heading(key):
    for ending, unit in UNITS.items():
        if key.endswith(ending):
            return heading(key.removesuffix(ending)) + unit
    return key[0].upper() + key[1:].replace("_", " ")


def number(value):
    """Two digits or more: the measurements are seldom good to three."""
    size = abs(value)
    if isinstance(value, int) or size >= 99.95 or size == 0:
        text = f"{value:,.0f}"
    else:
        text = f"{value:.1f}" if size >= 0.995 else f"{value:#.2g}"
    return re.sub("^-", "−", text)


def cell(value, is_share):
    if value is None:
        return ""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int | float):
        return number(100 * value) + "%" if is_share else number(value)
    return re.sub(r"[*<\[]", r"\\\g<0>", str(value).replace("|", ", "))


def markdown(rows, view):
    keys = [key for key in rows[0] if key not in view.hidden.split()]
    is_text = [any(isinstance(row[key], str | bool) for row in rows) for key in keys]
    lines = [
        [(HEADINGS | view.headings).get(key) or heading(key) for key in keys],
        ["---" if text else "--:" for text in is_text],
        *([cell(row[key], key in view.shares.split()) for key in keys] for row in rows),
    ]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def environments(saved):
    """Each machine and set of versions that some result came from."""
    found = [{"machine": result["machine"], **result["versions"]} for result in saved]
    distinct = {str(environment): environment for environment in found}.values()
    return [environment | {"results": found.count(environment)} for environment in distinct]


def refreshed(page, results=RESULTS):
    """The text `page`, with its tables as the saved results give them."""
    saved = {path.stem: json.loads(path.read_text()) for path in sorted(results.glob("*.json"))}
    rows = {name: result["rows"] for name, result in saved.items() if name not in PLOTTED}
    shown = TABLE.findall(page)
    for name in rows:
        if name not in shown:
            page += f"\n### {heading(name)}\n\n<!-- table: {name} -->\n"
    rows["environments"] = environments(saved.values())
    if lost := set(shown) - set(rows):
        raise SystemExit(f"{PAGE.name} has tables with no saved results: {', '.join(sorted(lost))}")

    def table(found):
        name = found[1]
        return f"<!-- table: {name} -->\n\n{markdown(rows[name], VIEWS.get(name, View()))}"

    return TABLE.sub(table, page)


if __name__ == "__main__":
    PAGE.write_text(refreshed(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
