"""The best model for a machine: the pick, what surrounds it, and the laws that it obeys."""

import itertools
import random
import shlex

import pytest

import simulator as sim
from simulator.readers.machine import detect
from simulator.readers.machine.figures import with_figures
from simulator.readers.model.catalogue import catalogue_model
from simulator.studies.planning.goal import Goal
from simulator.studies.quality import quality_of
from simulator.studies.recommending import shelf as shelves
from simulator.studies.recommending.search import Finder
from simulator.studies.recommending.shelf import Shelf

UNRATED = "llama-2-7b"
FEW = ["qwen3-30b-a3b-thinking-2507", "gpt-oss-20b", "qwen3-4b", "qwen3-1.7b", UNRATED]
SMALL_PC = {"cpu": "5600X", "ram": "8GB DDR4-3200"}


@pytest.fixture
def few_models(monkeypatch):
    monkeypatch.setattr(shelves, "model_names", lambda: FEW)


@pytest.fixture(scope="module")
def small():
    return sim.recommend(sim.machine(**SMALL_PC), models=FEW)


@pytest.fixture(scope="module")
def shelf():
    return Shelf(FEW, "general", sim.machine(**SMALL_PC), "", {})


def test_the_picks_command_gives_its_speed_and_fits(small):
    pick, words = small.pick, shlex.split(small.pick.command)
    again = sim.predict(pick.model, sim.machine(**SMALL_PC), words[3:], workload="chat")
    assert pick.model.startswith("qwen3-4b:")
    assert (again.verdict, again.decode.tok_s) == ("fits", pytest.approx(pick.user_tok_s))
    assert pick.user_tok_s >= 10
    assert pick.download_gib == sim.load_model(pick.model).file_bytes / 2**30
    assert small.unrated == [UNRATED]


def test_each_option_gives_up_quality_for_speed(small):
    assert small.options[0] is small.pick
    assert len(small.options) > 1
    for better, faster in itertools.pairwise(small.options):
        assert better.quality > faster.quality
        assert faster.user_tok_s >= 1.5 * better.user_tok_s


def test_the_next_step_is_what_that_machine_would_be_told(small):
    step = small.next_steps[0]
    assert step.change == "With 24 GB more RAM, as 32GB DDR4-3200"
    larger = sim.recommend(sim.machine(cpu="5600X", ram="32GB DDR4-3200"), models=FEW)
    assert (step.option.model, step.option.quality) == (larger.pick.model, larger.pick.quality)


def test_when_nothing_reaches_the_speed_the_nearest_is_the_fastest(shelf):
    machine = sim.machine(**SMALL_PC)
    result = sim.recommend(machine, min_tok_s=500, models=FEW)
    finder = Finder(shelf, machine, Goal())
    plans = [finder.rough(way) for model in shelf.rated for way in model.ways]
    assert result.pick is None
    assert result.nearest is result.options[-1]
    assert result.nearest.user_tok_s >= 0.95 * max(plan.user_decode for plan in plans if plan)
    assert result.verdict.startswith("No rated model reaches 500 tok/s")


def test_a_larger_file_is_not_offered_for_an_unnoticed_gain():
    roomy = sim.machine(gpu="RTX 5090", ram=32)
    pick = sim.recommend(roomy, models=["qwen3-8b"]).pick
    lost = quality_of(catalogue_model("qwen3-8b", "Q8_0")).points.value - pick.quality
    assert (pick.model, pick.cache) == ("qwen3-8b:Q4_K_M", "f16")
    assert 0 < lost < 0.3


