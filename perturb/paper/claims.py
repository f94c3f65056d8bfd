"""The ten claims, each a pure function of a run's numbers."""

from itertools import pairwise
from math import hypot
from statistics import median

import pandas as pd

from perturb._records import decode
from perturb.paper.protocol import (
    GAUSSIAN,
    LINEAR,
    LINEAR_C,
    READINGS,
    RETUNED,
    SIGMA,
    STATED_DIPS,
    STATED_ERROR,
    STATED_PEAK,
    STATED_ROWS,
    STATED_WRONG,
)
from perturb.paper.verdicts import (
    STANDARD_ERRORS,
    ClaimEvidence,
    Curve,
    Record,
    all_hold,
    any_holds,
    curves_of,
    exceeds,
    helped_by_noise,
    is_positive,
    main_curve,
    shown,
    verdict_on,
)
from perturb.studies.comparison.arms import NOISE_AWARE, TUNED
from perturb.studies.comparison.result import edge_caution
from perturb.studies.records import Protocol

_ROWS_OF_SLACK = 2  # solvers may put a row or two near the boundary on either side
_LITTLE = 0.01
_EXACT = "This is exact."
_WHERE_RIGHT = {
    "linear": ("linear_holds_if_equal", "It is right when ε = ε′."),
    "distance": ("distance_is_upper_bound", "It is right as an upper bound."),
}
_OVER_SHUFFLES = "± is the standard deviation over shuffles of the folds."
BARELY = 0.02
_WOBBLE = 0.005
_OVER_DRAWS = "± is the standard error over draws."


def judge_claims(results: Record) -> list[Record]:
    """Return a record for each claim, in the paper's order."""
    records = [
        _expansion(results, "linear", "The noisy linear kernel expands as printed."),
        _expansion(results, "distance", "The noisy squared distance expands as printed."),
        _reason(results),
        _linear_error(results),
        _perfect_gaussian(results),
        _rise(results),
        _fall(results),
        _gaussian_is_flat(results),
        _others_are_flat(results),
        _edits(results),
    ]
    return [{"number": number} | record for number, record in enumerate(records, 1)]


def _expansion(results: Record, name: str, claim: str) -> Record:
    found = results["algebra"][name]
    values = found["printed_value"], found["right_value"]
    fact, remark = _WHERE_RIGHT[name]
    return verdict_on(
        [ClaimEvidence("as an identity", found["is_identity"], "value in the example", *values)],
        claim=claim,
        remark=remark if results["algebra"][fact] and not found["is_identity"] else "",
        rule="SymPy reduces the printed form minus the right one to zero.",
        paper=f"{found['printed']}, which is {values[0]:.4g} in the example",
        ours=f"{found['right']}, which is {values[1]:.4g}",
        uncertainty=_EXACT,
    )


def _reason(results: Record) -> Record:
    algebra = results["algebra"]
    noisy = [row for row in results["drift"] if row["s"]]
    # The linear matrix's size depends on the origin, though the SVM does not, so it is centred.
    centred, raw = (
        [row["gaussian"] / row[key] for row in noisy] for key in ("linear_centred", "linear")
    )
    offset = {(row["kernel"], row["s"]): row["drift"] for row in results["shared_offset"]}
    shared = [drift / offset[LINEAR, s] for (name, s), drift in offset.items() if name == GAUSSIAN]
    evidence = [
        ClaimEvidence(
            reading,
            algebra["only_difference_enters"] and median(ratios) < 1,
            "Gaussian drift over linear drift, as a median over the levels",
            None,
            median(ratios),
        )
        for reading, ratios in [
            ("independent noise on each row", centred),
            ("one offset shared by all rows", shared),
        ]
    ]
    return verdict_on(
        evidence,
        claim="The Gaussian kernel may suffer less, because only ε − ε′ enters it.",
        remark=f"Under independent noise it drifts less at {sum(r < 1 for r in centred)} of "
        f"{len(centred)} levels, though ε − ε′ then has {algebra['difference_variance']:g} times "
        "the variance of ε.",
        rule="Only ε − ε′ enters, and at the median level the Gaussian Gram matrix drifts less "
        "than the linear one, each relative to its size. Under independent noise the linear "
        "kernel's features are centred, since the origin changes its drift but not its SVM.",
        paper="perhaps less drift than linear",
        ours=f"with independent noise the Gaussian matrix drifts {min(centred):.2f} to "
        f"{max(centred):.2f} times as far as the centred linear one ({min(raw):.2f} to "
        f"{max(raw):.2f} times the uncentred); with a shared offset, {max(shared):.2f} times",
        uncertainty="The drift under independent noise is exact.",
    )


