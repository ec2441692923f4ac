"""Each engine's rules, as its present source has them."""

import pytest

import simulator as sim

MODEL = "gpt-oss-120b"


def warned(result, *words):
    return any(all(word in warning for word in words) for warning in result.warnings)


def host_blocks(result):
    layout = result._loaded.schedule.layout
    table = layout.model.table
    return sorted({*table.layer[table.is_expert & (layout.stored.tensors == layout.devices.host)]})


@pytest.fixture(scope="module")
def two_cards():
    return sim.machine(gpu="2x RTX 3090", cpu="7950X", ram="128GB", desktop_mib=0)


@pytest.mark.parametrize(
    ("flags", "instead"),
    [
        ("--no-mmap", "-lm none"),
        ("--mlock", "-lm mmap+mlock"),
        ("-dio", "-lm dio"),
        ("-fa", "-fa on"),
        ("-no-fa", "-fa off"),
        ("--draft-max 4", "--spec-draft-n-max"),
        ("-dt 0.1", "leave it out"),
        ("-ctk q8_0 -ctv q4_0", "for both"),
        ("-ctk iq4_nl -ctv iq4_nl", "q4_0"),
        ("LLAMA_ARG_NO_MMAP=1", "LLAMA_ARG_LOAD_MODE=none"),
        ("-rtr", "no option for -rtr"),
    ],
)
def test_an_old_spelling_or_a_slow_value_is_predicted_with_what_to_write(pc, flags, instead):
    assert warned(sim.predict(MODEL, pc, f"{flags} -cmoe -c 4096"), instead)


def test_refusals_follow_the_build(pc, moesim):
    assert sim.predict(MODEL, pc, "--no-mmap -ncmoe 26 -c 4096", build="b9222").warnings == []
    assert warned(sim.predict(MODEL, pc, "-lm none -cmoe", build="b9222"), "--no-mmap")
    pasted = [
        "predict",
        MODEL,
        "--gpu",
        "3090",
        "--command",
        "llama-server --no-mmap -cmoe -c 4096",
    ]
    assert "refuse" in moesim(*pasted).err
    assert "refuse" not in moesim(*pasted, "--build", "b9222").err
    same = [sim.predict(MODEL, pc, f"{mode} -cmoe") for mode in ("--no-mmap", "-lm none")]
    assert (same[0].prefill, same[0].flags) == (same[1].prefill, same[1].flags)


def test_a_negative_variable_counts_whatever_its_value(pc):
    assert "-nkvo" in sim.predict(MODEL, pc, "LLAMA_ARG_NO_KV_OFFLOAD=0 -c 4096").flags


@pytest.mark.parametrize(
    ("cpu", "system", "options", "threads"),
    [
        ("14700K", "linux", {}, 8),
        ("14700K", "windows", {}, 20),
        ("285K", "linux", {}, 4),
        ("7950X", "linux", {"flags": "-t -1"}, 32),
        ("7950X", "linux", {"flags": "-t 0"}, 32),
        ("7950X", "linux", {"engine": "koboldcpp"}, 15),
        ("14700K", "linux", {"engine": "koboldcpp"}, 8),
        ("7950X", "linux", {"engine": "ollama", "flags": "num_thread=0"}, 16),
    ],
)
def test_default_threads(cpu, system, options, threads):
    result = sim.predict("gpt-oss-20b", sim.machine(cpu=cpu, os=system), **options)
    assert result._loaded.schedule.runtime.threads == (threads,)


def test_an_integrated_gpu_loads_without_mmap_and_so_cannot_page():
    halo = sim.machine(unified="Strix Halo", ram="32GB", backend="vulkan")
    flags = "-ngl 99 -cmoe -c 4096"
    assert sim.predict(MODEL, halo, flags).outcome == "oom"
    assert sim.predict(MODEL, halo, f"{flags} -lm mmap").outcome == "paging"
    assert sim.predict(MODEL, sim.machine(unified="M4 Max", ram="36GB"), flags).outcome == "paging"
    big = sim.machine(unified="Strix Halo", ram="128GB")
    assert sim.predict("qwen3.8-flash-next", big, "-c 4096").memory.host.lazy_mib == 0


