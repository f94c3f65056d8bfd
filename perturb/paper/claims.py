"""The tests of the claims in claims.toml. Each is a pure function of a run's numbers.

A test is True, False, or None when the draws cannot tell.
"""

import tomllib
from collections.abc import Callable, Iterable
from importlib.resources import files
from itertools import pairwise
from math import hypot
from typing import Any

import pandas as pd

from perturb.paper import protocol
from perturb.paper.protocol import GAUSSIAN, LINEAR, READINGS, RETUNED, STATED_PEAK, STATED_WRONG
from perturb.paper.records import Claim, Evidence, Expansion, PaperRecord, Verdict, select
from perturb.report.render import sentence
from perturb.studies.comparison.arms import NOISE_AWARE, TUNED
from perturb.studies.comparison.result import edge_caution

STANDARD_ERRORS = 3  # that a comparison must clear
MAX_ROWS_OFF = 2  # solvers may put a row or two near the boundary on either side
MAX_EFFECT_OF_C = 0.01  # if it "matters little"
MAX_FALL = 0.005  # of one step in a curve that "rises"
MAX_CHANGE = 0.02  # of an error that "barely changes"

# The evidence under each reading, and other figures for the claim's texts.
Outcome = tuple[list[Evidence], dict[str, object]]
Point = Any  # a line of a table of points


def with_stderr(point: Point) -> str:
    """A point's error in words."""
    return f"{100 * point.error:.2f} ± {100 * point.stderr:.2f}%"


# What the templates of the claims and of the page may use.
NAMES = {name: value for name, value in (vars(protocol) | vars()).items() if name.isupper()}
NAMES |= {"with_stderr": with_stderr, "select": select, "Verdict": Verdict}


def judge_claims(run: PaperRecord) -> list[Claim]:
    """Each claim with its verdict, in the paper's order."""
    table = tomllib.loads(files("perturb.paper").joinpath("claims.toml").read_text("utf-8"))
    claims = []
    for number, (name, texts) in enumerate(table.items(), start=1):
        evidence, figures = _TESTS[name](run)
        context = NAMES | figures | {"run": run, "evidence": evidence}
        words = {key: sentence(text, **context) for key, text in texts.items()}
        verdict = _verdict([item.holds for item in evidence])
        readings = [item.reading for item in evidence if item.holds]
        claims.append(
            Claim(number=number, verdict=verdict, readings=readings, evidence=evidence, **words)
        )
    return claims


def _verdict(tests: list[bool | None]) -> Verdict:
    if _all(tests):
        return Verdict.REPRODUCED
    by_best = {True: Verdict.NAMED_READING, False: Verdict.NOT_REPRODUCED}
    return Verdict.NOT_TESTABLE if (best := _any(tests)) is None else by_best[best]


def _all(tests: Iterable[bool | None]) -> bool | None:
    """Three-valued "and". With no tests, nothing is known."""
    found = set(tests)
    return False if False in found else True if found == {True} else None


def _any(tests: Iterable[bool | None]) -> bool | None:
    """Three-valued "or". With no tests, nothing is known."""
    found = set(tests)
    return True if True in found else False if found == {False} else None


def _is_positive(value: float, *stderrs: float) -> bool | None:
    """Whether a sum of independent terms with these standard errors is above zero."""
    stderr = hypot(*stderrs)
    return None if stderr and abs(value) <= STANDARD_ERRORS * stderr else bool(value > 0)


def _exceeds(a: Point, b: Point, by: float = 0.0) -> bool | None:
    return _is_positive(a.error - b.error - by, a.stderr, b.stderr)


def most_helpful_noise(run: PaperRecord, kernel: str) -> Point | None:
    """The level at which training noise most lowers the held-out error, if it clearly does."""
    curve = run.curve(kernel, "held_noisy_train")
    better = [point for point in curve.itertuples() if _exceeds(curve.loc[0], point)]
    return min(better, key=lambda point: point.error, default=None)


# The tests


