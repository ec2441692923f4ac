"""--place: what each tier does, the flags that it comes to, and rules that cannot be used."""

import json

import pytest
from helpers import PC, synthetic_model

import simulator as sim
from simulator.studies.batch import batch

MODEL, QWEN = "gpt-oss-120b", "qwen3-30b-a3b"
BLOCK_MIB = 128 * 3 * 2880 * (2880 * 17 / 32 + 4) / 2**20  # its experts, with their biases
TWO_CARDS = sim.machine(gpu="2x RTX 3090", cpu="7950X", ram="128GB DDR5-6000")


def lacks_flags(result):
    return [warning for warning in result.warnings if "has no flags for" in warning]


@pytest.mark.parametrize("context", ["", "-c 4096"])
@pytest.mark.parametrize("engine", ["llama-server", "llama-bench", "koboldcpp"])
def test_experts_in_ram_are_n_cpu_moe(pc, engine, context):
    by_hand = sim.predict(MODEL, pc, context, place="experts:0-19=ram", engine=engine)
    by_flags = sim.predict(MODEL, pc, f"-ngl 999 -ncmoe 20 {context}", engine=engine)
    assert by_hand.to_dict() == by_flags.to_dict()


@pytest.mark.parametrize(
    ("model", "place", "flags"),
    [
        (QWEN, ["experts=ram"], "-ngl 999 -cmoe"),
        (QWEN, ["experts:0-3=ram", "experts:4-9=RAM"], "-ngl 999 -ncmoe 10"),
        (QWEN, ["experts:24-47=gpu1", "experts:0-9=gpu", "embeddings=ram"], "-ngl 999 -ot "
         r"'blk\.24\.ffn_(up|down|gate|gate_up)_(ch|)exps=CUDA1'"),
        (QWEN, ["cache=ram"], "-ngl 999 -c 4096 -nkvo"),
        (QWEN, ["all:0-9=ram", "all:10-19=gpu0", "all:20-47=gpu1"], "-ngl 39 -ts 10,29"),
        (QWEN, ["/ffn_up/:5-7=ram"], r"-ngl 999 -ot 'blk\.[5-7]\.ffn_up_exps\b=CPU'"),
        ("llama-3-8b", ["ffn:0-3=ram"], "-ngl 999 -ncffn 4"),
        ("qwen3.8-flash-next", ["embeddings=ram"], "-ngl 999 -c 4096 -lzm off"),
    ],
)  # fmt: skip
def test_the_flags_that_rules_come_to(model, place, flags):
    result = sim.predict(model, TWO_CARDS, "-c 4096", place=place)
    assert result.flags.startswith(flags)
    assert lacks_flags(result) == []


def test_the_first_rule_wins_and_the_engines_flags_place_the_rest(pc):
    result = sim.predict(
        MODEL, pc, "-ncmoe 30 -c 4096", place=["experts:0-1=gpu", "experts:0-3=nvme"]
    )
    embedding = sim.predict(MODEL, pc, "-ngl 99 -c 4096").memory.host.weights_mib
    assert result.memory.disk_mib == pytest.approx(2 * BLOCK_MIB)
    assert result.memory.host.weights_mib == pytest.approx(embedding + 26 * BLOCK_MIB)


def test_the_drive_takes_no_ram_and_is_read_on_every_step(moesim):
    place = ["--place", "experts:0-11=nvme", "--place", "experts:12-25=ram"]
    arguments = ["predict", MODEL, "--gpu", "3090", "--ram", "32GB", *place]
    ran = moesim(*arguments, "--json", "--", "-c", "4096")
    result = ran.json
    assert (result["outcome"], result["flags"]) == ("ok", "-ngl 999 -ncmoe 26 -c 4096")
    assert result["memory"]["disk_mib"] == pytest.approx(12 * BLOCK_MIB)
    assert result["decode"]["disk_mib_per_token"] == pytest.approx(12 * BLOCK_MIB * 4 / 128)
    assert "no flags for --place experts:0-11=nvme." in ran.err
    assert "Drive" in moesim(*arguments).out


