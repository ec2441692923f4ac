"""The generated pages of docs/: accuracy, with its plot, and the constants."""

import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from simulator.errors import InputError
from simulator.fitting.constants import CONSTANTS
from simulator.fitting.effects import PRIOR_SPREADS
from simulator.fitting.scores import Trial
from simulator.presentation.blocks import Table, percent
from simulator.presentation.plots.style import KIND_COLOURS
from simulator.presentation.reports.measured import (
    chance_table,
    confusion_table,
    miss_table,
    score_table,
)
from simulator.readers.files import write_atomically
from simulator.studies.validate import Validation

_ACCURACY = """# Accuracy

This page says how far predictions lie from published measurements. `moesim validate --docs docs`
writes it from the runs in `measurements/`.

Read the first row like this. A rig is one computer. On half of the rigs, the predicted decode speed
is within the "Median" of the measured one, and on nine in ten it is within the "90th". "Mean log"
is the mean of |log(predicted / measured)|, in which large misses count too. "Range covers" is how
often the measured speed lies inside the 80% range that moesim prints. The last three columns are
those of a simpler method, to show what moesim adds.

For a machine that you have not bought or tuned yet, read the rows "with grade C".

{scores}

![Predicted against measured speed](accuracy.svg)

## Method

- The scored runs are llama.cpp's, except in the rows for MLX. They are those of
  [grade](../measurements/README.md) A or B that ran and have a measured speed. Constants are fitted
  to such runs of every engine, but MLX's move only its own constants, and no spread. No run is
  dropped for fitting badly.
- The figures come from {method}.
  Rigs that share a repository, thread or site stay in one fold. Each prediction uses constants that
  never saw its source, and [spreads](uncertainty.md) estimated from the errors of the other folds.
- An error is max(predicted / measured, measured / predicted) - 1. Each rig weighs the same. The
  interval holds the median in nine of ten samples of the sources.
- The rows with grade C add anecdotes and unhealthy machines. A buyer does not know which kind they
  will get; `moesim diagnose` is for the unhealthy ones.
- The baseline for a speed is a roofline: bytes (or, in prefill, arithmetic) over peak rates, with
  one fitted efficiency each for GPU, host and link, under the same folds. For VRAM it is the
  weights alone, for speculation no gain, and for a calibration the same prediction without it.
- The gain from speculation compares each such run with the rig's most similar run without a draft.
- A calibration "on 3 runs" takes three runs of one model on one rig, in one phase, drawn at random
  three times in each assignment. It predicts the rig's other runs: of that model, of another model,
  and of that model after the rig's parts were changed. One "on the rig's other models" takes all
  the rig's runs but those of the model that it predicts.

## Differences

These are pairs of one rig's runs, with the one that was predicted to be faster set over the other.
They check [the range of a ratio](uncertainty.md#differences), and the chance that goes with it.
They come from one assignment of sources to folds.

{ratios}

## What these figures leave out

- The model's terms and priors were chosen by looking at cross-validated errors on these same runs.
  Cross-validation cannot see that, so expect larger errors on new machines: nearer to 20% at the
  median for decode, which is what a test on 55 rigs outside both the terms and the fit gave.
- So was the form of the model of errors, from about 30 variants, and the share of errors that a
  range leaves out. So were a ratio's doubts. Their coverage is therefore a little flattered.
- Qwen3.8-Flash-Next's routing comes from two rigs that are scored for the expert cache.
- The VRAM rules have no fitted constant, but their overheads were set from load logs with some of
  these readings in view. Treat the VRAM error as in-sample. The spreads of its range are held out.
- On a well-documented machine, a calibration does little for another model's decode speed, and the
  range stays wide. Few rigs changed their parts, and on those the range was too narrow.
- One range serves all machines. It is a little narrow for ordinary ones, and wide for the offloaded
  prefill of well-documented ones. It is too narrow for prefill on the CPU, and for overflow.
- Rows with few rigs say little. A feature counts as validated with five sources, a median within
  30%, and an interval that ends within 50%. Several sockets pass that in decode, but stay
  unvalidated for their misses in prefill. Other engines have too few runs to score.
- MLX's factors for the M1 and M2 and for Ultras were added after its errors were seen. Its ranges
  are those of the engines with few runs, and so too wide.

## Does it fit?

Every shipped run is counted here once, whatever its engine or grade, under the answer that
`predict` gives for it. An answer is tight if the range of a device's total straddles its capacity.

{confusion}

A run that spilled or paged is recorded as one that ran. So `fit_chance` is checked only on runs
whose cards cannot spill, and that were not predicted to page.

{chances}

- No number is fitted to these outcomes, and each run's range comes from the VRAM readings of other
  sources. But the memory rules are shaped by these same runs, so both tables are partly in-sample.
- People publish the settings that worked, and often the last one that did. Failures are therefore
  rare here, and more runs load than a low chance says. The chance is not adjusted to that.
- Many of the runs that were said to fail, and ran, are of grade C: their record lacks a flag or a
  card's name, or they used a fork with other cache types.
- Nearly all the failures are of VRAM. RAM's range is a judgement that these runs do not check.

## The worst misses

{misses}
"""
_CONSTANTS = """# Constants

`moesim validate --docs docs` writes this page. [The model](model.md) has the equations. A name that
ends in `_us` is in microseconds. "Rigs" have a run whose speed moves by at least a twentieth as
much as the constant does.

{table}

## Spreads

The scale of each kind of [effect](uncertainty.md#the-effects) on log time. One that equals its
prior is a judgement that no shipped run informs.

{spreads}
"""
_RATIO_COLUMNS = ("Pairs", "Rigs", "Count", "Median", "Range covers", "Mean chance", "Was faster")
_PANEL, _MARGIN = 340, 50


