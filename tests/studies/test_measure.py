import json
import os
import shutil
import sys
from contextlib import nullcontext

import pytest
from helpers import PC, synthetic_model, write_gguf

import simulator as sim
from simulator.readers.calibration import load_calibration
from simulator.readers.model.spec import spec_text
from simulator.readers.runs.formats.named_hardware import card_of
from simulator.studies.batch import batch
from simulator.studies.measuring.cards import check_cards

REAL_BENCH = shutil.which("llama-bench")
posix_only = pytest.mark.skipif(os.name == "nt", reason="the stand-in is a script")
# It answers from a table of this machine's true speeds, and acts up as FAULTS says.
STAND_IN = """#!{python}
import json, os, signal, sys, time
words = sys.argv[1:]
value = lambda flag: int(words[words.index(flag) + 1]) if flag in words else 0
with open({log!r}, "a+") as log:
    log.write(json.dumps(words) + "\\n")
    log.seek(0)
    fault = {faults!r}.get(len(log.readlines()))
if fault == "crash":
    sys.exit("ggml: error: out of memory")
if fault == "interrupt":
    os.kill(os.getppid(), signal.SIGINT)
if fault in ("hang", "interrupt"):
    time.sleep(60)
speed = {speeds!r}[value("-ncmoe"), value("-d"), value("-n") > 0]
print(json.dumps(dict(
    n_gpu_layers=value("-ngl"), n_cpu_moe=value("-ncmoe"), n_prompt=value("-p"), n_gen=value("-n"),
    n_depth=value("-d"), flash_attn=1, avg_ts=speed, backends="CUDA", model_filename=words[1],
    gpu_info={cards!r},
)))
"""
TRUTH = {"version": 2, "rigs": {"x": {"host_memory": 1.8, "link": 1.4}}}
SMALL_CARD = ["--set", "vram_gib=4", *PC]


@pytest.fixture
def rig(tmp_path):
    """A model that half fits, and a way to make the stand-in."""
    (folder := tmp_path / "home" / "someone").mkdir(parents=True)
    shape = {"blocks": 8, "width": 2048, "experts": 128, "used": 8, "inner": 1024}
    file = write_gguf(folder / "private.gguf", synthetic_model(**shape))
    machine = sim.machine(gpu="RTX 3090", cpu="7950X", ram="64GB DDR5-6000", vram_gib=4)
    (truth := tmp_path / "truth.json").write_text(json.dumps(TRUTH))

    def true(n, depth, calibration=truth):
        options = {"engine": "llama-bench", "depth": depth, "calibration": calibration}
        return sim.predict(file, machine, f"-ngl 99 -fa 1 -ncmoe {n}", **options)

    speeds = {
        (n, depth, is_decode): getattr(true(n, depth), "decode" if is_decode else "prefill").tok_s
        for n in range(9)
        for depth in (0, 8192)
        for is_decode in (False, True)
    }

    def arguments(cards="NVIDIA GeForce RTX 3090", **faults):
        program, log = tmp_path / "llama-bench", str(tmp_path / "calls")
        numbered = {number: fault for fault, number in faults.items()}
        text = STAND_IN.format(
            python=sys.executable, log=log, faults=numbered, speeds=speeds, cards=cards
        )
        program.write_text(text)
        program.chmod(0o755)
        return ["measure", file, *SMALL_CARD, "--llama-bench", program, "-o", tmp_path / "c.json"]

    return arguments, true


def calls(tmp_path):
    return [json.loads(line) for line in (tmp_path / "calls").read_text().splitlines()]


def entry(tmp_path):
    return load_calibration(tmp_path / "c.json").rigs["my-machine"]


@posix_only
def test_it_shows_and_runs_only_what_fits_and_finds_the_true_factors(moesim, rig, tmp_path):
    arguments, true = rig
    ran = moesim(*arguments(), "--share", tmp_path / "runs.jsonl")
    assert ran.status == 0, ran.err
    assert 3 <= len(calls(tmp_path)) == entry(tmp_path).runs <= 8
    for words in calls(tmp_path):
        assert " ".join(words) in ran.err
        assert not {"-fitc", "-fitt"} & set(words)  # either makes it place the model afresh
        assert true(words[words.index("-ncmoe") + 1], 0).outcome == "ok"
    assert any("-d" in words for words in calls(tmp_path))
    # With one model measured, some of the host's slowness is put down to that model.
    assert 1.5 < entry(tmp_path).host_memory < 1.8
    assert entry(tmp_path).link == pytest.approx(1.4, 0.1)
    calibrated = true(7, 4096, tmp_path / "c.json")
    assert calibrated.decode.tok_s == pytest.approx(true(7, 4096).decode.tok_s, rel=0.03)

    shared = (tmp_path / "runs.jsonl").read_text()
    assert "someone" not in shared + (tmp_path / "c.json").read_text()
    again = next(batch(shared))["decode"]["tok_s"]
    first = calls(tmp_path)[0]
    assert again == pytest.approx(true(first[first.index("-ncmoe") + 1], 0, None).decode.tok_s)