@pytest.mark.parametrize(
    ("tier", "terms"),
    [
        ("ram", {"ram"}),
        ("stream", {"pcie"}),
        ("shared", {"shared_memory"}),
        ("nvme", {"ram", "nvme"}),
    ],
)
@pytest.mark.parametrize("part", ["experts:0-9", "attention", "output"])
def test_each_tier_spends_its_time_on_its_own_link(pc, part, tier, terms):
    result = sim.predict("gpt-oss-20b", pc, "-c 4096", place=f"{part}={tier}")
    used = {
        term for term in ("ram", "pcie", "shared_memory", "nvme") if result.decode.seconds[term]
    }
    assert used == terms
    assert bool(lacks_flags(result)) == (tier != "ram")
    assert any(f"the tier {tier}" in warning for warning in result.warnings) == (tier != "ram")


def test_streamed_weights_need_room_on_the_card_and_shared_ones_cannot_page(pc):
    stream, shared = (
        sim.predict(MODEL, pc, "-c 4096 -ub 8", place=f"experts={t}") for t in ("stream", "shared")
    )
    assert shared.memory.gpus[0].compute_mib < BLOCK_MIB / 4 < stream.memory.gpus[0].compute_mib
    small = sim.machine(gpu="3090", ram="32GB")
    outcomes = [
        sim.predict(MODEL, small, "-c 4096", place=f"experts={t}").outcome
        for t in ("stream", "shared")
    ]
    assert outcomes == ["paging", "oom"]


def test_all_takes_the_cache_to_the_device_that_computes(pc):
    def context(rule):
        memory = sim.predict(QWEN, pc, "-c 4096", place=rule).memory
        return memory.gpus[0].context_mib, memory.host.context_mib

    assert context("all=nvme") == context("all=ram") == context("cache=stream") == (0, 384)
    assert context("all=stream") == (384, 0)
    assert context("cache:0-11=nvme") == (288, 0)


def test_a_tied_embedding_moves_without_its_output_matrix_which_no_flag_can_say(pc):
    model = synthetic_model(tied=True)
    plain, moved = (sim.predict(model, pc, "-c 4096", place=p) for p in (None, "embeddings=nvme"))
    assert moved.memory.gpus[0].weights_mib == plain.memory.gpus[0].weights_mib
    assert (moved.memory.host.weights_mib, bool(lacks_flags(moved))) == (0, True)


def test_other_engines_get_their_own_flags_or_a_warning(pc):
    def run(engine, rule):
        return sim.predict(f"{QWEN}:FP8", pc, "-c 4096", engine=engine, place=rule)

    streamed = run("vllm", "experts:0-23=stream")
    assert "--cpu-offload-gb 13.5 --cpu-offload-params experts" in streamed.flags
    assert "LLAMA_ARG_N_CPU_MOE=24" in run("ollama", "experts:0-23=ram").flags
    assert "--cpu-expert-layers 24" in run("lmstudio", "experts:0-23=ram").flags
    assert lacks_flags(streamed) == []
    assert lacks_flags(run("vllm", "experts:0-23=ram"))
    assert lacks_flags(run("lmstudio", "attention=ram"))


def test_sweep_and_batch_take_it(pc, moesim, tmp_path):
    place = ["experts:0-3=nvme"]
    single = sim.predict(MODEL, pc, "-ncmoe 30 -c 4096", place=place)
    swept = sim.sweep(MODEL, pc, "-c 4096", place=place, n_cpu_moe=[28, 30], nvme_gbs=[1, 6])
    assert swept["decode_tok_s"][-1] == pytest.approx(single.decode.tok_s)
    assert list(swept["disk_mib"]) == pytest.approx([4 * BLOCK_MIB] * 4)
    varied = moesim("sweep", MODEL, *PC, "--place", *place, "--vary", "depth=0,9", "--json")
    assert varied.json["columns"]["disk_mib"] == pytest.approx([4 * BLOCK_MIB] * 2)

    record = {"hardware": {"gpus": ["RTX 3090"]}, "model": MODEL, "flags": "-cmoe -c 4096"}
    path = tmp_path / "runs.jsonl"
    path.write_text("\n".join(json.dumps(record | {"place": p}) for p in (place, None, ["x"])))
    own, given, bad = map(
        json.loads, moesim("batch", path, "--place", "experts:0=nvme").out.splitlines()
    )
    assert [one["memory"]["disk_mib"] for one in (own, given)] == pytest.approx(
        [4 * BLOCK_MIB, BLOCK_MIB]
    )
    assert "WHAT[:BLOCKS]=WHERE" in bad["error"]