def _expansion(form: Expansion) -> Outcome:
    values = form.printed_value, form.right_value
    evidence = Evidence("as an identity", form.is_identity, "value in the example", *values)
    return [evidence], {"form": form}


def _gaussian_drifts_less(run: PaperRecord) -> Outcome:
    noisy = run.drift[run.drift.s > 0]
    offsets = run.shared_offset.pivot(index="s", columns="kernel", values="drift")
    # The linear matrix's size depends on the origin, though the SVM does not, so it is centred.
    centred, shared = noisy.gaussian / noisy.linear_centred, offsets[GAUSSIAN] / offsets[LINEAR]
    medians = {"independent noise on each row": centred, "one offset shared by all rows": shared}
    quantity, evidence = "Gaussian drift over linear drift, as a median over the levels", []
    for reading, ratios in medians.items():
        holds = run.algebra.only_difference_enters and bool(ratios.median() < 1)
        evidence.append(Evidence(reading, holds, quantity, None, ratios.median()))
    return evidence, {"centred": centred, "raw": noisy.gaussian / noisy.linear, "shared": shared}


def _linear_error(run: PaperRecord) -> Outcome:
    (stated,) = select(run.linear_costs, C=protocol.LINEAR_C).itertuples()
    evidence, spans = [], run.linear_costs.max() - run.linear_costs.min()
    for reading, key, sd in [
        ("scored on the fitted rows", "wrong", 0.0),
        ("scored on held-out rows", "held_out_wrong", stated.held_out_sd),
    ]:
        count = getattr(stated, key)
        agrees = abs(count - STATED_WRONG) <= MAX_ROWS_OFF + STANDARD_ERRORS * sd
        holds = bool(agrees and spans[key] <= MAX_EFFECT_OF_C * protocol.STATED_ROWS)
        evidence.append(Evidence(reading, holds, "rows wrong", STATED_WRONG, count, sd))
    return evidence, {"stated": stated, "span": max(spans.wrong, spans.held_out_wrong)}


def _gaussian_is_perfect(run: PaperRecord) -> Outcome:
    rows = select(run.sigma_search, sigma=protocol.SIGMA)
    perfect = " or ".join(f"{C:g}" for C in rows.C[rows.wrong == 0])
    costs, fewest = f", with C = {perfect}" if perfect else "", int(rows.wrong.min())
    best = rows.loc[rows.held_out_wrong.idxmin()]
    held_out = float(best.held_out_wrong), best.held_out_sd
    evidence = [
        Evidence(f"scored on the fitted rows{costs}", fewest == 0, "rows wrong", 0, fewest),
        Evidence("scored on held-out rows", held_out[0] == 0, "rows wrong", 0, *held_out),
    ]
    return evidence, {"costs": costs, "best": best}


def _linear_rises(run: PaperRecord) -> Outcome:
    evidence, quantity = [], f"error at s = {STATED_PEAK:g}"
    for reading, name in READINGS.items():
        clean, *_, peak = points = list(run.curve(LINEAR, reading).loc[:STATED_PEAK].itertuples())
        falls = any(_exceeds(before, after, MAX_FALL) for before, after in pairwise(points))
        holds = _all([_exceeds(peak, clean), not falls])
        evidence.append(Evidence(name, holds, quantity, None, peak.error, peak.stderr))
    clean, peaks = (run.points("curves", kernel=LINEAR, s=s).error for s in (0, STATED_PEAK))
    return evidence, {"clean": clean, "peaks": peaks}


def _linear_falls(run: PaperRecord) -> Outcome:
    evidence, dips, quantity = [], [], "the lower of the two errors, minus the clean one"
    for reading, name in READINGS.items():
        curve = run.curve(LINEAR, reading)
        dips.append([curve.loc[s] for s in protocol.STATED_DIPS])
        holds = _all(_exceeds(curve.loc[s], dip) for dip in dips[-1] for s in (0, STATED_PEAK))
        lower = min(dips[-1], key=lambda dip: dip.error)
        evidence.append(Evidence(name, holds, quantity, None, lower.change, lower.stderr))
    return evidence, {"dips": min(dips, key=lambda pair: min(dip.change for dip in pair))}