def test_newer_flags_change_the_answer(pc):
    assert "-c 16000" in sim.predict(MODEL, pc, "--kv-unified-per-slot 4000 -cmoe").flags
    assert "-c 262144 -b 32768 -ub 2048" in sim.predict(MODEL, pc, "--gpt-oss-120b-default").flags
    late = sim.predict(MODEL, pc, "GGML_OP_OFFLOAD_MIN_BATCH=1024 -cmoe -c 4096")
    assert late.prefill.seconds["pcie"] == 0


def test_a_planned_draft_is_asked_for_by_its_type(pc):
    planned = sim.plan("qwen3-32b", pc, draft="qwen3-0.6b")
    assert "--spec-type draft-simple -hfd unsloth/Qwen3-0.6B-GGUF:Q4_K_M" in planned.command
    old = sim.plan("qwen3-32b", pc, draft="qwen3-0.6b", draft_tokens=5, build="b7000").command
    assert "--spec-type" not in old
    assert "--draft-max 5" in old


def test_the_server_drops_a_draft_without_a_type(pc):
    flags = "-ngl 99 -c 4096 -md Qwen3-0.6B-Q8_0.gguf"
    dropped = sim.predict("qwen3-32b", pc, flags)
    assert dropped.speculation is None
    assert warned(dropped, "--spec-type draft-simple")
    assert sim.predict("qwen3-32b", pc, f"{flags} --spec-type ngram-mod,draft-simple").speculation
    assert sim.predict("qwen3-32b", pc, flags, build="b7000").speculation


def test_a_drafts_cache_has_its_own_type(pc):
    def draft_mib(flags):
        both, main = (
            sim.predict("qwen3-8b", pc, f"-ngl 99 -c 8192 {flags}", draft=draft).memory.gpus[0]
            for draft in ("qwen3-0.6b", None)
        )
        return both.context_mib - main.context_mib

    assert draft_mib("-ctk q8_0 -ctv q8_0") == pytest.approx(28 * 8192 * 2 * 1024 * 2 / 2**20)
    assert draft_mib("-ctkd q8_0 -ctvd q8_0") == pytest.approx(896 * 8.5 / 16, abs=3)


def test_mtp_loads_the_copies_that_its_file_has(pc):
    model = sim.load_model("glm-4.5-air:Q4_K_S")
    block = sum(tensor.n_bytes for tensor in model.tensors if tensor.block == 46) / 2**20

    def weights(**options):
        memory = sim.predict(model, pc, "-ngl 99 -ncmoe 40 -c 4096", **options).memory
        return memory.gpus[0].weights_mib + memory.host.weights_mib

    assert weights(draft="mtp") - weights() == pytest.approx(block)


def test_only_mtp_keeps_recurrent_states_to_roll_back_to(pc):
    def context(draft):
        result = sim.predict("qwen3.5-35b-a3b", pc, "-cmoe -c 4096 -np 1", draft=draft)
        return result.memory.gpus[0].context_mib

    assert context("mtp") - context(None) == pytest.approx(3 * 62.81 + 8, abs=0.1)
    assert context("qwen3-0.6b") - context(None) == pytest.approx(448)


def test_the_expert_cache_goes_only_to_cards_with_host_experts(two_cards):
    plain, cached = (
        sim.predict(MODEL, two_cards, f"-ngl 99 -ncmoe 14 -ts 1,1 -c 4096 {cache}").memory.gpus
        for cache in ("", "--moe-cache-mib 8000")
    )
    gained = [
        after.context_mib - before.context_mib for before, after in zip(plain, cached, strict=True)
    ]
    assert gained == pytest.approx([8000, 0], abs=15)


def test_the_server_shows_what_its_prompt_cache_and_checkpoints_can_take(pc):
    def host(flags="", model="qwen3.5-122b-a10b", **options):
        memory = sim.predict(model, pc, f"-cmoe -c 32768 {flags}", **options).memory.host
        return memory.prompt_cache_mib, memory.checkpoints_mib

    assert host() == pytest.approx((8192, 32 * 149), abs=3)
    assert host("-np 2 -cram 100 -ctxcp 4") == pytest.approx((100, 8 * 149), abs=1)
    assert host(model="qwen3-30b-a3b") == (8192, 0)
    assert host(engine="llama-bench") == (0, 0)