def _linear_error(results: Record) -> Record:
    sweep = results["linear_costs"]
    stated = next(row for row in sweep if row["C"] == LINEAR_C)
    evidence, spans = [], []
    for reading, key, sd in [
        ("scored on the fitted rows", "wrong", 0.0),
        ("scored on held-out rows", "held_out_wrong", stated["held_out_sd"]),
    ]:
        spans.append(max(row[key] for row in sweep) - min(row[key] for row in sweep))
        agrees = abs(stated[key] - STATED_WRONG) <= _ROWS_OF_SLACK + STANDARD_ERRORS * sd
        holds = agrees and spans[-1] <= _LITTLE * STATED_ROWS
        evidence.append(ClaimEvidence(reading, holds, "rows wrong", STATED_WRONG, stated[key], sd))
    little = "does matter little" if max(spans) <= _LITTLE * STATED_ROWS else "matters"
    return verdict_on(
        evidence,
        claim="With no noise the linear SVM gets 40 rows wrong, and C matters little.",
        remark=f"We count {stated['wrong']}, and C {little}.",
        rule=f"The count is within {_ROWS_OF_SLACK} rows and {STANDARD_ERRORS} standard deviations "
        f"of {STATED_WRONG}, and C moves the error by at most {_LITTLE:.0%} of the rows.",
        paper=f"{STATED_WRONG} of {STATED_ROWS} ({STATED_ERROR:.2%})",
        ours=f"{stated['wrong']} of the fitted rows, and {stated['held_out_wrong']:.1f} ± "
        f"{stated['held_out_sd']:.1f} held out; C moves the count by at most "
        f"{max(spans):.1f} from C = {sweep[0]['C']:g} to {sweep[-1]['C']:g}",
        uncertainty=_OVER_SHUFFLES,
    )


def _perfect_gaussian(results: Record) -> Record:
    rows = [row for row in results["sigma_search"] if row["sigma"] == SIGMA]
    perfect = [row["C"] for row in rows if row["wrong"] == 0]
    fewest = min(row["wrong"] for row in rows)
    best = min(rows, key=lambda row: row["held_out_wrong"])
    costs = f", with C = {' or '.join(f'{C:g}' for C in perfect)}" if perfect else ""
    held_out = best["held_out_wrong"], best["held_out_sd"]
    return verdict_on(
        [
            ClaimEvidence(
                f"scored on the fitted rows{costs}", bool(perfect), "rows wrong", 0, fewest
            ),
            ClaimEvidence("scored on held-out rows", held_out[0] == 0, "rows wrong", 0, *held_out),
        ],
        claim=f"The Gaussian SVM with σ = {SIGMA} classifies every row correctly.",
        rule="No row is wrong, at some C of those tried.",
        paper="0 rows wrong",
        ours=f"{fewest} of the fitted rows{costs}; held out, at best {held_out[0]:.1f} ± "
        f"{held_out[1]:.1f}, with C = {best['C']:g}",
        uncertainty=_OVER_SHUFFLES,
    )


def _largest_change(curve: Curve) -> Record:
    return max(curve.values(), key=lambda record: abs(record["error"] - record["clean_error"]))