def _furthest(points: pd.DataFrame) -> Point:
    return points.loc[points.change.abs().idxmax()]


def _are_flat(run: PaperRecord, points: pd.DataFrame) -> Iterable[bool | None]:
    """For each model of `points`, whether its error barely changes, and less than the linear."""
    for (_, _, reading), curve in points.groupby(["kernel", "C", "reading"]):
        far, rival = _furthest(curve), _furthest(run.curve(LINEAR, reading).loc[curve.s])
        barely = _is_positive(MAX_CHANGE - abs(far.change), far.stderr)
        less = _is_positive(abs(rival.change) - abs(far.change), far.stderr, rival.stderr)
        yield _all([barely, less])


def _change_evidence(holds: bool | None, far: Point) -> Evidence:
    quantity = "largest change in error"
    return Evidence(READINGS[far.reading], holds, quantity, None, far.change, far.stderr)


def _gaussian_is_flat(run: PaperRecord) -> Outcome:
    """The paper gives no C, so any that was tried will do."""
    evidence, far = [], {reading: _furthest(run.curve(GAUSSIAN, reading)) for reading in READINGS}
    for reading in READINGS:
        tried = run.points("curves", "cost_sweep", kernel=GAUSSIAN, reading=reading)
        evidence.append(_change_evidence(_any(_are_flat(run, tried)), far[reading]))
    kernels = {"gaussian": GAUSSIAN, "linear": LINEAR, "retuned": RETUNED}
    peaks = {key: run.curve(name, "held_both").loc[STATED_PEAK] for key, name in kernels.items()}
    is_worse = _exceeds(peaks["retuned"], peaks["linear"])
    return evidence, {"fitted": far["fitted"], "is_retuned_worse": is_worse, **peaks}


def _others_are_flat(run: PaperRecord) -> Outcome:
    tried = {reading: run.points("other_kernels", reading=reading) for reading in READINGS}
    worst = {reading: _furthest(points) for reading, points in tried.items()}
    evidence = [_change_evidence(_all(_are_flat(run, tried[r])), worst[r]) for r in READINGS]
    return evidence, {"worst": worst}


def _edits_help(run: PaperRecord) -> Outcome:
    evidence, wins = [], []
    quantity = "best edit's error minus the tuned clean matrix's"
    for case, comparison in run.edits.items():
        arms, choices = comparison.table.sort_values("error", kind="stable"), comparison.choices
        edits = arms[(arms.kind == "edit") & (arms.edit != NOISE_AWARE)]  # that edits no matrix
        winners = edits[edits.verdict == "better"]
        best = (edits if winners.empty else winners).iloc[0]
        change, margin = best.diff_vs_tuned, (best.ci_high - best.ci_low) / 2
        evidence.append(Evidence(case, len(winners) > 0, quantity, None, change, margin))
        if len(winners):
            control = arms[(arms.kind == "control") & (arms.edit != TUNED)].iloc[0]
            caution = edge_caution(choices[choices.edit == TUNED], comparison.protocol)
            wins.append((best, arms.error[arms.edit == TUNED].item(), control, caution))
    helps_both = all(most_helpful_noise(run, kernel) for kernel in (LINEAR, GAUSSIAN))
    return evidence, {"wins": wins, "helps_both": helps_both}


_TESTS: dict[str, Callable[[PaperRecord], Outcome]] = {
    "linear_expansion": lambda run: _expansion(run.algebra.linear),
    "distance_expansion": lambda run: _expansion(run.algebra.distance),
    "gaussian_drifts_less": _gaussian_drifts_less,
    "linear_error": _linear_error,
    "gaussian_is_perfect": _gaussian_is_perfect,
    "linear_rises": _linear_rises,
    "linear_falls": _linear_falls,
    "gaussian_is_flat": _gaussian_is_flat,
    "others_are_flat": _others_are_flat,
    "edits_help": _edits_help,
}
