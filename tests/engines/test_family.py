"""The rules of the programs around llama.cpp, and which of their flags are worth a warning."""

from dataclasses import replace

import pytest

import simulator as sim
from simulator.engines import notes
from simulator.engines.parser import known_flags, parse_flags
from simulator.engines.registry import engine_started_by, engines, find_engine
from simulator.errors import InputError, RefusedError
from simulator.readers.jobs import job_from_parts
from simulator.studies.commands import command_of
from simulator.studies.stages import load

SMALL, LARGE = "gpt-oss-20b", "gpt-oss-120b"
PAIR = sim.machine(gpu="2x RTX 3090", cpu="7950X", ram="128GB", desktop_mib=0)


def loaded(engine, words, machine=PAIR, model=SMALL, program=""):
    """Load a command that starts this engine."""
    engine = find_engine(engine)
    parsed = replace(parse_flags(words.split(), engine, is_own_command=True), program=program)
    return load(job_from_parts(sim.load_model(model), machine, engine, parsed, {}, {}))


def layers(result):
    home = result._loaded.schedule.layout.home
    return [int((home == card).sum()) for card in (0, 1)]


@pytest.mark.parametrize(
    ("engine", "harmless", "matters"),
    [
        ("llama-server", "LLAMA_ARG_ENDPOINT_METRICS=1 --agent -l 15+1", "--fim-qwen-1.5b-default"),
        ("llama-server", "LLAMA_ARG_EMBEDDINGS=0 --log-verbose", "LLAMA_ARG_EMBEDDINGS=1"),
        ("llama-bench", "-pg 512,128 -embd 0 --output-err md", "-embd 1"),
        ("ik", "-gr -ptcall -dr --minilog", "--merge-qkv"),
        ("koboldcpp", "--jinja_tools --sdthreads 4 --reqtimeout 9", "--whispermodel a.bin"),
        ("ollama", "temperature=0.2 num_predict=9 OLLAMA_HOST=a", "OLLAMA_GPU_OVERHEAD=5"),
        ("llama-cpp-python", "--root_path /a --logits_all False", "--numa True"),
        ("tensorsharp", "--max-tokens 9 --top-k 3", "--kv-cache-dtype q8_0"),
        ("lmstudio", "-y --exact --ttl 9", "--lora a"),
    ],
)
def test_only_a_flag_that_can_change_the_answer_is_warned_of(engine, harmless, matters):
    quiet, loud = (
        parse_flags(words.split(), find_engine(engine), is_own_command=True).warnings
        for words in (harmless, matters)
    )
    assert quiet == []
    assert [type(note) for note in loud] == [notes.NotModelled]


@pytest.mark.parametrize("name", engines())
def test_no_list_hides_a_flag_of_the_engines_own(name):
    engine = engines()[name]
    own = {key for key, flag in known_flags(engine).items() if flag in engine.syntax.flags}
    assert not own & (engine.syntax.harmless | engine.syntax.warned)
    assert not engine.syntax.harmless & engine.syntax.warned


def test_the_single_program_gets_its_verb():
    assert find_engine("llama serve").tool == "server"
    assert find_engine("llama client").tool == "cli"
    bench = loaded("llama-bench", "-ngl 99", program="bin/llama")
    assert command_of(bench, "posix").startswith("bin/llama bench -")


def test_a_plan_mentions_the_single_program_only_for_llama_cpp(pc):
    assert "`llama serve`" in repr(sim.plan(SMALL, pc))
    assert "`llama serve`" not in repr(sim.plan(SMALL, pc, engine="ik"))


@pytest.mark.parametrize("engine", ["llama-server", "ollama", "koboldcpp", "llama-cpp-python"])
def test_a_revision_on_the_hub_is_downloaded_first(engine):
    at_revision = loaded(engine, "")
    model = replace(at_revision.job.model, location="hf://o/r@dev/a.gguf")
    at_revision.job = replace(at_revision.job, model=model)
    assert "<path to hf://o/r@dev/a.gguf>" in command_of(at_revision, "posix")


def test_iks_fit_empties_each_cards_last_blocks_and_keeps_the_context():
    result = sim.predict(LARGE, PAIR, "--fit --fit-margin 3000 -c 8192", engine="ik")
    layout = result._loaded.schedule.layout
    table = layout.model.table
    on_host = set(table.layer[table.is_expert & (layout.stored.tensors == layout.devices.host)])
    first = layers(result)[0]
    assert {first - 1, 35} <= on_host
    assert not {0, first} & on_host
    for gpu in result.memory.gpus:  # A block's experts take 1,614 MiB.
        assert 2500 < gpu.capacity_mib - gpu.total_mib < 3000 + 1614
    assert "-c 8192" in result.flags
    assert "--fit" not in result.flags
    with pytest.raises(RefusedError, match="refuses --fit"):
        sim.predict(LARGE, PAIR, "--fit -ncmoe 3", engine="ik")
    assert sim.predict(LARGE, PAIR, "--fit -c 8192", engine="ik", build="2026-02").warnings