def _rise(results: Record) -> Record:
    """The linear error rises up to s = 6."""
    evidence, clean = [], []
    for reading, name in READINGS.items():
        curve = main_curve(results, LINEAR, reading)
        steps = pairwise(curve[s] for s in sorted(curve) if s <= STATED_PEAK)
        falls = any(exceeds(before, after, _WOBBLE) for before, after in steps)
        peak = curve[STATED_PEAK]
        holds = all_hold([exceeds(peak, curve[0]), not falls])
        quantity = f"error at s = {STATED_PEAK:g}"
        evidence.append(ClaimEvidence(name, holds, quantity, None, peak["error"], peak["stderr"]))
        clean.append(curve[0]["error"])
    peaks = [item.ours for item in evidence]
    return verdict_on(
        evidence,
        claim=f"The linear error rises with s up to about {STATED_PEAK:g}.",
        rule=f"The error at s = {STATED_PEAK:g} is above the clean one, and no step on the way "
        f"falls by more than {100 * _WOBBLE:g} points.",
        paper=f"a rise from {STATED_ERROR:.2%}",
        ours=f"from between {min(clean):.1%} and {max(clean):.1%} with no noise to between "
        f"{min(peaks):.1%} and {max(peaks):.1%} at s = {STATED_PEAK:g}, by reading",
        uncertainty=f"Standard errors are at most {100 * max(e.uncertainty for e in evidence):.2f} "
        "points.",
    )


def _fall(results: Record) -> Record:
    """Past the peak, the linear error falls below the clean one."""
    evidence, curves = [], {}
    for reading, name in READINGS.items():
        curve = curves[name] = main_curve(results, LINEAR, reading)
        holds = all_hold(
            exceeds(curve[higher], curve[s]) for s in STATED_DIPS for higher in (0, STATED_PEAK)
        )
        dip = min((curve[s] for s in STATED_DIPS), key=lambda record: record["error"])
        quantity = "the lower of the two errors, minus the clean one"
        gap = dip["error"] - curve[0]["error"]
        evidence.append(ClaimEvidence(name, holds, quantity, None, gap, dip["stderr"]))
    kindest = min(evidence, key=lambda item: item.ours).reading
    levels = " and ".join(f"{s:g}" for s in STATED_DIPS)
    dips = " and ".join(shown(curves[kindest][s]) for s in STATED_DIPS)
    return verdict_on(
        evidence,
        claim=f"The linear error then falls, and at s = {levels} is below the clean error.",
        rule=f"At both levels the error is below that at s = {STATED_PEAK:g} and the clean one.",
        paper=f"below {STATED_ERROR:.2%}",
        ours=f"{dips}, against {curves[kindest][0]['error']:.1%} clean, under the kindest "
        f"reading ({kindest})",
        uncertainty=_OVER_DRAWS,
    )


def _is_flat(curve: Curve, linear: Curve) -> bool | None:
    """Whether the error barely changes, and changes less than the linear kernel's."""
    far = _largest_change(curve)
    linear_far = _largest_change({s: linear[s] for s in curve})
    change, linear_change = (abs(r["error"] - r["clean_error"]) for r in (far, linear_far))
    return all_hold(
        [
            is_positive(BARELY - change, far["stderr"]),
            is_positive(linear_change - change, hypot(far["stderr"], linear_far["stderr"])),
        ]
    )


def _change_evidence(reading: str, holds: bool | None, far: Record) -> ClaimEvidence:
    change = far["error"] - far["clean_error"]
    return ClaimEvidence(
        READINGS[reading], holds, "largest change in error", None, change, far["stderr"]
    )


def _gaussian_is_flat(results: Record) -> Record:
    """The Gaussian error barely changes. The paper gives no C, so any that was tried will do."""
    evidence = []
    for reading in READINGS:
        linear = main_curve(results, LINEAR, reading)
        tried = curves_of(results["curves"] + results["cost_sweep"], reading)
        holds = any_holds(_is_flat(c, linear) for (name, _), c in tried.items() if name == GAUSSIAN)
        far = _largest_change(main_curve(results, GAUSSIAN, reading))
        evidence.append(_change_evidence(reading, holds, far))
    fitted = _largest_change(main_curve(results, GAUSSIAN, "fitted"))
    gaussian, line = (main_curve(results, k, "held_both")[STATED_PEAK] for k in (GAUSSIAN, LINEAR))
    retuned = curves_of(results["retuned"], "held_both")[RETUNED, None][STATED_PEAK]
    standing = {True: "worse than", False: "better than", None: "level with"}[
        exceeds(retuned, line)
    ]
    return verdict_on(
        evidence,
        claim="The Gaussian error barely changes, so that kernel is the more robust.",
        remark=f"On noisy held-out rows at s = {STATED_PEAK:g} it is {gaussian['error']:.1%}, "
        f"against the linear kernel's {line['error']:.1%}. That is for the paper's fixed σ: "
        f"retuned on the noisy rows it is {retuned['error']:.1%}, {standing} the linear kernel.",
        rule=f"At some C of those tried, the error stays within {100 * BARELY:g} points of the "
        "clean one at every level, and changes less than the linear error.",
        paper="barely any change from 0%",
        ours=f"{shown(fitted)} at most on the fitted noisy rows; on noisy held-out rows at "
        f"s = {STATED_PEAK:g}, {shown(gaussian)} against the linear kernel's {shown(line)}, and "
        f"{shown(retuned)} with σ and C retuned",
        uncertainty=_OVER_DRAWS,
    )


