"""The tests of the claims in claims.toml. Each is a pure function of a run's numbers.

A test is True, False, or None when the draws cannot tell.
"""

import tomllib
from collections.abc import Callable, Iterable
from importlib.resources import files
from itertools import pairwise
from math import hypot
from statistics import median

from perturb.paper import protocol
from perturb.paper.protocol import (
    GAUSSIAN,
    LINEAR,
    LINEAR_C,
    READINGS,
    RETUNED,
    SIGMA,
    STATED_DIPS,
    STATED_PEAK,
    STATED_ROWS,
    STATED_WRONG,
)
from perturb.paper.records import Claim, Evidence, Expansion, Measurements, Point, Verdict, select
from perturb.report.render import sentence
from perturb.studies.comparison.arms import NOISE_AWARE, TUNED
from perturb.studies.comparison.result import edge_caution

STANDARD_ERRORS = 3  # that a comparison must clear
MAX_ROWS_OFF = 2  # solvers may put a row or two near the boundary on either side
MAX_EFFECT_OF_C = 0.01  # if it "matters little"
MAX_FALL = 0.005  # of one step in a curve that "rises"
MAX_CHANGE = 0.02  # of an error that "barely changes"

# For the templates.
CONSTANTS = {name: value for name, value in (vars(protocol) | vars()).items() if name.isupper()}

# The evidence under each reading, and other figures for the claim's texts.
Outcome = tuple[list[Evidence], dict[str, object]]