def _markdown(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [columns, ["---"] * len(columns), *rows]
    return "\n".join(
        "| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |" for line in lines
    )


def pages(result: Validation, stored: dict[str, Any]) -> dict[str, str]:
    scores: Table = score_table(result.scores)
    misses = miss_table(result.worst)
    assert result.outcomes, "only the shipped runs have pages"
    confusion, chances = confusion_table(result.outcomes), chance_table(result.outcomes)
    linked = [
        [
            phase,
            f"[{rig}]({miss.source})" if miss.source.startswith("http") else rig,
            model,
            f"`{flags}`" if flags else "",
            *speeds,
        ]
        for (phase, rig, model, flags, *speeds), miss in zip(misses.rows, result.worst, strict=True)
    ]
    constants = [
        [
            f"`{c.name}`",
            f"{stored['constants'][c.name]:.3g}",
            str(stored["rigs"][c.name]),
            f"{c.prior:g}",
            f"{c.low:.2g} to {c.high:.3g}",
            c.meaning,
        ]
        for c in CONSTANTS
    ]
    spreads = [
        [kind, f"{stored['spreads'][kind]:.2f}", f"{prior:.2f}"]
        for kind, prior in PRIOR_SPREADS.items()
    ]
    ratios = [[row.pairs, *map(str, row[1:3]), *map(percent, row[3:])] for row in result.ratios]
    return {
        "accuracy.md": _ACCURACY.format(
            method=result.method,
            scores=_markdown(scores.columns, scores.rows),
            ratios=_markdown(_RATIO_COLUMNS, ratios),
            confusion=_markdown(confusion.columns, confusion.rows),
            chances=_markdown(chances.columns, chances.rows),
            misses=_markdown(misses.columns, linked),
        ),
        "accuracy.svg": _scatter(result),
        "constants.md": _CONSTANTS.format(
            table=_markdown(["Name", "Fitted", "Rigs", "Prior", "Bounds", "Meaning"], constants),
            spreads=_markdown(["Kind", "Fitted", "Prior"], spreads),
        ),
    }


def write_pages(result: Validation, stored: dict[str, Any], folder: Path) -> None:
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder")
    for name, text in pages(result, stored).items():
        write_atomically(folder / name, text)


def _scatter(result: Validation) -> str:
    """Write the SVG directly, since plotly needs a browser to export a still picture."""
    width, height = 2 * (_PANEL + _MARGIN) + _MARGIN // 2, _PANEL + 2 * _MARGIN + 15
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" '
        'font-family="sans-serif" font-size="12">',
        f'<rect width="{width}" height="{height}" fill="white"/>',
    ]
    for index, phase in enumerate(("decode", "prefill")):
        left = _MARGIN + index * (_PANEL + _MARGIN + 10)
        parts += [
            f'<g transform="translate({left} 28)">',
            *_panel(phase, result._shown(phase)),
            "</g>",
        ]
    for index, (kind, colour) in enumerate(KIND_COLOURS.items()):
        x = _MARGIN + 100 * index
        parts.append(
            f'<circle cx="{x}" cy="{height - 14}" r="4" fill="{colour}"/><text x="{x + 9}" '
            f'y="{height - 10}">{kind}</text>'
        )
    return "\n".join([*parts, "</svg>\n"])


def _panel(phase: str, trials: Sequence[Trial]) -> list[str]:
    logs = [math.log10(value) for trial in trials for value in (trial.measured, trial.predicted)]
    low, high = min(logs) - 0.1, max(logs) + 0.1

    def at(value: float) -> int:
        return round((math.log10(value) - low) / (high - low) * _PANEL)

    parts = [f'<text y="-10" font-weight="bold">{phase.capitalize()}, tok/s</text>']
    for tick in (10**power for power in range(math.ceil(low), math.floor(high) + 1)):
        x, y = at(tick), _PANEL - at(tick)
        parts.append(f'<path d="M{x} 0V{_PANEL}M0 {y}H{_PANEL}" stroke="#e4e4e4"/>')
        parts.append(f'<text x="{x}" y="{_PANEL + 15}" text-anchor="middle">{tick:g}</text>')
        parts.append(f'<text x="-4" y="{y + 4}" text-anchor="end">{tick:g}</text>')
    parts.append(
        f'<path d="M0 0V{_PANEL}H{_PANEL}M0 {_PANEL}L{_PANEL} 0" stroke="#888" fill="none"/>'
    )
    parts.append(f'<text x="{_PANEL // 2}" y="{_PANEL + 33}" text-anchor="middle">measured</text>')
    parts.append(
        f'<text transform="translate(-38 {_PANEL // 2}) rotate(-90)" '
        'text-anchor="middle">predicted, source left out</text>'
    )
    dots = (
        (
            f'<circle cx="{at(t.measured)}" cy="{_PANEL - at(t.predicted)}" r="2.5" '
            f'fill="{KIND_COLOURS[t.kind]}" opacity=".6"/>'
        )
        for t in trials
    )
    return [*parts, *dots]
