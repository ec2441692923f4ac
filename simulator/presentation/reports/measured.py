"""The reports that set predictions beside measurements."""

import math
from collections.abc import Iterator, Sequence

from simulator.fitting.outcomes import Outcomes
from simulator.fitting.scores import Score
from simulator.presentation.blocks import Block, Code, Line, Notes, Table, figure, percent, span
from simulator.presentation.reports.assumed import assumed
from simulator.studies.calibrate import Calibrated
from simulator.studies.diagnosis.diagnose import Diagnosis, RigDiagnosis
from simulator.studies.diagnosis.ranking import Cause
from simulator.studies.diagnosis.verdicts import Verdict
from simulator.studies.validate import Miss, Validation

_RESOURCE_WORDS = {
    "host": "The host (RAM and CPU)",
    "gpu": "The GPU",
    "link": "The PCIe link",
    "overhead": "Hand-over, any network, and serving",
    "overflow": "Overflowed memory",
}
_FLAGS_WIDTH, _MOST_RUNS = 60, 60
_NOTABLE = 0.03  # how far from 1 the factor of a model or backend must lie to be listed


def _short(flags: str) -> str:
    return flags if len(flags) <= _FLAGS_WIDTH else f"{flags[: _FLAGS_WIDTH - 3]}..."


def calibrated_report(result: Calibrated) -> Iterator[Block]:
    for rig, entry in result.calibration.rigs.items():
        own = [run for run in result.runs if run.rig == rig]
        if not own:
            continue
        yield Line(f"{rig}: calibrated on {entry.runs} run(s)", strong=True)
        factors = {name.replace("_", " "): f for name, f in entry.factors().items()}
        notable = {name: f for name, f in entry.effects.items() if abs(f - 1) > _NOTABLE}
        factors |= {name.removesuffix(": "): f for name, f in notable.items()}
        yield Table(
            "",
            ["Component", "Time, over the shipped constants'"],
            [[name, f"{f:.2f}x"] for name, f in factors.items()],
        )
        title = "tok/s; 'After' is in-sample"
        if len(own) > _MOST_RUNS:
            title += f"; --json has all {len(own):,}"
        yield Table(
            title,
            ["Flags", "Depth", "Phase", "Measured", "Before", "After", ""],
            [
                [
                    _short(r.flags),
                    str(r.depth),
                    r.phase,
                    *map(figure, (r.measured_tok_s, r.before_tok_s, r.after_tok_s)),
                    "contradicted" if r.contradicted else "",
                ]
                for r in own[:_MOST_RUNS]
            ],
        )


def diagnosis_report(result: Diagnosis) -> Iterator[Block]:
    for rig in result.rigs:
        yield from _rig_diagnosis(rig, len(result.rigs) > 1)
    yield assumed(result._assumptions)


def _verdict_on(rig: RigDiagnosis) -> str:
    if not rig.runs:
        return "did not load"
    unusual = [run for run in rig.runs if not run.is_normal]
    if unusual and all(run.verdict == "slow" and run.is_within_spread for run in unusual):
        return "slow, but within what such machines show"
    if unusual:
        return "slower than it should be"
    return "faster than predicted" if all(run.verdict == "fast" for run in rig.runs) else "normal"


def _runs_table(runs: Sequence[Verdict]) -> Table:
    title = ""
    if len(runs) > _MOST_RUNS:
        title = f"{_MOST_RUNS} of {len(runs):,} runs; --json has all"
        runs = sorted(runs, key=lambda run: run.is_normal)[:_MOST_RUNS]
    rows = []
    for run in runs:
        speeds = figure(run.measured_tok_s), figure(run.predicted_tok_s), span(run.low, run.high)
        rows.append([_short(run.flags), run.phase, *speeds, run.verdict])
    return Table(title, ["Flags", "Phase", "Measured", "Predicted", "80% range", "Verdict"], rows)


