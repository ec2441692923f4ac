"""What an engine decides by itself, and that one engine's rules do not reach another."""

import pytest

import simulator as sim
from simulator.engines.scheduling import places_itself
from simulator.readers.jobs import make_job
from simulator.studies.nearest import _host_share

PC = sim.machine(gpu="RTX 3090", cpu="7950X", ram="128GB")


def schedule(model, flags, machine=PC, **options):
    return sim.predict(model, machine, flags, **options)._loaded.schedule


@pytest.mark.parametrize(
    ("flags", "options", "expected"),
    [
        ("-c 8192", {}, True),
        ("", {"engine": "koboldcpp"}, True),
        ("-ngl 99", {}, False),
        ("-ncmoe 20", {}, False),
        ("--fit off", {}, False),
        ("", {"place": "experts=ram"}, False),
        ("", {"build": "b7000"}, False),
        ("", {"engine": "vllm"}, False),
    ],
)
def test_an_engine_places_the_model_only_if_it_can_and_the_user_has_not(flags, options, expected):
    assert places_itself(make_job("gpt-oss-20b", PC, flags, **options)) is expected


def test_ollama_takes_a_larger_batch_only_for_a_long_context_with_room_to_spare():
    def batch(model, ctx):
        return schedule(model, f"num_ctx={ctx}", engine="ollama").context.ubatch

    assert batch("gpt-oss-20b", 4096) == 512
    assert batch("gpt-oss-20b", 8192) == 1024
    assert batch("gpt-oss-120b", 8192) == 512


def test_in_older_builds_attention_sinks_on_the_host_end_flash_attention():
    def uses_it(layers, build):
        return schedule("gpt-oss-20b", f"-ngl {layers} -c 4096", build=build).context.flash_attn

    assert not uses_it(10, "b9222")
    assert uses_it(99, "b9222")
    assert uses_it(10, "current")


def test_an_old_vllm_does_not_take_the_rules_of_the_llama_cpp_of_its_day():
    old, new = (
        sim.predict("gpt-oss-20b", PC, "--max-model-len 32768", engine="vllm", build=build)
        for build in ("2025-03", "current")
    )
    assert old._loaded.footprint.buffers.total[0] == new._loaded.footprint.buffers.total[0]


def test_vllms_offload_budget_is_for_each_card():
    pair = sim.machine(gpu="2x RTX 3090", ram="128GB")
    flags = "-tp 2 --cpu-offload-gb 5 --max-model-len 4096"
    layout = schedule("qwen3-30b-a3b:FP8", flags, pair, engine="vllm").layout
    assert layout.model.table.n_bytes[layout.off_gpus].sum() / 2**30 == pytest.approx(10, abs=0.3)


@pytest.mark.parametrize(
    ("flags", "share"),
    [
        ("-ngl 99", 0),
        ("-ngl 18", 0.25),
        ("--n-cpu-moe 6", 0.25),
        ("--cpu-moe", 1),
        (r'-ot "blk\.[0-5]\.ffn_.*_exps=CPU"', 0.25),
        (r'-ot "blk\.[0-5]\.=CUDA0" -ot exps=CPU', 0.75),
    ],
)
def test_a_measured_runs_flags_are_read_as_the_engine_reads_them(flags, share):
    record = {"hardware": {"unified": "M4"}, "engine": {"name": "llama.cpp"}, "flags": flags}
    assert _host_share(record, sim.load_model("gpt-oss-20b")) == share