def _others_are_flat(results: Record) -> Record:
    """So does the error of every kernel f(x − y). Trials can refute that, but never prove it."""
    evidence, worst = [], {}
    for reading in READINGS:
        linear = main_curve(results, LINEAR, reading)
        curves = curves_of(results["other_kernels"], reading).values()
        holds = all_hold(_is_flat(curve, linear) for curve in curves)
        worst[reading] = _largest_change(dict(enumerate(map(_largest_change, curves))))
        evidence.append(_change_evidence(reading, holds, worst[reading]))
    tried = len({record["kernel"] for record in results["other_kernels"]})
    return verdict_on(
        evidence,
        claim="That holds for every kernel of the form f(x − y).",
        rule="The test of claim 8 passes for each Matern and rational quadratic kernel "
        "tried. Trials can refute a claim about all kernels, but cannot prove it.",
        paper="barely any change",
        ours=f"over the {tried} kernels tried, up to {shown(worst['fitted'])} on the fitted noisy "
        f"rows, and up to {shown(worst['held_both'])} on noisy held-out rows",
        uncertainty=_OVER_DRAWS,
    )


def _edits(results: Record) -> Record:
    evidence, gains, wins = [], [], []
    for reading, comparison in results["edits"].items():
        edits = [arm for arm in comparison["table"] if arm["kind"] == "edit"]
        edits = [arm for arm in edits if arm["edit"] != NOISE_AWARE]  # it edits no matrix
        winners = [arm for arm in edits if arm["verdict"] == "better"]
        best = min(winners or edits, key=lambda arm: arm["error"])
        gain, doubt = best["diff_vs_tuned"], (best["ci_high"] - best["ci_low"]) / 2
        quantity = "best edit's error minus the tuned clean matrix's"
        evidence.append(ClaimEvidence(reading, bool(winners), quantity, None, gain, doubt))
        gains.append(f"{100 * gain:+.1f} ± {100 * doubt:.1f} points ({reading})")
        wins += [_win(best, comparison)] if winners else []
    helped = helped_by_noise(results)
    both = "does" if all_hold(name in helped for name in (LINEAR, GAUSSIAN)) else "does not"
    return verdict_on(
        evidence,
        claim="Noise sometimes helps both kernels, so editing the Gram matrix can improve an SVM.",
        remark=" ".join(wins),
        rule="The conclusion is what is judged. In nested cross-validation, some edit beats the "
        "tuned clean matrix, by the corrected resampled t-test with Holm's adjustment at 5%. One "
        "case can show that an edit can help, so beside the paper's data stands a case that was "
        "picked because an edit had won there.",
        paper="an improvement, of no stated size",
        ours=f"training noise {both} lower both models' held-out error at some level; the best "
        f"edit changes the tuned model's error by {', '.join(gains)}",
        uncertainty="± is a 95% interval, and a smaller gain could go unseen.",
    )


def _win(edit: Record, comparison: Record) -> str:
    """An edit's win, with what qualifies it."""
    controls = {
        arm["edit"]: arm["error"] for arm in comparison["table"] if arm["kind"] == "control"
    }
    tuned, rival = controls.pop(TUNED), min(controls, key=controls.__getitem__)
    choices = pd.DataFrame(comparison["choices"])
    caution = edge_caution(choices[choices.edit == TUNED], decode(Protocol, comparison["protocol"]))
    return (
        f"{edit['edit']} errs {edit['error']:.1%} against the tuned clean matrix's {tuned:.1%}, "
        f"and the best simple control, {rival}, {controls[rival]:.1%}.{caution}"
    )