def _described(cause: Cause, is_of_prefill: bool) -> str:
    text = f"{cause.name[0].upper()}{cause.name[1:]} ({cause.evidence}). {cause.check} {cause.fix}"
    if not cause.decode_tok_s:
        return text
    speeds = f"decode at {figure(cause.decode_tok_s)}"
    if is_of_prefill:
        speeds += f" and prefill at {figure(cause.prefill_tok_s)}"
    return f"{text} It should then {speeds} tok/s."


def _rig_diagnosis(rig: RigDiagnosis, is_one_of_many: bool) -> Iterator[Block]:
    name = f"{rig.rig}: " if is_one_of_many else ""
    yield Line(f"{name}{rig.model} on {rig.machine}: {_verdict_on(rig)}", strong=True)
    if rig.runs:
        yield _runs_table(rig.runs)
    if slow := [run for run in rig.runs if run.reason]:
        worst = min(slow, key=lambda run: run.measured_tok_s / run.predicted_tok_s)
        yield Line(f"{'At worst' if len(slow) > 1 else 'Here'}, {worst.reason}.")
    for resource, factor in rig.slowdowns.items():
        yield Line(f"{_RESOURCE_WORDS[resource]} takes {factor:.1f} times as long as it should.")
    is_of_prefill = all(run.phase == "prefill" for run in rig.runs if not run.is_normal)
    is_of_prefill = is_of_prefill and any(run.phase == "prefill" for run in rig.runs)
    title = "Worth changing" if rig.normal else "Likely causes, the likeliest first"
    yield Notes(title, [_described(cause, is_of_prefill) for cause in rig.causes])
    better = rig.placement
    fixes = [getattr(cause._name, "flags", None) for cause in rig.causes]
    if better and better._arguments not in fixes:
        gain = "" if better.gain is None else f" ({percent(better.gain, '+')})"
        yield Line(
            f"A better placement would decode at {figure(better.decode_tok_s)} tok/s{gain}",
            strong=True,
        )
        yield Code(better.flags)


def score_table(scores: Sequence[Score]) -> Table:
    columns = ["Rigs", "Runs", "Median", "Its interval", "Mean log", "90th", "Range covers"]
    return Table(
        "",
        ["Quantity", "Placement", *columns, "Baseline median", "Its mean log", "Its 90th"],
        [
            [
                s.quantity,
                s.placement,
                str(s.rigs),
                str(s.runs),
                percent(s.median),
                f"{percent(s.median_low)[:-1]}-{percent(s.median_high)}" if s.sources > 2 else "-",
                _mean_log(s.mean_log),
                *map(percent, (s.p90, s.coverage, s.roofline_median)),
                _mean_log(s.roofline_mean_log),
                percent(s.roofline_p90),
            ]
            for s in scores
        ],
    )


def _mean_log(value: float) -> str:
    return "-" if math.isnan(value) else f"{value:.3f}"


def miss_table(misses: Sequence[Miss]) -> Table:
    return Table(
        "The worst misses, one a rig",
        ["Phase", "Rig", "Model", "Flags", "Measured", "Predicted"],
        [
            [m.quantity, m.rig, m.model, _short(m.flags), figure(m.measured), figure(m.predicted)]
            for m in misses
        ],
    )


def confusion_table(outcomes: Outcomes) -> Table:
    names = {"ok": "Ran", "oom": "Ran out of memory"}
    return Table(
        "Whether it fits, in runs; in-sample",
        ["Measured", "Fits", "Tight", "Does not fit: spills or pages", "Does not fit: fails"],
        [[names[row.measured], *map(str, row[1:])] for row in outcomes.confusion],
    )


def chance_table(outcomes: Outcomes) -> Table:
    return Table(
        "The chance of fitting; in-sample",
        ["Chance given", "Runs", "Mean chance", "Loaded"],
        [
            [
                f"{percent(band.low)[:-1]}-{percent(band.high)}",
                str(band.runs),
                percent(band.mean_chance),
                percent(band.loaded_share),
            ]
            for band in outcomes.chances
        ],
    )


def validation_report(result: Validation) -> Iterator[Block]:
    yield Line(f"Error by {result.method}", strong=True)
    yield score_table(result.scores)
    if result.outcomes:
        yield confusion_table(result.outcomes)
    yield miss_table(result.worst)