def test_iks_split_is_of_bytes_since_march_2026():
    """The output layer with its logits weighs as much as five of the 48 blocks, at this batch."""
    flags = "-ngl 99 -ts 1,1 -c 4096 -b 4096 -ub 4096"
    now, then = (
        layers(sim.predict("qwen3-30b-a3b", PAIR, flags, engine="ik", build=build))
        for build in (None, "2026-02")
    )
    assert (now, then) == ([27, 22], [25, 24])


def test_the_split_that_a_plan_writes_down_keeps_iks_own_layout():
    flags = "-c 4096 -b 4096 -ub 4096"
    unsplit = loaded("ik", flags, model="qwen3-30b-a3b")
    shares = unsplit.job.engine.usual_split(unsplit.job, unsplit.schedule.layout)
    split = loaded("ik", f"{flags} -ts {shares[0]},{shares[1]}", model="qwen3-30b-a3b")
    assert split.schedule.layout.home.tolist() == unsplit.schedule.layout.home.tolist()


def test_ik_once_offloaded_nothing_unasked(pc):
    now, then = (
        sim.predict(SMALL, pc, "-c 4096", engine="ik", build=build).memory.gpus[0].weights_mib
        for build in ("2026-08", "2026-07")
    )
    assert now > 10_000
    assert then == 0


def test_ik_warns_of_a_missing_loader_and_of_a_bare_flash_flag(pc):
    def warnings(model, flags="", **options):
        return " ".join(sim.predict(model, pc, f"-c 4096 {flags}", engine="ik", **options).warnings)

    assert "nemotron_h_moe" in warnings("nemotron-3-nano-30b-a3b")
    assert "-fa on" in warnings(SMALL, "-fa")
    assert warnings(SMALL, "-fa", build="2025-11-01") == ""


def test_a_flag_that_only_the_fork_has_tells_it():
    assert engine_started_by("llama-server", ["-khad"], "", []).about.name == "ik_llama.cpp"
    assert engine_started_by("llama-server", ["--fit", "--tfs"], "", []).about.is_reference


@pytest.mark.parametrize(
    ("words", "cards"),
    [("", 0), ("--backend ggml_cuda", 1), ("--backend ggml_cuda --layer-split 2", 2)],
)
def test_tensorsharp_uses_only_the_cards_that_it_is_told_to(words, cards):
    one = loaded("tensorsharp", words)
    assert len(one.schedule.layout.group) == cards
    assert command_of(one, "posix").endswith(words)


def test_tensorsharps_values_are_checked():
    with pytest.raises(InputError, match="number of cards"):
        loaded("tensorsharp", "--layer-split 65")
    assert loaded("tensorsharp", "--backend mlx").job.warnings[0].value == "mlx"


def test_tensorsharp_stops_at_llama_cpps_flags():
    assert loaded("tensorsharp", "-c 4096").job.warnings[0].instead == ("MAX_CONTEXT",)


def test_ollama_spreads_a_model_or_takes_the_card_that_it_is_told():
    assert loaded("ollama", "").schedule.layout.group == (0,)
    assert loaded("ollama", "main_gpu=1").schedule.layout.group == (1,)
    spread = loaded("ollama", "OLLAMA_SCHED_SPREAD=1 temperature=0.2")
    assert spread.schedule.layout.group == (0, 1)
    command = command_of(spread, "posix")
    assert "OLLAMA_SCHED_SPREAD=1" in command
    assert "PARAMETER temperature 0.2" in command


@pytest.mark.parametrize(
    ("version", "month"), [("0.6.2", "2025-03"), ("0.11", "2025-08"), ("0.31.1", "2026-06")]
)
def test_an_ollama_version_has_the_date_of_its_series(version, month):
    assert find_engine("ollama", version).build.date.startswith(month)


def test_lm_studios_other_choices_have_the_names_of_its_window(pc):
    planned = sim.plan(LARGE, pc, "-ot up=CPU", engine="lmstudio")
    assert "no option for -ot" in " ".join(planned.best.warnings)
    assert any("Physical Batch Size" in choice.settings for choice in planned.runners_up)
    assert "-ub" not in repr(planned)


def test_lm_studios_ratio_of_experts_counts_blocks(pc):
    result = sim.predict(SMALL, pc, "--gpu max --cpu-expert-ratio 0.25", engine="lmstudio")
    assert "--cpu-expert-layers 6" in result.flags
