"""When `diagnose` calls a run slow, and why."""

import pytest
from helpers import ROOT

import simulator as sim
from simulator.fitting.calibration import telling_points
from simulator.readers.runs.record import shipped_runs
from simulator.studies.diagnosis.verdicts import verdicts_on
from simulator.studies.validate import load_runs

MODEL, FLAGS = "mixtral-8x7b", "-ngl 99 -ncmoe {} -c 4096"


def run(machine, tg=None, pp=None, n=32, model=MODEL):
    """A run at these shares of its prediction."""
    result = sim.predict(model, machine, FLAGS.format(n))
    speeds = {"tg": tg and tg * result.decode.tok_s, "pp": pp and pp * result.prefill.tok_s}
    return {"flags": FLAGS.format(n), **speeds}


def verdicts(machine, *runs, model=MODEL):
    return sim.diagnose(model, machine, runs=list(runs)).rigs[0].runs


def test_a_wide_range_does_not_make_a_slow_run_normal():
    vague = sim.machine(gpu="RTX 3090")
    result = sim.diagnose(MODEL, vague, runs=[run(vague, tg=0.65)])
    (verdict,) = result.rigs[0].runs
    assert verdict.low < verdict.measured_tok_s
    assert (result.normal, verdict.verdict, verdict.is_within_spread) == (False, "slow", True)
    assert "slow, but within what such machines show" in " ".join(result.to_text().split())
    assert verdicts(vague, run(vague, tg=0.7))[0].verdict == "normal"


def test_a_run_below_all_that_machines_show_is_not_excused(pc):
    result = sim.diagnose(MODEL, pc, runs=[run(pc, tg=0.3)])
    assert not result.rigs[0].runs[0].is_within_spread
    assert "slower than it should be" in " ".join(result.to_text().split())


def test_prefill_that_lags_a_good_decode_is_slow(pc):
    assert verdicts(pc, run(pc, pp=0.4))[0].verdict == "normal"
    prefill = verdicts(pc, run(pc, tg=1.2, pp=0.4))[1]
    assert prefill.verdict == "slow"
    assert "the other phase reaches 120%" in prefill.reason


def test_a_dip_in_a_sweep_is_slow(pc):
    shares = {20: 0.72, 24: 1.15, 28: 1.15, 32: 1.15}
    found = verdicts(pc, *(run(pc, tg=share, n=n) for n, share in shares.items()))
    assert [verdict.verdict == "slow" for verdict in found] == [True, False, False, False]
    assert verdicts(pc, run(pc, tg=0.72, n=20))[0].verdict == "normal"


def test_like_machines_that_fall_short_too_lower_the_bar(pc, monkeypatch):
    def with_like(*shares):
        monkeypatch.setattr(
            "simulator.studies.diagnosis.verdicts.shares_on_like_machines", lambda _: shares
        )
        return verdicts(pc, run(pc, tg=0.5))[0]

    assert with_like(0.6, 0.7).verdict == "normal"
    assert with_like(0.6).verdict == "slow"
    mixed = with_like(0.45, 1.0, 1.1)
    assert (mixed.verdict, mixed.is_within_spread) == ("slow", True)


@pytest.mark.parametrize(
    ("model", "parts", "build", "flags", "tg", "cause"),
    [
        (
            "gpt-oss:20b",
            {"gpu": "RTX 4070", "cpu": "7800X3D", "ram": 32},
            "0.11",
            "num_ctx=8192",
            10,
            "layers left on the CPU",
        ),
        (
            "qwen3.6:35b-a3b",
            {"gpu": "RTX 5060 Ti", "cpu": "9700X", "ram": 32},
            "0.23",
            "",
            28,
            "whole layers on the CPU",
        ),
    ],
)
def test_an_engine_that_places_whole_layers_is_suspected_first(
    model, parts, build, flags, tg, cause
):
    result = sim.diagnose(model, sim.machine(**parts), flags, tg=tg, engine="ollama", build=build)
    assert result.rigs[0].causes[0].name == cause


@pytest.mark.parametrize("engine", ["koboldcpp", "lmstudio"])
def test_the_fix_for_layers_left_on_the_cpu_fits_and_gives_its_speed(engine):
    model, machine = "qwen3-30b-a3b:Q8_0", sim.machine(gpu="3090", cpu="7950X", ram=64)
    causes = sim.diagnose(model, machine, tg=18, engine=engine).rigs[0].causes
    cause = next(cause for cause in causes if cause.name == "layers left on the CPU")
    fixed = sim.predict(model, machine, cause.fix.split(" set ")[1][:-1], engine=engine)
    assert (fixed.outcome, fixed.decode.tok_s) == ("ok", pytest.approx(cause.decode_tok_s))


def test_an_engine_that_takes_every_layer_is_not_called_cautious():
    machine = sim.machine(gpu="3090", cpu="7950X", ram=64)
    causes = sim.diagnose("gpt-oss-20b", machine, tg=30, engine="ik").rigs[0].causes
    assert "layers left on the CPU" not in [cause.name for cause in causes]


def test_under_a_tenth_of_healthy_published_runs_are_slow_as_the_manual_says():
    healthy = [run for run in shipped_runs() if run.is_healthy and (run.tg or run.pp)]
    words = [
        {verdict.verdict for verdict in verdicts_on(telling_points([pair])).values()}
        for pair in load_runs(healthy)
        if pair[1]
    ]
    slow = sum("slow" in own for own in words) / len(words)
    assert slow < 0.1
    assert f"runs, {slow:.0%} are called slow" in (ROOT / "docs/measuring.md").read_text("utf-8")


def test_an_old_build_is_named_with_its_age(pc):
    slow = run(pc, tg=0.3, pp=0.3)
    causes = sim.diagnose(MODEL, pc, runs=[slow], build="2024-12").rigs[0].causes
    assert any(cause.evidence.startswith("it is 24 months old") for cause in causes)