def test_plan_sizes_them_to_the_ram_that_is_left():
    small = sim.machine(gpu="RTX 3060", cpu="5600X", ram="32GB")
    model, flags = "qwen3.6-35b-a3b:Q8_0", "-c 65536"
    assert warned(sim.predict(model, small, f"{flags} -ncmoe 34"), "caches can outgrow", "-cram")
    planned = sim.plan(model, small, flags)
    host = planned.best.memory.host
    assert "-cram" in planned.command
    assert 0 < host.prompt_cache_mib + host.checkpoints_mib <= 30 * 1024 - host.total_mib
    assert not warned(planned.best, "caches can outgrow")
    assert "-cram 8192" in sim.plan(model, small, f"{flags} -cram 8192").command


def test_iks_n_cpu_moe_takes_each_cards_last_blocks(pc, two_cards):
    def blocks(machine, flags, **options):
        return host_blocks(sim.predict(MODEL, machine, f"{flags} -c 4096", engine="ik", **options))

    assert blocks(pc, "-ncmoe 3") == [33, 34, 35]
    assert blocks(two_cards, "-ncmoe 4 -ts 18,19") == [16, 17, 34, 35]
    assert blocks(pc, "-ngl 99 -ncmoe 3", build="2026-01") == [0, 1, 2]
    assert "-ncmoe" not in sim.plan(MODEL, two_cards, engine="ik").command


def test_iks_window_layers_keep_the_full_context(pc):
    def context(model, flags=""):
        return (
            sim.predict(model, pc, f"-cmoe -c 32768 {flags}", engine="ik")
            .memory.gpus[0]
            .context_mib
        )

    assert context(MODEL) == context(MODEL, "--swa-compress") == 32768 * 73728 / 2**20
    assert context("laguna-s-2.1", "--swa-compress") == 1680


@pytest.mark.parametrize(("model", "tokens"), [(MODEL, 1024), ("qwen3-next-80b-a3b", 1639)])
def test_ik_uploads_experts_only_for_large_batches(pc, model, tokens):
    below, at = (
        sim.predict(model, pc, f"-cmoe -c 4096 -ub {n}", engine="ik", prompt=n).prefill.seconds
        for n in (tokens - 1, tokens)
    )
    assert below["pcie"] == 0 == at["cpu_compute"]
    assert at["pcie"] > 0 < below["cpu_compute"]


def test_iks_speculation_and_offload_policy_are_read(pc):
    result = sim.predict("glm-4.5-air", pc, "-cmoe --spec-type mtp:n_max=2 -op 28,0", engine="ik")
    assert result.speculation
    assert "-op -1,0" in result.flags
    assert "--spec-type mtp:n_max=2" in result.flags


def test_vllms_defaults_and_filters(pc):
    def predict(flags, machine=pc):
        return sim.predict(
            "qwen3-30b-a3b:FP8", machine, f"--max-model-len 4096 {flags}", engine="vllm"
        )

    gpu = predict("--cpu-offload-gb 12").memory.gpus[0]
    assert gpu.total_mib == pytest.approx(gpu.capacity_mib)
    assert (
        predict("--max-model-len 32768", sim.machine(gpu="H100"))._loaded.schedule.context.ubatch
        == 8192
    )
    whole, filtered, ignored = (
        predict(f"--offload-group-size 2 {names}").memory.host.weights_mib
        for names in ("", "--offload-params experts", "--cpu-offload-params experts")
    )
    assert filtered < whole == ignored


def test_ollama_runs_hybrid_models_one_sequence_at_a_time(pc):
    result = sim.predict(
        "qwen3.5-35b-a3b", pc, "OLLAMA_NUM_PARALLEL=4 num_ctx=8192", engine="ollama"
    )
    assert result._loaded.schedule.context.n_ctx == 8192
    assert sim.predict("glm-4.5-air", pc, "draft_num_predict=2", engine="ollama").speculation


def test_lm_studio_gets_the_names_of_its_settings(pc):
    planned = sim.plan(MODEL, pc, "-c 16384", engine="lmstudio")
    forced = planned.settings["Number of layers for which to force MoE weights onto CPU"]
    assert int(forced) == len(host_blocks(planned.best)) > 0
    assert planned.settings["Context Length"] == "16384"
    assert "GPU Offload" in repr(planned)
