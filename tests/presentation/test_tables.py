"""Every result becomes a pandas table, with the numbers of the result itself."""

import pkgutil
import sys
from importlib import import_module

import pandas
import pytest

import simulator as sim
import simulator.studies
from simulator.presentation.columns import TABLES
from simulator.studies.result import Result

MODEL, FLAGS = "gpt-oss-20b", "-ngl 99 -ncmoe 8 -c 4096"


def kinds_of(base):
    """Leave out those that only pass something on to others."""
    for kind in base.__subclasses__():
        if kind in TABLES or not kind.__subclasses__():
            yield kind
        yield from kinds_of(kind)


def test_every_kind_of_result_has_a_table():
    for module in pkgutil.walk_packages(simulator.studies.__path__, "simulator.studies."):
        import_module(module.name)
    assert set(kinds_of(Result)) == set(TABLES)


def test_a_prediction_is_one_row_with_its_nested_fields(pc):
    result = sim.predict(MODEL, pc, FLAGS)
    [row] = result.to_pandas().to_dict("records")
    assert (row["decode_tok_s"], row["flags"]) == (result.decode.tok_s, result.flags)
    assert row["memory_gpus_0_total_mib"] == result.memory.gpus[0].total_mib
    assert pandas.isna(row["expert_cache_hit_rate"])


def test_a_sweeps_table_is_its_csv(pc, tmp_path):
    swept = sim.sweep(MODEL, pc, FLAGS, hot_experts=[0, 0.25])
    swept.to_csv(tmp_path / "sweep.csv")
    saved, frame = pandas.read_csv(tmp_path / "sweep.csv"), swept.to_pandas()
    saved["flags"] = saved["flags"].str.removeprefix("'")
    frame[["tight", "holds_context", "what_if"]] *= 1
    pandas.testing.assert_frame_equal(saved, frame, check_dtype=False)


def test_rows_follow_the_results_own_order(pc):
    compared = sim.compare([MODEL, "qwen3-30b-a3b"], pc)
    speeds = [entry.prediction.decode.tok_s for entry in compared.entries]
    assert compared.to_pandas()["decode_tok_s"].tolist() == speeds
    plan = sim.plan("gpt-oss-120b", pc)
    flags = [choice.flags for choice in (plan, *plan.runners_up, *plan.alternatives)]
    assert plan.to_pandas()["flags"].tolist() == flags
    diagnosis = sim.diagnose(MODEL, pc, FLAGS, tg=60, pp=900)
    assert diagnosis.to_pandas()["measured_tok_s"].tolist() == [60, 900]


def test_without_pandas_the_error_says_what_to_install(pc, monkeypatch):
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(ImportError, match="pip install pandas"):
        sim.predict(MODEL, pc).to_pandas()
