"""Ratios of two speeds: what checks them, and what rests on few runs."""

from collections import defaultdict

import pytest

import simulator as sim
from simulator.fitting.evidence import CHECKED, LEAST_RIGS
from simulator.fitting.pairs import PLACEMENTS, Pair, pair_scores
from simulator.fitting.predictive import Ratio
from simulator.readers.runs.record import job_of, shipped_runs


def test_the_checked_cards_are_those_that_enough_rigs_ran():
    healthy = [run for run in shipped_runs() if run.is_healthy]
    distinct = {(run.rig, run.engine.backend, str(run.hardware)): run for run in healthy}
    rigs = defaultdict(set)
    for run in distinct.values():
        machine = job_of(run).machine
        for gpu in machine.gpus:
            rigs[machine.backend, gpu.architecture].add(run.rig)
    enough = {key for key, own in rigs.items() if len(own) >= LEAST_RIGS and key[0] != "metal"}
    assert enough == {(backend, name) for backend, names in CHECKED.items() for name in names}


def test_each_rig_counts_once_in_a_score_of_pairs():
    stated = Ratio(1.1, 1.3, 0.8)
    right = Pair("a", "decode", PLACEMENTS, 1.2, 1.2, stated)
    wrong = Pair("b", "decode", PLACEMENTS, 0.9, 1.2, stated)
    kind, band = pair_scores([right] * 3 + [wrong])
    assert (kind.rigs, kind.n_pairs, kind.coverage) == (2, 4, pytest.approx(0.5))
    assert band.pairs == "a chance of 75-90%"
    assert (band.mean_chance, band.was_faster) == pytest.approx((0.8, 0.5))


def test_the_same_lead_is_surer_on_one_host_than_between_two():
    def compared(cpu):
        slow = sim.machine(cpu="5600X", ram="64GB DDR4-2666")
        return sim.compare("qwen3-30b-a3b", [slow, sim.machine(cpu=cpu, ram="64GB DDR4-3200")])

    one_host, two_hosts = compared("5600X"), compared("5700X")
    assert 0.5 < two_hosts.pick_chance < 0.9 < 0.97 < one_host.pick_chance
    assert two_hosts.too_close and "too close to call" in two_hosts.to_text()
    assert not one_host.too_close


def test_a_gain_from_one_figure_is_surer_than_the_speed(pc):
    flags = "-ngl 99 -cmoe -c 4096"
    best = sim.sensitivity("gpt-oss-120b", pc, flags).figures[0]
    speed = sim.predict("gpt-oss-120b", pc, flags).decode
    assert 0 < best.decode_gain_low < best.decode_gain < best.decode_gain_high
    width = (1 + best.decode_gain_high) / (1 + best.decode_gain_low)
    assert width < (speed.high / speed.low) ** 0.5
