"""Replay against caches that are simulated one token at a time, and the formula against chance."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from helpers import synthetic_model
from hypothesis import given, settings
from hypothesis import strategies as st

from simulator.domain.derived import mtp_head, with_experts_used
from simulator.domain.model_notes import StatedSkew
from simulator.domain.routing import Analytical, Choice, Locality, Policy, replay
from simulator.domain.routing.counts import routing_of_counts, without_noise
from simulator.domain.routing.trace import Trace, replayed

OWN = StatedSkew(0)
CHOICE = Choice(12, 3)


def drawn(tokens, blocks=2, choice=CHOICE, skew=1.0, seed=0):
    """The first block is uniform, and the last has the whole skew."""
    noise = np.random.default_rng(seed).gumbel(size=(tokens, blocks, choice.n_experts))
    bias = np.linspace(0, skew, blocks)[:, None] * np.log(np.arange(1, choice.n_experts + 1))
    return np.argsort(bias - noise)[..., : choice.used]


def trace_of(experts, n_experts=CHOICE.n_experts, starts=(0,)):
    return Trace(np.asarray(experts), n_experts, np.array(starts), OWN, Analytical())


def simulated(chosen, slots, policy):
    """Give what the cache holds before each token."""
    chosen = chosen.tolist()
    held, uses, last, before = [], Counter(), {}, []
    for now, experts in enumerate(chosen):
        before.append(set(held))
        uses.update(experts)
        last |= dict.fromkeys(experts, now)
        later = [*chosen[now + 1 :], range(1000)]
        worth = {
            Policy.LRU: last.get,
            Policy.LFU: lambda e, last=last: (uses[e], last[e]),
            Policy.ORACLE: lambda e, later=later: -next(n for n, t in enumerate(later) if e in t),
        }[policy]
        held = sorted({*held, *experts}, key=worth, reverse=True)[:slots]
    return before


@pytest.mark.parametrize(
    ("policy", "used"), [(Policy.LRU, 1), (Policy.LFU, 1), (Policy.ORACLE, 1), (Policy.ORACLE, 3)]
)
def test_replay_equals_a_cache_of_each_size(policy, used, monkeypatch):
    """With one expert a token, LRU and LFU have no ties to break at random."""
    monkeypatch.setattr(replay, "_CHUNK", 16)
    experts = drawn(81)[..., :used]
    curves = replayed(trace_of(experts), policy)
    for block, slots in np.ndindex(2, CHOICE.n_experts):
        held = simulated(experts[:, block], slots, policy)
        hits = [expert in held[t] for t in range(40, 81) for expert in experts[t, block]]
        assert curves[block, slots] == pytest.approx(np.mean(hits))


def test_a_tokens_experts_are_all_looked_up_before_any_is_loaded():
    trace = trace_of([[[0, 1]], [[2, 1]]] * 10)
    assert replayed(trace, Policy.LRU)[0, 2:4].tolist() == [0.5, 1]


def test_a_static_set_does_not_see_the_half_that_scores_it():
    trace = trace_of([[[0]]] * 10 + [[[1]]] * 10, n_experts=3)
    assert replayed(trace, Policy.STATIC).tolist() == [[0, 0, 0.5, 1]]  # experts 1 and 2 tie
    assert trace.learnt_curves(Choice(3, 1)).tolist() == [[0, 1, 1, 1]]


def test_the_oracle_may_start_full_as_a_static_set_does():
    trace = trace_of([[[expert]] for expert in range(8)], n_experts=8)
    assert replayed(trace, Policy.ORACLE)[0, 6] == 0
    assert trace.hit_curves(Choice(8, 1), Policy.ORACLE)[0, 6] == 0.5


@pytest.mark.parametrize(
    ("tokens", "firsts"), [(4, [t for t in range(47) if t % 10 < 7]), (32, range(19))]
)
def test_windows_stay_within_a_prompt_if_any_is_long_enough(tokens, firsts):
    experts = drawn(50, skew=3)
    distinct = [[len(np.unique(experts[t : t + tokens, b])) for t in firsts] for b in range(2)]
    touched = trace_of(experts, starts=range(0, 50, 10)).touched(CHOICE, tokens, 1)
    assert touched == pytest.approx(np.mean(distinct, axis=1) / 12)


@pytest.mark.parametrize("policy", [Policy.LRU, Policy.LFU])
def test_a_batch_misses_what_was_absent_when_it_started(policy):
    experts, choice = drawn(100)[..., :1], Choice(12, 1)
    held = simulated(experts[:, 1], 3, policy)
    batches = {t: set(experts[t : t + 8, 1, 0].tolist()) for t in range(50, 93)}
    absent = sum(len(batch - held[t]) for t, batch in batches.items())
    trace = trace_of(experts)
    missed = trace.missed(choice, policy, np.full(2, 0.25), 8, 1) / trace.touched(choice, 8, 1)
    assert missed[1] == pytest.approx(absent / sum(map(len, batches.values())))


def test_several_users_do_not_share_one_sequences_repeats():
    trace = trace_of(np.repeat(np.arange(12), 50).reshape(-1, 1, 1))
    assert trace.touched(Choice(12, 1), 4, 1) < 1.1 / 12
    assert trace.touched(Choice(12, 1), 4, 4) == pytest.approx(1 - (11 / 12) ** 4)


def test_a_pool_gives_its_room_to_the_blocks_that_spread_their_tokens():
    experts = drawn(1000, choice=Choice(16, 1))
    experts[:, 1] = 0
    model = replace(synthetic_model(blocks=2, experts=16, used=1), routing=trace_of(experts, 16))
    # Of 8 slots, the second block needs one, and the first hits 7 times in 16.
    assert model.hit_rate(0.25) == pytest.approx((1 + 7 / 16) / 2, abs=0.02)
    assert model.hit_rate(0.25, blocks=[0]) == pytest.approx(0.25, abs=0.03)


def test_a_trace_serves_a_model_that_uses_more_experts_and_its_mtp_head():
    model = replace(synthetic_model(blocks=2, experts=12, used=3), routing=trace_of(drawn(50)))
    assert with_experts_used(model, 6).touched_share(1) == pytest.approx(0.5)
    assert mtp_head(model).touched_shares(1).tolist() == [0.25, 0]


def test_uniform_routing_is_chance():
    uniform, choice = Analytical(note=OWN), Choice(64, 8)
    assert uniform.touched(choice, 10, 1) == pytest.approx(1 - (7 / 8) ** 10)
    for policy in (Policy.STATIC, Policy.LRU, Policy.LFU):
        assert uniform.hit_curves(choice, policy)[0] == pytest.approx(np.arange(65) / 64, abs=1e-6)
    missed = uniform.missed(choice, Policy.STATIC, np.array([0.25]), 10, 1)
    assert missed == pytest.approx(0.75 * (1 - (7 / 8) ** 10))


def test_the_formula_agrees_with_a_replay_of_independent_tokens():
    choice, zipf = Choice(64, 1), Analytical(0.8, note=OWN)
    chances = zipf.popularity(choice)[0]
    trace = trace_of(np.random.default_rng(0).choice(64, (6000, 1, 1), p=chances), 64)
    for policy in Policy:
        formula, real = (one.hit_curves(choice, policy)[0, 16::16] for one in (zipf, trace))
        assert formula == pytest.approx(real, abs=0.04 if policy is Policy.ORACLE else 0.02)


def test_popularity_helps_a_known_hot_set_and_locality_only_a_cache():
    def at_a_quarter(routing):
        return [routing.hit_curves(CHOICE, p)[0, 3] for p in (Policy.STATIC, Policy.LRU)]

    assert at_a_quarter(Analytical(0, Locality(0.5), OWN)) == pytest.approx([0.25, 0.6], abs=0.03)
    hottest = sum(n**-0.5 for n in range(1, 4)) / sum(n**-0.5 for n in range(1, 13))
    assert at_a_quarter(Analytical(0.5, note=OWN))[0] == pytest.approx(hottest)
    assert at_a_quarter(Analytical(0.5))[0] == 0.25


def test_a_hot_set_gains_nothing_from_the_luck_of_few_counts():
    counts = np.random.default_rng(0).poisson(5, (20, 128)).astype(float)
    assert np.sort(without_noise(counts))[:, -32:].sum(axis=1).mean() < 0.27  # 0.39 as counted


def test_counts_borrow_only_the_locality_that_they_do_not_explain():
    choice, shipped = Choice(64, 4), Analytical(0.5, Locality(0.2, 1.0))
    for skew in (0.3, 0.7):
        counts = 1e6 * Analytical(skew).weights(64)
        routing = routing_of_counts(counts, choice, shipped, OWN)
        own, usual = (one.hit_curves(choice, Policy.LRU)[0, 16] for one in (routing, shipped))
        assert own == pytest.approx(usual, abs=0.02)


@st.composite
def routings(draw):
    n_experts = draw(st.integers(1, 24))
    choice = Choice(n_experts, draw(st.integers(1, n_experts)))
    skew, locality = (
        draw(st.floats(0, 10)),
        Locality(draw(st.floats(0, 0.9)), draw(st.floats(0, 5))),
    )
    shipped = Analytical(skew, locality)
    trace = trace_of(drawn(draw(st.integers(2, 40)), 2, choice, skew), n_experts)
    counts = routing_of_counts(1000 * trace.popularity(choice), choice, shipped, OWN)
    return draw(st.sampled_from([shipped, replace(shipped, note=OWN), counts, trace])), choice


@settings(max_examples=60, derandomize=True, deadline=None)
@given(routings(), st.integers(1, 100), st.integers(1, 4))
def test_the_laws_of_hit_rates(routed, tokens, sequences):
    routing, choice = routed
    shares = np.linspace(0, 1, 11)[:, None].repeat(2, axis=1)
    oracle = routing.hit_rates(choice, Policy.ORACLE, shares)
    touched = routing.touched(choice, tokens, sequences)
    for policy in Policy:
        rates = routing.hit_rates(choice, policy, shares)
        assert (np.diff(rates, axis=0) >= -1e-9).all(), "a larger share never lowers it"
        assert (rates <= oracle + 1e-9).all(), "no policy beats the oracle"
        assert np.allclose(rates[[0, -1]], [[0], [1]])
        missed = routing.missed(choice, policy, shares, tokens, sequences)
        assert (np.diff(missed, axis=0) <= 1e-9).all()
        assert np.allclose(missed[0], touched) and np.allclose(missed[-1], 0)


def test_a_long_text_passes_through_several_subjects_and_so_reaches_the_rare_experts():
    routing, choice = Analytical(0.8, Locality(repeat=0.1, drift=3.5)), Choice(128, 8)
    assert routing.touched(choice, 512, 1) < 0.8
    assert routing.touched(choice, 50_000, 1) > 0.98