def test_the_map_shows_each_tier(pc):
    place = ["experts:0-1=nvme", "experts:2=ram", "experts:3=stream", "experts:4=shared"]
    traces = sim.predict(MODEL, pc, "-c 4096", place=place).plots()[1].data
    row = traces[0].y.index("ffn_up_exps")
    blocks = {
        t.name.partition(":")[0]: [x for x, z in zip(t.x, t.z[row], strict=True) if z]
        for t in traces
    }
    assert blocks == {
        "GPU 0": [*range(5, 36)],
        "nvme": [0, 1],
        "ram": [2],
        "stream": [3],
        "shared": [4],
    }


@pytest.mark.parametrize(
    ("rule", "warning"),
    [
        ("ffn=ram", "matches nothing"),
        ("/nothing/=ram", "matches nothing"),
        ("experts:3=gpu", "shadowed"),
    ],
)
def test_a_rule_that_changes_nothing_is_warned_of(pc, rule, warning):
    warnings = sim.predict(MODEL, pc, "-c 4096", place=["experts=ram", rule]).warnings
    assert [text for text in warnings if rule in text and warning in text]


@pytest.mark.parametrize(
    ("rule", "cause"),
    [
        ("experts=ssd", "unknown tier 'ssd'"),
        ("experts=", "unknown tier ''"),
        ("expert=ram", "Did you mean experts"),
        ("experts:30-36=ram", "block 36 is past the end: gpt-oss-120b has blocks 0 to 35"),
        ("experts:0-999999999=ram", "block 999999999 is past the end"),
        ("experts:9-2=ram", "not a list of blocks"),
        ("experts:=ram", "not a list of blocks"),
        ("experts=gpu1", "there is no gpu1: the machine has 1 GPU"),
        ("output:3=ram", "belongs to no block"),
        ("experts", "WHAT[:BLOCKS]=WHERE"),
        ("/(/=ram", "not a valid regular expression"),
    ],
)
def test_bad_rules(moesim, rule, cause):
    ran = moesim("predict", MODEL, *PC, "--place", rule)
    assert (ran.status, ran.out) == (2, "")
    assert cause in ran.err
    assert f"--place {rule}" in ran.err


def test_rules_that_this_machine_or_study_cannot_follow(pc):
    with pytest.raises(sim.InputError, match="stream needs a GPU"):
        sim.predict(MODEL, sim.machine(cpu="7950X"), place="experts=stream")
    with pytest.raises(sim.InputError, match="hidden from the engine"):
        sim.predict(MODEL, TWO_CARDS, "CUDA_VISIBLE_DEVICES=0", place="experts:3=gpu1")
    with pytest.raises(sim.InputError, match="chooses the placement"):
        sim.plan(MODEL, pc, place="experts=ram")


@pytest.mark.parametrize(("place", "is_kept"), [("embeddings=nvme", True), ("cache:0=ram", False)])
def test_only_a_rule_inside_the_blocks_ends_the_pipeline(place, is_kept):
    plain, placed = (
        sim.predict(QWEN, TWO_CARDS, "-ngl 999 -c 16384", prompt=8192, place=rules).prefill.seconds
        for rules in (None, place)
    )
    assert (placed["gpu_compute"] < 1.05 * plain["gpu_compute"]) == is_kept


def test_without_a_split_the_main_gpu_takes_everything():
    result = sim.predict(QWEN, TWO_CARDS, "-sm none -c 4096", place="all=gpu1")
    assert "-mg 1" in result.flags
    assert not lacks_flags(result)


def test_shared_weights_beyond_the_ram_are_not_said_to_page():
    small = sim.machine(gpu="RTX 3090", ram="32GB")
    result = sim.predict(MODEL, small, "-c 4096", place="experts=shared")
    (warning,) = [warning for warning in result.warnings if warning.startswith("RAM is")]
    assert (result.outcome, "page" in warning) == ("oom", False)


def test_the_cpu_is_not_taken_for_a_misspelt_gpu(pc):
    with pytest.raises(sim.InputError, match="Did you mean ram"):
        sim.predict(MODEL, pc, place="experts=cpu")


def test_the_rules_of_a_batch_follow_a_records_own():
    hardware = {"gpus": ["RTX 3090"], "ram_gib": 64}
    record = {"model": QWEN, "hardware": hardware, "flags": "-c 4096", "place": "experts:0-9=gpu"}
    (answer,) = batch(json.dumps(record), place=["experts=ram"])
    record["place"] = "experts:10-47=ram"
    assert answer["memory"] == next(batch(json.dumps(record)))["memory"]
