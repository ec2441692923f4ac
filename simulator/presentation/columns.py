"""Each result's main table as named arrays, for pandas, CSV and plots of chosen columns."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np

from simulator.studies.buying.option import Option
from simulator.studies.buying.upgrades import Upgrades
from simulator.studies.calibrate import Calibrated
from simulator.studies.compare import Comparison, Entry
from simulator.studies.diagnosis.diagnose import Diagnosis
from simulator.studies.entries import Entries
from simulator.studies.experts.study import ExpertChoice
from simulator.studies.inspect import Inspection, Listing
from simulator.studies.measuring.measurement import Measurement
from simulator.studies.planning.plan import Plan
from simulator.studies.prediction.record import Prediction
from simulator.studies.recommending.recommend import Recommendation
from simulator.studies.result import plain
from simulator.studies.routing import RoutingReport
from simulator.studies.sweeping.axes import Column
from simulator.studies.sweeping.sweep import Sweep
from simulator.studies.validate import Validation
from simulator.studies.waiting import USER_FIGURES, SharedWaiting
from simulator.studies.what_ifs.sensitivity import Sensitivity
from simulator.studies.what_ifs.solve import Solution

Row: TypeAlias = dict[str, Any]


def _plan_rows(plan: Plan) -> list[Row]:
    best = {
        "kind": "best",
        "flags": plan.flags,
        "decode_tok_s": plan.best.decode.tok_s,
        "prefill_tok_s": plan.best.prefill.tok_s,
        "vram_mib": sum(gpu.total_mib for gpu in plan.best.memory.gpus),
        "gain": 0.0,
    }
    runners_up = [{"kind": "runner_up", **plain(choice)} for choice in plan.runners_up]
    alternatives = [{"kind": "alternative", **plain(choice)} for choice in plan.alternatives]
    return [best, *runners_up, *alternatives]


def _entry_row(entry: Entry) -> Row:
    prediction = entry.prediction
    shared = prediction.workload
    model, _, quant = prediction.model.rpartition(":")
    return {
        "machine": prediction.machine,
        "model": model,
        "quant": quant,
        "engine": entry.engine,
        "outcome": prediction.outcome,
        "fits": entry.fits,
        "decode_tok_s": prediction.decode.tok_s,
        "decode_low": prediction.decode.low,
        "decode_high": prediction.decode.high,
        "prefill_tok_s": prediction.prefill.tok_s,
        "tuned_prefill_tok_s": entry.tuned_prefill_tok_s,
        "total_s": prediction.workload and prediction.workload.total_s,
        **{
            name: getattr(shared, name)
            for name in USER_FIGURES
            if isinstance(shared, SharedWaiting)
        },
        "file_gib": entry.file_gib,
        "bits_per_weight": entry.bits_per_weight,
        "quality": entry.quality,
        "kld": entry.kld,
        "expert_cache_hit_rate": prediction.expert_cache_hit_rate,
        "what_if": prediction.what_if,
        "flags": prediction.flags,
    }


def _option_row(option: Option) -> Row:
    """Its speeds get the names that they have in a sweep. The prices of its parts are left out."""
    renamed = {"tok_s": "decode_tok_s", "low": "decode_low", "high": "decode_high"}
    fields = plain(option).items()
    return {renamed.get(name, name): value for name, value in fields if name != "prices"}


def _diagnosed_rows(diagnosis: Diagnosis) -> list[Row]:
    return [{"rig": rig.rig, **plain(run)} for rig in diagnosis.rigs for run in rig.runs]


# Each gives a result's records, or else the columns that it holds already.
TABLES: dict[type, Callable[[Any], Iterable[Any] | dict[str, Column]]] = {
    Prediction: lambda prediction: [prediction],
    Plan: _plan_rows,
    Recommendation: lambda recommendation: recommendation.options,
    Sweep: lambda sweep: sweep.columns,
    Comparison: lambda comparison: map(_entry_row, comparison.entries),
    Upgrades: lambda upgrades: map(_option_row, upgrades.options),
    Sensitivity: lambda sensitivity: sensitivity.figures,
    Solution: lambda solution: solution._curve.columns,
    Calibrated: lambda calibrated: calibrated.runs,
    Measurement: lambda measurement: measurement.runs,
    Diagnosis: _diagnosed_rows,
    Validation: lambda validation: validation.scores,
    Inspection: lambda inspection: inspection.tensors,
    RoutingReport: lambda report: report.hit_rates,
    ExpertChoice: lambda choice: choice.contenders,
    Listing: lambda listing: listing.entries,
    Entries: lambda entries: entries.entries,
}


def columns_of(result: object) -> Mapping[str, Column]:
    table = TABLES[type(result)](result)
    if isinstance(table, dict):
        return table
    rows = [_flattened(plain(record)) for record in table]
    names = dict.fromkeys(name for row in rows for name in row)
    return {name: _column([row.get(name) for row in rows]) for name in names}


def _flattened(record: Row, prefix: str = "") -> Row:
    """Nested names are joined, as in decode_tok_s and memory_gpus_0_name."""
    row: Row = {}
    for name, value in record.items():
        if isinstance(value, list) and all(isinstance(item, str) for item in value):
            value = "; ".join(value)
        elif isinstance(value, list):
            value = {str(number): item for number, item in enumerate(value)}
        if isinstance(value, dict):
            row |= _flattened(value, f"{prefix}{name}_")
        else:
            row[prefix + name] = value
    return row


def _column(cells: list[Any]) -> Column:
    """A number that is missing becomes NaN."""
    if any(isinstance(cell, str) for cell in cells):
        return np.array(cells, dtype=object)
    return np.array(cells, dtype=float if None in cells else None)
