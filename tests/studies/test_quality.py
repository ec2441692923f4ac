"""Ratings, losses and the rule, and the plans and comparisons that use them."""

import pytest

import simulator as sim
from simulator.readers.model.named import load_named_file
from simulator.studies.quality import cache_loss, quality_of, rating_named, rating_of, weights_loss

CARD = sim.machine(gpu="RTX 3090", cpu="5600X", ram="32GB DDR4-3200")


def loss(name):
    return weights_loss(sim.load_model(name))


def test_a_release_is_rated_under_any_spelling_but_its_relatives_are_not():
    rating = rating_named("google/gemma-3-27b-it", "general")
    assert rating.low < rating.value < rating.high
    for name in ("gemma-3-27b", "google_gemma-3-27b-it-UD-Q4_K_XL-00001-of-00002.gguf"):
        assert rating_named(name, "general") == rating
    for name in ("google/gemma-3-27b-pt", "Qwen/Qwen2.5-32B", "gemma-3-27b-abliterated"):
        assert rating_named(name, "general") is None


def test_borrowed_shapes_bring_no_rating():
    assert rating_of(load_named_file(r"C:\m\Qwen3-30B-A3B-Q4_K_M.gguf"), "general")
    assert not rating_of(load_named_file("Qwen3-30B-A3B-abliterated-Q4_K_M.gguf"), "general")
    assert not rating_of(sim.load_model("foo-30b-a3b", like="qwen3-30b-a3b"), "general")


def test_a_specialist_is_not_rated_for_general_use():
    assert rating_named("laguna-s-2.1", "coding")
    assert rating_named("laguna-s-2.1", "general") is None


def test_a_loss_says_what_it_rests_on():
    assert loss("gpt-oss-20b:MXFP4").value == loss("qwen3-8b:BF16").value == 0
    measured, fitted = loss("qwen3.5-35b-a3b:Q4_K_M"), loss("qwen3.5-35b-a3b:3.3bpw")
    estimated, beyond = loss("qwen3-32b:Q4_K_M"), loss("qwen3-30b-a3b:Q2_K")
    assert (measured.basis, fitted.basis) == ("measured", "fitted")
    assert estimated.basis == beyond.basis == "estimated"
    assert 0.0096 <= measured.value <= 0.0192  # the published files of that label
    assert estimated.high / estimated.low > 2 * fitted.high / fitted.low


def test_fewer_bits_cost_more_points_at_one_rate():
    qualities = [quality_of(sim.load_model("qwen3-32b", q)) for q in ("Q8_0", "Q4_K_M", "IQ2_XXS")]
    qualities.append(quality_of(sim.load_model("qwen3-32b:IQ2_XXS"), "general", 4.5, 4.5))
    points = [quality.points.value for quality in qualities]
    assert points == sorted(set(points), reverse=True)
    rates = [(q.rating.value - q.points.value) / q.kld for q in qualities]
    assert rates == pytest.approx([rates[0]] * 4)


def test_a_sensitive_architectures_cache_loses_more():
    usual, sibling = (cache_loss(sim.load_model(n), 8.5, 8.5) for n in ("qwen3-8b", "gpt-oss-120b"))
    assert sibling.value > 10 * usual.value > 0
    assert cache_loss(sim.load_model("gpt-oss-120b"), 4.5, 4.5).value > sibling.value


def test_a_speed_is_met_by_quantising_the_cache_before_ruining_the_weights():
    free = sim.plan("qwen3-32b", CARD, "-c 65536", min_tok_s=25, objective="decode")
    held = sim.plan(
        "qwen3-32b", CARD, "-c 65536 -ctk f16 -ctv f16", min_tok_s=25, objective="decode"
    )
    assert free.best.decode.tok_s >= 25 and "-ctk q" in free.command
    assert "-ctk q" not in held.flags
    assert free.quality > held.quality + 1 and free.kld < held.kld
    assert "Thireus" in free.to_text()


def test_the_cache_is_left_alone_where_it_would_gain_nothing():
    plan = sim.plan("gpt-oss-20b", CARD, min_tok_s=20)
    assert (plan.best.model, plan.kld) == ("gpt-oss-20b:MXFP4", 0)


def test_a_comparison_picks_the_best_that_is_fast_enough():
    models = ["lfm2-8b-a1b", "qwen3-8b", "qwen3.5-27b"]
    result = sim.compare(models, CARD, objective="decode")
    assert result.entries[0].quality is None  # the fastest
    assert result.pick.prediction.model == "qwen3.5-27b:Q4_K_M"
    assert result.to_text().startswith("The best for general use at 10 tok/s or more is qwen3.5")
    hurried = sim.compare(models, CARD, min_tok_s=result.pick.prediction.decode.tok_s + 1)
    assert hurried.pick.prediction.model == "qwen3-8b:Q4_K_M"


@pytest.mark.parametrize("model", ["qwen3-8b", "lfm2-8b-a1b"])
def test_speed_decides_only_between_quantisations_of_like_quality(model):
    result = sim.compare(model, CARD, quants=["Q8_0", "Q5_K_M", "Q2_K"], objective="decode")
    assert result.pick.prediction.model == f"{model}:Q5_K_M"


def test_the_task_chooses_the_scale():
    assert sim.compare("laguna-s-2.1", CARD, task="Coding", objective="decode").entries[0].quality
    with pytest.raises(sim.InputError, match="general, coding, agent"):
        sim.compare("qwen3-8b", CARD, task="poetry")