@posix_only
@pytest.mark.parametrize(
    ("fault", "said"),
    [("crash", "out of memory"), ("interrupt", "Interrupted"), ("hang", "ran out")],
)
def test_finished_runs_outlive_a_fault(moesim, rig, tmp_path, fault, said):
    ran = moesim(*rig[0](**{fault: 2}), "--minutes", 0.05 if fault == "hang" else 5)
    assert (ran.status, said in ran.err) == (0, True), ran.err
    assert entry(tmp_path).runs == len(calls(tmp_path)) - 1
    assert (entry(tmp_path).runs > 1) == (fault == "crash")


@posix_only
def test_a_second_measurement_adds_to_the_first_and_a_dry_run_runs_nothing(moesim, rig, tmp_path):
    assert "-ncmoe" in moesim(*rig[0](), "--dry-run").err
    assert not (tmp_path / "calls").exists()
    assert not (tmp_path / "c.json").exists()
    moesim(*rig[0](interrupt=2))
    moesim(*rig[0](interrupt=4))
    assert entry(tmp_path).runs == 2
    moesim(*rig[0](interrupt=6), "--replace")
    assert entry(tmp_path).runs == 1


@posix_only
def test_a_measurement_is_saved_without_being_asked(moesim, rig, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    moesim(*rig[0](interrupt=2)[:-2])
    assert load_calibration("my-machine.json").rigs["my-machine"].runs == 1


@posix_only
def test_runs_are_never_put_down_to_a_card_that_they_did_not_use(moesim, rig, tmp_path):
    ran = moesim(*rig[0](cards="NVIDIA GeForce RTX 3060"))
    assert "ran on NVIDIA GeForce RTX 3060, but the machine has RTX 3090" in ran.err
    assert (ran.status, (tmp_path / "c.json").exists()) == (2, False)
    assert "found no GPU" in moesim(*rig[0](cards="", interrupt=3)).err
    assert entry(tmp_path).gpus == {}
    assert "-dev none" in entry(tmp_path).measured[0]["flags"]


@pytest.mark.parametrize(
    ("seen", "own", "agrees"),
    [
        (["NVIDIA GeForce RTX 4060 Ti"], ["RTX 4060 Ti 16GB"], True),
        (["AMD Radeon RX 7900 XTX", "AMD Radeon Graphics"], ["RX 7900 XTX"], True),
        (["NVIDIA GeForce RTX 3060", "NVIDIA GeForce RTX 4090"], ["4090", "RTX 3060 12GB"], True),
        (["NVIDIA GeForce RTX 3090"], ["2x RTX 3090"], False),
        (["NVIDIA GeForce RTX 3090"], [], False),
        (["AMD Radeon Graphics"], ["RTX 3090"], False),
    ],
)
def test_cards_are_compared_as_drivers_name_them(seen, own, agrees):
    machine = sim.machine(gpu=own, cpu="7950X", ram=64)
    with nullcontext() if agrees else pytest.raises(sim.InputError, match="llama-bench ran on"):
        check_cards([card_of(name) for name in seen], machine)


@pytest.mark.parametrize("fit", [{"fit_min_ctx": 8704}, {"fit_target": 1024}])
def test_a_fitted_row_is_not_put_down_to_the_flags_that_it_shows(pc, fit):
    def predicted(n, **more):
        row = {"n_gpu_layers": 999, "n_cpu_moe": n, "n_prompt": 0, "n_gen": 32, "avg_ts": 30}
        result = sim.calibrate(json.dumps(row | more) + "\n", "gpt-oss-120b", pc)
        stored = next(batch(json.dumps(result.calibration.rigs["my-machine"].measured[0])))
        assert stored["decode"]["tok_s"] == pytest.approx(result.runs[0].before_tok_s)
        return result.runs[0].before_tok_s

    assert predicted(36, **fit) == predicted(30, **fit) > predicted(30, fit_min_ctx=0)


def test_a_csv_row_that_lists_no_gpu_ran_on_the_cpu(pc):
    table = "backends,gpu_info,n_gpu_layers,n_prompt,n_gen,avg_ts\nCUDA,,99,0,32,20.5\n"
    assert sim.calibrate(table, "qwen3-30b-a3b", pc).calibration.rigs["my-machine"].gpus == {}


@posix_only
def test_what_cannot_be_measured_is_refused_before_anything_runs(moesim, rig, tmp_path):
    arguments = rig[0]()
    assert "does not fit" in moesim(*arguments, "--set", "ram_gib=1").err
    assert "not a program" in moesim(*arguments, "--llama-bench", tmp_path / "truth.json").err
    assert "no such file" in moesim("measure", tmp_path / "absent.gguf", *arguments[2:]).err
    (tmp_path / "c.json").write_text("my notes")
    assert "would be lost" in moesim(*arguments).err
    assert not (tmp_path / "calls").exists()


@pytest.mark.skipif(not REAL_BENCH, reason="there is no llama-bench")
def test_with_the_real_program(moesim, tmp_path):
    stems = {
        "attn_q": (256, 256), "attn_k": (256, 128), "attn_v": (256, 128), "attn_output": (256, 256),
        "attn_q_norm": (64,), "attn_k_norm": (64,), "ffn_norm": (256,),
    }  # fmt: skip
    model = synthetic_model(
        blocks=1, kind="Q8_0", extra_stems={0: stems}, vocab_size=1024, context_length=512,
        feed_forward_length=256, expert_feed_forward_length=256,
        attention__layer_norm_rms_epsilon=1e-6,
    )  # fmt: skip
    file = write_gguf(tmp_path / "tiny.gguf", model, tokenizer="none")
    ran = moesim("measure", file, "-o", tmp_path / "mine.json", "--minutes", "0.3", "--json")
    assert ran.status == 0, ran.err
    assert {run["phase"] for run in ran.json["runs"]} == {"decode", "prefill"}
    used = ["--machine", tmp_path / "mine.toml", "--calibration", tmp_path / "mine.json"]
    assert "Calibrated on" in moesim("predict", file, *used).out


def test_version_2_is_refitted_for_other_constants_and_version_1_warns(pc, tmp_path):
    model, file = "qwen3-30b-a3b", tmp_path / "mine.json"
    sim.calibrate([{"flags": "-cmoe -c 4096", "tg": 20}], model, pc).save(file)
    stored = json.loads(file.read_text())

    def predicted(version=2, **changes):
        rigs = {"x": stored["rigs"]["my-machine"] | {"host_memory": 9} | changes}
        file.write_text(json.dumps({"version": version, "rigs": rigs}))
        result = sim.predict(model, pc, "-cmoe -c 4096", calibration=file)
        return result.decode.tok_s, any("older constants" in w for w in result.warnings)

    assert predicted(constants="other") == (pytest.approx(20, rel=0.04), False)
    assert predicted()[0] < 10
    assert predicted(1, measured=None) == (predicted()[0], True)


def test_a_model_outside_the_catalogue_is_stored_as_its_shapes(pc, tmp_path):
    (spec := tmp_path / "mine.toml").write_text(spec_text(synthetic_model()))
    result = sim.calibrate([{"flags": "-cmoe -c 4096 --rpc me.lan:1", "tg": 99}], spec, pc)
    result.share(tmp_path / "runs.jsonl")
    spec.unlink()
    text = (tmp_path / "runs.jsonl").read_text()
    assert "me.lan" not in text
    assert next(batch(text))["decode"]["tok_s"] == pytest.approx(result.runs[0].before_tok_s)


def test_a_range_narrows_most_for_the_model_that_was_measured(pc):
    runs = [{"flags": f"-ncmoe {n} -c 4096", "tg": tg} for n, tg in ((10, 90), (30, 55), (48, 40))]
    calibration = sim.calibrate(runs, "qwen3-30b-a3b", pc)

    def narrowing(model):
        plain, own = (sim.predict(model, pc, "-cmoe", calibration=c) for c in (None, calibration))
        return (own.decode.high / own.decode.low) / (plain.decode.high / plain.decode.low)

    assert narrowing("qwen3-30b-a3b") < narrowing("qwen3-30b-a3b:Q8_0") < narrowing("gpt-oss-20b")
    assert narrowing("qwen3-30b-a3b") < 0.8 < narrowing("gpt-oss-20b")


@posix_only
def test_the_single_program_stands_in_where_there_is_no_llama_bench(rig, moesim, tmp_path):
    verb, file, *options = rig[0]()
    options[options.index("--llama-bench") + 1] = tmp_path
    shutil.copy(tmp_path / "llama-bench", tmp_path / "llama")
    assert f"{tmp_path}/llama-bench -m" in moesim(verb, file, *options, "--dry-run").err
    (tmp_path / "llama-bench").unlink()
    assert f"{tmp_path}/llama bench -m" in moesim(verb, file, *options, "--dry-run").err


def test_a_hot_set_that_a_routing_file_chose_is_refused_for_any_engine(pc, tmp_path):
    rows = [f"{block},{n},{9000 // (n + 1)}" for block in range(48) for n in range(128)]
    (counts := tmp_path / "counts.csv").write_text("\n".join(["layer,expert,count", *rows]))
    flags = "--kt-num-gpu-experts 32 --kt-expert-placement-strategy frequency"
    runs = [{"flags": f"{flags} --init-expert-location counts.pt", "tg": 30}]
    with pytest.raises(sim.InputError, match="cannot keep the routing file"):
        sim.calibrate(runs, "qwen3-30b-a3b", pc, engine="ktransformers", routing=counts)