@pytest.mark.parametrize(
    ("parts", "flags"),
    [(SMALL_PC, ""), ({"gpu": "RTX 4060", "ram": 16}, ""), ({"unified": "M4", "ram": 16}, "-t 4")],
)
def test_no_plan_passes_its_ceiling_and_skipping_changes_no_pick(parts, flags):
    machine = sim.machine(**parts)
    own = Shelf(FEW[:3], "general", machine, flags, {})
    finder, speeds = Finder(own, machine, Goal()), {}
    for model in own.rated:
        for way in model.ways:
            if plan := finder.rough(way):
                speeds[way] = plan.user_decode
                assert speeds[way] <= finder.ceiling_of_way(way) <= finder.ceiling_of_model(model)
                assert way.points <= model.rating
    for way, tok_s in list(speeds.items())[::6]:
        assert finder.best_way(tok_s).points >= way.points


@pytest.mark.parametrize("seed", range(4))
def test_more_memory_a_faster_part_or_less_speed_never_gives_a_worse_pick(shelf, seed):
    draw = random.Random(seed)
    gpu = [None, "RTX 3060", "RTX 4060"][seed % 3]
    machine = sim.machine(gpu=gpu, cpu=draw.choice(["5600X", "7950X"]), ram=draw.choice([6, 12]))
    tok_s = draw.uniform(20, 70) if gpu else draw.uniform(8, 25)

    def points(machine, tok_s):
        way = Finder(shelf, machine, Goal()).best_way(tok_s)
        return way.points if way else 0

    figures = {"ram_gib": machine.ram.size_gib, "ram_mts": machine.ram.mts}
    for card in machine.gpus:
        figures |= {"vram_gib": card.vram_gib, "vram_gbs": card.bandwidth_gbs}
    before = points(machine, tok_s)
    assert before
    assert points(machine, tok_s * draw.uniform(0.5, 1)) >= before
    for name, value in figures.items():
        assert points(with_figures(machine, {name: value * draw.uniform(1, 2)}), tok_s) >= before


def test_an_agent_needs_a_model_that_holds_its_context():
    result = sim.recommend(sim.machine(gpu="RTX 3090"), task="agent", models=["qwen3-8b", FEW[1]])
    assert [option.model for option in (*result.options, *result.rivals)] == ["gpt-oss-20b:MXFP4"]
    assert result.pick.prediction.workload.name == "agent"
    assert any("RAM size was not given: 32 GiB" in line for line in result.assumptions)


def test_with_no_arguments_it_detects_this_computer(moesim, few_models, monkeypatch, tmp_path):
    monkeypatch.setattr(detect, "detected", lambda measure: (SMALL_PC, []))
    answer = moesim("recommend", "--json", "--html", tmp_path / "page.html").json
    assert "5600X" in answer["machine"]
    assert answer["pick"].keys() >= {"model", "quality", "kld", "download_gib", "command"}
    assert "Quality against speed" in (tmp_path / "page.html").read_text("utf-8")
    assert any("Thireus" in line for line in answer["assumptions"])


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--task", "poetry"], "unknown task"),
        (["--min-speed", "0"], "speed"),
        (["--engine", "vllm"], "does not run on metal"),
    ],
)
def test_bad_input_is_named(moesim, few_models, words, message):
    ran = moesim("recommend", "--unified", "M4 Pro", *words)
    assert ran.status == 2
    assert message in ran.err


def test_upgrade_without_a_model_buys_the_cheapest_way_to_a_better_one(few_models, small):
    prices = {"32GB DDR4-3200": 100, "64GB DDR4-3200": 200}
    machine = sim.machine(**SMALL_PC)
    result = sim.upgrades(None, machine, prices=prices, currency="EUR", budget=500)
    assert (result.ranked_by, result.current.runs.model) == ("quality", small.pick.model)
    assert (result.pick.name, result.pick.price) == ("32GB DDR4-3200", 100)
    assert result.pick.runs.model == small.next_steps[0].option.model
    assert result.pick.runs.model in result.to_text()
    assert result.plot().layout.title.text == "Quality against price"
    poor = sim.upgrades(None, machine, prices=prices, currency="EUR", budget=50)
    assert poor.pick is None
    assert poor.verdict.startswith("Keep what you have")
