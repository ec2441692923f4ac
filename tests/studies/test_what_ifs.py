import pytest

import simulator as sim

MODEL, FLAGS = "gpt-oss-120b", "-ngl 99 -ncmoe 26 -c 4096"
PARTS = {"gpu": "RTX 3090", "cpu": "7950X", "ram": "64GB DDR5-6000"}


def decode(flags=FLAGS, **figures):
    return sim.predict(MODEL, sim.machine(**PARTS | figures), flags).decode.tok_s


def test_each_gain_is_what_predict_gives_for_the_better_machine(pc):
    figures = {figure.name: figure for figure in sim.sensitivity(MODEL, pc, FLAGS).figures}
    for name in ("ram_gbs", "ram_mts", "vram_gbs", "pcie_gbs"):
        better = decode(**{name: 1.25 * figures[name].value})
        assert figures[name].decode_gain == pytest.approx(better / decode() - 1)
    assert next(iter(figures)) in ("ram_gbs", "ram_mts")
    assert max(figures.values(), key=lambda figure: figure.prefill_gain).name == "pcie_gbs"


def test_more_vram_helps_only_where_the_engine_may_use_it(pc):
    def gain(flags):
        return next(
            f.decode_gain for f in sim.sensitivity(MODEL, pc, flags).figures if f.name == "vram_gib"
        )

    assert gain(FLAGS) == 0 and gain("") > 0.05


@pytest.mark.parametrize(("axis", "flags"), [("ram_gbs", FLAGS), ("vram_gib", "-c 4096")])
def test_solve_gives_the_least_value_that_reaches_the_target(pc, axis, flags):
    found = sim.solve(MODEL, pc, flags, axis=axis, target_tok_s=45)
    assert decode(flags, **{axis: found.value * 0.995}) < 45 <= decode(flags, **{axis: found.value})
    assert found.low < found.value


def test_solve_gives_each_user_the_target(pc):
    found = sim.solve(MODEL, pc, FLAGS, axis="ram_gbs", target_tok_s=20, parallel=2)
    faster = sim.machine(gpu="RTX 3090", cpu="7950X", ram="64GB DDR5-6000", ram_gbs=found.value)
    together = sim.predict(MODEL, faster, FLAGS, parallel=2).decode.tok_s
    assert together == pytest.approx(40, rel=1e-3)


def test_solve_skips_what_does_not_fit_and_says_where_it_ends(pc):
    found = sim.solve(MODEL, pc, "-c 4096", axis="n_cpu_moe", target_tok_s=33)
    assert sim.predict(MODEL, pc, f"-ngl 99 -c 4096 -ncmoe {found.value - 1}").outcome == "oom"
    speeds = [decode(f"-ngl 99 -c 4096 -ncmoe {found.most + n}") for n in (0, 1)]
    assert speeds[0] >= 33 > speeds[1]
    assert sim.solve(MODEL, pc, axis="pcie_gbs", target_tok_s=500).value is None


@pytest.mark.parametrize(
    ("name", "total", "active", "shape"),
    [
        ("200B-A8B", 200, 8, {}),
        ("1.5t-a40b:Q8_0", 1500, 40, {}),
        ("20B-A2.5B", 20, 2.5, {"attention": "hybrid"}),
        ("200B-A8B", 200, 8, {"like": "deepseek-v3"}),
        ("200B-A8B", 200, 8, {"blocks": 40, "experts": 512, "attention": "latent"}),
    ],
)
def test_a_hypothetical_model_has_its_sizes_and_says_what_it_is(pc, name, total, active, shape):
    model = sim.load_model(name, **shape)
    assert (model.params / 1e9, model.active_params / 1e9) == pytest.approx(
        (total, active), rel=0.08
    )
    assert model.bits_per_weight == pytest.approx(8.5 if "Q8" in name else 4.85, rel=0.12)
    assert (model.n_blocks, model.n_experts) == (
        shape.get("blocks", model.n_blocks),
        shape.get("experts", model.n_experts),
    )
    assert "hypothetical" in " ".join(sim.predict(model, pc).warnings)


def test_a_real_models_numbers_give_its_speed_and_cache(pc):
    real, made = (
        sim.predict(name, pc, "-cmoe -c 32768", like="qwen3-30b-a3b")
        for name in ("qwen3-30b-a3b", "30.5B-A3B")
    )
    assert made.decode.tok_s == pytest.approx(real.decode.tok_s, rel=0.05)
    assert made.memory.gpus[0].context_mib == real.memory.gpus[0].context_mib


@pytest.mark.parametrize(
    ("name", "shape"), [("8B-A200B", {}), ("200B-A8B", {"experts": 4}), (MODEL, {"blocks": 9})]
)
def test_impossible_numbers_are_refused(name, shape):
    with pytest.raises(sim.InputError):
        sim.load_model(name, **shape)


def test_a_sweep_over_models_cpus_and_cards_agrees_with_predict():
    machine = sim.machine(gpu="RTX 3090", ram=128)
    swept = sim.sweep(
        [MODEL, "200B-A8B"], machine, "-c 4096", cpu=["5600X", "EPYC 7532"], cards=[0, 2]
    )
    assert len(swept) == 8
    for model, cpu, cards, speed in zip(
        *(swept[n] for n in ("model", "cpu", "cards", "decode_tok_s")), strict=True
    ):
        own = sim.machine(gpu=["RTX 3090"] * cards, cpu=cpu, ram=128)
        assert speed == pytest.approx(sim.predict(model, own, "-c 4096").decode.tok_s)


def test_a_sweep_over_speculation_agrees_with_predict(pc):
    swept = sim.sweep(MODEL, pc, FLAGS, draft="mtp", acceptance=[0.4, 0.9], draft_tokens=[1, 5])
    last = sim.predict(MODEL, pc, FLAGS, draft="mtp", acceptance=0.9, draft_tokens=5)
    assert swept["decode_tok_s"][-1] == pytest.approx(last.decode.tok_s)
    with pytest.raises(sim.InputError, match="without a draft"):
        sim.sweep(MODEL, pc, acceptance=[0.4, 0.9])


def test_the_flags_for_a_depth_hold_it(pc):
    found = sim.solve(MODEL, pc, axis="depth", target_tok_s=30)
    assert found.most > 8192
    there = sim.predict(MODEL, pc, found.flags, depth=found.most)
    assert (there.warnings, there.decode.tok_s >= 30) == ([], True)


def test_solve_says_when_memory_is_the_obstacle(pc):
    found = sim.solve("200B-A8B", pc, axis="ram_gbs", target_tok_s=20)
    assert (found.value, found.outcome) == (None, "paging")
    assert "pages from the drive" in str(found)


def test_a_bandwidth_that_does_not_matter_is_said_not_to(pc):
    def headline(flags):
        return sim.solve("gpt-oss-20b", pc, flags, axis="ram_gbs", target_tok_s=20).to_text()

    assert headline("-ngl 99 -c 4096").startswith("Any value of ram_gbs")
    assert headline("-cmoe -c 4096").startswith("ram_gbs = ")


def test_a_comparison_for_prefill_leads_with_that_speed(pc):
    result = sim.compare(["gpt-oss-20b", "qwen3-30b-a3b"], [pc], objective="prefill")
    assert f"prefills at {result.pick.prediction.prefill.tok_s:,.0f}" in result.to_text()
