"""What must hold of every plan, over seeded machines and models that people really have.

The suite draws few of them. Set MOESIM_PLANS to draw more.
"""

import os
import random

import pytest

import simulator as sim
from simulator.engines.scheduling import capacity_for
from simulator.fitting.features import unvalidated
from simulator.presentation.request import Request
from simulator.studies.predict import predict_job

MODELS = [
    "gpt-oss-20b", "gpt-oss-120b", "qwen3-30b-a3b", "qwen3-30b-a3b:Q8_0", "qwen3.5-35b-a3b",
    "qwen3.5-122b-a10b", "qwen3-next-80b-a3b", "glm-4.5-air", "glm-4.7-flash", "mixtral-8x7b",
    "nemotron-3-nano-30b-a3b", "gemma-4-26b-a4b", "llama-4-scout", "qwen3-32b", "minimax-m2",
]  # fmt: skip
CARDS = [
    "RTX 3060", "RTX 4060", "RTX 4070", "RTX 3090", "RTX 4090", "RTX 5060 Ti 16GB", "RTX 5090",
    "RX 7900 XTX", "Arc B580", "Tesla P40",
]  # fmt: skip
HOSTS = [
    ("5600X", "32GB DDR4-3200"), ("5600X", "64GB DDR4-3200"), ("7950X", "64GB DDR5-6000"),
    ("9950X", "96GB DDR5-6000"), ("14900K", "128GB DDR5-5600"), ("EPYC 7532", "256GB DDR4-3200"),
    ("EPYC 9354", "768GB DDR5-4800"), ("2x EPYC 7532", "512GB DDR4-3200"),
]  # fmt: skip
LINKS = [None, None, None, "3.0x1", "3.0x4", "4.0x4", "3.0x8", "thunderbolt"]
UNIFIED = [("M4 Max", 64), ("M4 Max", 128), ("Strix Halo", 128), ("DGX Spark", 128)]
AIMS = [
    {}, {}, {"workload": "document"}, {"objective": "decode"}, {"objective": "prefill"},
    {"objective": "prefill", "prompt": 4096}, {"objective": "request", "prompt": 2000},
    {"parallel": 3},
]  # fmt: skip
TIE = 1.01


def drawn(seed):
    draw = random.Random(seed)
    if draw.random() < 0.1:
        name, ram = draw.choice(UNIFIED)
        parts = {"unified": name, "ram": ram}
    else:
        cards, (cpu, ram) = [draw.choice(CARDS)] * draw.choice([1, 1, 1, 2]), draw.choice(HOSTS)
        if draw.random() < 0.1:
            cards = draw.sample(CARDS[:7], 2)
        parts = {"gpu": cards, "cpu": cpu, "ram": ram, "pcie": draw.choice(LINKS)}
        parts["os"] = draw.choice(["linux", "linux", "windows"])
    return draw.choice(MODELS), parts, draw.choice(AIMS)


def speed_of(result, aim):
    """On the objective, from a prediction's public fields alone."""
    if result.workload:
        return 1 / result.workload.total_s
    if aim["objective"] == "request":
        return 1 / (aim["prompt"] / result.prefill.tok_s + 256 / result.decode.tok_s)
    return getattr(result, aim["objective"]).tok_s


def keeps_margin(result):
    loaded = result._loaded
    room_mib = (capacity_for(loaded.job).free - loaded.footprint.buffers.total) / 2**20
    return result.verdict == "fits" and all(room_mib[gpu] >= 1024 for gpu in loaded.gpus)


class Case:
    def __init__(self, seed):
        name, self.parts, self.aim = drawn(seed)
        self.model, self.machine = sim.load_model(name), sim.machine(**self.parts)
        self.plan = sim.plan(self.model, self.machine, **self.aim)
        self.context = self.plan.best._loaded.schedule.context.n_ctx
        self.options = {key: value for key, value in self.aim.items() if key != "objective"}
        if "objective" not in self.aim:
            self.options.setdefault("workload", "chat")
        elif self.aim["objective"] == "request":
            self.options["depth"] = 0

    def predict(self, flags):
        return sim.predict(self.model, self.machine, flags, **self.options)

    def speed(self, result):
        if self.aim.get("objective") != "request":
            return speed_of(result, self.aim)
        # The reply is written after the prompt, so at that depth.
        options = self.options | {"depth": self.aim["prompt"] + 128}
        later = sim.predict(self.model, self.machine, result.flags, **options)
        reading = self.aim["prompt"] / result.prefill.tok_s
        return 1 / (reading + 256 / later.decode.tok_s)

    def simple_flags(self):
        for uploads in ("", "--no-op-offload"):
            yield f"-ngl 0 {uploads}"
            for n in range(self.model.n_blocks + 1 if self.model.n_experts else 1):
                yield f"-ngl 999 -ncmoe {n} {uploads}"
        yield "-dev none"


@pytest.fixture(scope="module", params=range(int(os.environ.get("MOESIM_PLANS", "14"))))
def case(request):
    return Case(request.param)


def test_no_simple_flags_and_nothing_listed_beat_the_first_choice(case):
    rivals = [f"-c {case.context} {flags}" for flags in case.simple_flags()]
    rivals += [choice.flags for choice in case.plan.runners_up]
    # An alternative that gives up context or quality answers another question.
    rivals += [
        choice.flags
        for choice in case.plan.alternatives
        if f"-c {case.context}" in choice.flags and "-ctk" not in choice.flags
    ]
    own = case.speed(case.plan.best)
    for flags in rivals:
        rival = case.predict(flags)
        if keeps_margin(rival) and not unvalidated(rival._loaded):
            assert case.plan.fits, flags
            assert case.speed(rival) <= own * TIE * (1 + 1e-9), (flags, case.plan.flags)


def test_what_no_run_validates_wins_only_if_its_lead_is_sure(case):
    best = case.plan.best
    careful = [c for c in case.plan.alternatives if "without" in c.note]
    for choice in careful:
        assert 1 + choice.gain_high <= TIE
    if not case.plan.fits or careful:
        return
    assert not {"the expert cache", "tensor parallelism"} & {*unvalidated(best._loaded)}


def test_a_plan_that_fits_is_sure_to_and_holds_its_workload(case):
    best = case.plan.best
    if not case.plan.fits:
        assert case.plan.advice
        return
    assert keeps_margin(best) and not best.tight
    assert case.context >= min(16384, case.model.training_context)
    if best.workload:
        assert case.context >= best.workload.tokens * case.aim.get("parallel", 1)


def test_the_command_alone_gives_the_speeds_shown(case):
    if not case.plan.command:
        assert not case.plan.fits
        return
    again = predict_job(Request(None, case.machine, case.options, (), case.plan.command).job())
    assert again.model == case.plan.best.model
    assert again.outcome == case.plan.best.outcome
    assert again.decode.tok_s == pytest.approx(case.plan.best.decode.tok_s, rel=1e-6)
    assert again.prefill.tok_s == pytest.approx(case.plan.best.prefill.tok_s, rel=1e-6)


def test_advice_on_what_would_fit_is_true_when_followed(case):
    for sentence in case.plan.advice:
        words = sentence.split()
        if sentence.startswith("A context of"):
            assert sim.plan(case.model, case.machine, f"-c {words[3]}", **case.aim).fits
        elif sentence.endswith("GiB) would fit."):
            assert sim.plan(f"{case.model.name}:{words[0]}", case.machine, **case.aim).fits