def judge_claims(run: Measurements) -> list[Claim]:
    """Each claim with its verdict, in the paper's order."""
    table = tomllib.loads(files("perturb.paper").joinpath("claims.toml").read_text("utf-8"))
    claims = []
    for number, (name, texts) in enumerate(table.items(), start=1):
        evidence, figures = _TESTS[name](run)
        context = CONSTANTS | figures | {"run": run, "evidence": evidence}
        claims.append(
            Claim(
                number=number,
                verdict=_verdict([item.holds for item in evidence]),
                readings=[item.reading for item in evidence if item.holds],
                evidence=evidence,
                **{key: sentence(text, **context) for key, text in texts.items()},
            )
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
    return None if stderr and abs(value) <= STANDARD_ERRORS * stderr else value > 0


def _exceeds(a: Point, b: Point, by: float = 0.0) -> bool | None:
    return _is_positive(a.error - b.error - by, a.stderr, b.stderr)


def most_helpful_noise(run: Measurements, kernel: str) -> Point | None:
    """The level at which training noise most lowers the held-out error, if it clearly does."""
    curve = run.curve(kernel, "held_noisy_train")
    better = [point for point in curve.values() if _exceeds(curve[0], point)]
    return min(better, key=lambda point: point.error, default=None)


# The tests


def _expansion(form: Expansion) -> Outcome:
    values = form.printed_value, form.right_value
    evidence = Evidence("as an identity", form.is_identity, "value in the example", *values)
    return [evidence], {"form": form}


def _gaussian_drifts_less(run: Measurements) -> Outcome:
    noisy = [row for row in run.drift if row.s]
    # The linear matrix's size depends on the origin, though the SVM does not, so it is centred.
    centred = [row.gaussian / row.linear_centred for row in noisy]
    raw = [row.gaussian / row.linear for row in noisy]
    gaussian, linear = (select(run.shared_offset, kernel=name) for name in (GAUSSIAN, LINEAR))
    shared = [a.drift / b.drift for a, b in zip(gaussian, linear, strict=True)]
    quantity = "Gaussian drift over linear drift, as a median over the levels"
    evidence = [
        Evidence(reading, run.algebra.only_difference_enters and ratio < 1, quantity, None, ratio)
        for reading, ratio in [
            ("independent noise on each row", median(centred)),
            ("one offset shared by all rows", median(shared)),
        ]
    ]
    return evidence, {"centred": centred, "raw": raw, "shared": shared}


def _linear_error(run: Measurements) -> Outcome:
    (stated,) = select(run.linear_costs, C=LINEAR_C)
    evidence, spans = [], []
    for reading, key, sd in [
        ("scored on the fitted rows", "wrong", 0.0),
        ("scored on held-out rows", "held_out_wrong", stated.held_out_sd),
    ]:
        count, by_cost = getattr(stated, key), [getattr(row, key) for row in run.linear_costs]
        spans.append(max(by_cost) - min(by_cost))
        agrees = abs(count - STATED_WRONG) <= MAX_ROWS_OFF + STANDARD_ERRORS * sd
        holds = agrees and spans[-1] <= MAX_EFFECT_OF_C * STATED_ROWS
        evidence.append(Evidence(reading, holds, "rows wrong", STATED_WRONG, count, sd))
    return evidence, {"stated": stated, "span": max(spans)}


def _gaussian_is_perfect(run: Measurements) -> Outcome:
    rows = select(run.sigma_search, sigma=SIGMA)
    perfect = " or ".join(f"{row.C:g}" for row in select(rows, wrong=0))
    costs, fewest = f", with C = {perfect}" if perfect else "", min(row.wrong for row in rows)
    best = min(rows, key=lambda row: row.held_out_wrong)
    held_out = best.held_out_wrong, best.held_out_sd
    evidence = [
        Evidence(f"scored on the fitted rows{costs}", fewest == 0, "rows wrong", 0, fewest),
        Evidence("scored on held-out rows", held_out[0] == 0, "rows wrong", 0, *held_out),
    ]
    return evidence, {"costs": costs, "best": best}


def _linear_rises(run: Measurements) -> Outcome:
    evidence, clean = [], []
    for reading, name in READINGS.items():
        curve = run.curve(LINEAR, reading)
        steps = pairwise(curve[s] for s in sorted(curve) if s <= STATED_PEAK)
        falls = any(_exceeds(before, after, MAX_FALL) for before, after in steps)
        peak, quantity = curve[STATED_PEAK], f"error at s = {STATED_PEAK:g}"
        holds = _all([_exceeds(peak, curve[0]), not falls])
        evidence.append(Evidence(name, holds, quantity, None, peak.error, peak.stderr))
        clean.append(curve[0].error)
    return evidence, {"clean": clean, "peaks": [item.ours for item in evidence]}


def _linear_falls(run: Measurements) -> Outcome:
    evidence, dips = [], []
    for reading, name in READINGS.items():
        curve = run.curve(LINEAR, reading)
        dips.append([curve[s] for s in STATED_DIPS])
        holds = _all(_exceeds(curve[s], dip) for dip in dips[-1] for s in (0, STATED_PEAK))
        lower = min(dips[-1], key=lambda dip: dip.error)
        quantity = "the lower of the two errors, minus the clean one"
        evidence.append(Evidence(name, holds, quantity, None, lower.change, lower.stderr))
    return evidence, {"dips": min(dips, key=lambda pair: min(dip.change for dip in pair))}


def _furthest(points: Iterable[Point]) -> Point:
    return max(points, key=lambda point: abs(point.change))


def _are_flat(run: Measurements, points: list[Point]) -> Iterable[bool | None]:
    """For each model of `points`, whether its error barely changes, and less than the linear."""
    linear = run.curve(LINEAR, points[0].reading)
    for kernel, C in {(point.kernel, point.C) for point in points}:
        curve = select(points, kernel=kernel, C=C)
        far, rival = _furthest(curve), _furthest(linear[point.s] for point in curve)
        barely = _is_positive(MAX_CHANGE - abs(far.change), far.stderr)
        less = _is_positive(abs(rival.change) - abs(far.change), far.stderr, rival.stderr)
        yield _all([barely, less])


def _change_evidence(holds: bool | None, far: Point) -> Evidence:
    quantity = "largest change in error"
    return Evidence(READINGS[far.reading], holds, quantity, None, far.change, far.stderr)


def _gaussian_is_flat(run: Measurements) -> Outcome:
    """The paper gives no C, so any that was tried will do."""
    evidence = []
    for reading in READINGS:
        tried = select(run.curves + run.cost_sweep, kernel=GAUSSIAN, reading=reading)
        far = _furthest(run.curve(GAUSSIAN, reading).values())
        evidence.append(_change_evidence(_any(_are_flat(run, tried)), far))
    gaussian, linear, retuned = (
        run.curve(kernel, "held_both")[STATED_PEAK] for kernel in (GAUSSIAN, LINEAR, RETUNED)
    )
    return evidence, {
        "fitted": _furthest(run.curve(GAUSSIAN, "fitted").values()),
        "gaussian": gaussian,
        "linear": linear,
        "retuned": retuned,
        "is_retuned_worse": _exceeds(retuned, linear),
    }


def _others_are_flat(run: Measurements) -> Outcome:
    tried = {reading: select(run.other_kernels, reading=reading) for reading in READINGS}
    worst = {reading: _furthest(points) for reading, points in tried.items()}
    evidence = [_change_evidence(_all(_are_flat(run, tried[r])), worst[r]) for r in READINGS]
    return evidence, {"worst": worst}


def _edits_help(run: Measurements) -> Outcome:
    evidence, wins = [], []
    quantity = "best edit's error minus the tuned clean matrix's"
    for case, comparison in run.edits.items():
        arms, choices = comparison.table.sort_values("error", kind="stable"), comparison.choices
        edits = arms[(arms.kind == "edit") & (arms.edit != NOISE_AWARE)]  # that edits no matrix
        winners = edits[edits.verdict == "better"]
        best = (edits if winners.empty else winners).iloc[0]
        margin = (best.ci_high - best.ci_low) / 2
        evidence.append(
            Evidence(case, len(winners) > 0, quantity, None, best.diff_vs_tuned, margin)
        )
        if len(winners):
            control = arms[(arms.kind == "control") & (arms.edit != TUNED)].iloc[0]
            caution = edge_caution(choices[choices.edit == TUNED], comparison.protocol)
            wins.append((best, arms.error[arms.edit == TUNED].item(), control, caution))
    helps_both = all(most_helpful_noise(run, kernel) for kernel in (LINEAR, GAUSSIAN))
    return evidence, {"wins": wins, "helps_both": helps_both}


_TESTS: dict[str, Callable[[Measurements], Outcome]] = {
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
