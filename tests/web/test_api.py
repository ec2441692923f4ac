"""The server's answers are those of the studies."""

import base64
import json
import shlex
import subprocess
import sys

import pytest
import requests
from helpers import DATA, ROOT, served, synthetic_model, write_gguf

import simulator as sim
from simulator.engines.registry import engines
from simulator.studies.batch import batch

MODEL, FLAGS = "gpt-oss-120b", "-ngl 99 -ncmoe 28 -c 8192"
SETUP = {
    "model": MODEL,
    "gpu": ["RTX 3090"],
    "cpu": "7950X",
    "ram": "64GB DDR5-6000",
    "flags": FLAGS,
}
RECORD = {"model": MODEL, "hardware": {"gpus": ["RTX 3090"], "cpu": "7950X"}, "flags": FLAGS}


def lines(url, path, **body):
    return list(map(json.loads, requests.post(f"{url}api/{path}", json=body).text.splitlines()))


def ask(url, path, changes=None, **body):
    return lines(url, path, setup=SETUP | (changes or {}), **body)[-1]


def test_a_record_is_answered_as_batch_does(url):
    text = json.dumps(RECORD | {"workload": "chat"})
    assert requests.post(f"{url}api/predict", data=text).json() == next(batch(text))


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (json.dumps(RECORD | {"model": "nothing"}), "unknown model"),
        (json.dumps(RECORD | {"depth": -1}), "depth"),
        (json.dumps(RECORD | {"version": 9}), "version 9"),
        (json.dumps(RECORD | {"flags": "-c 1 " * 3000}), "10,000 letters"),
        ("{", "JSON"),
        ("[1]", "the request"),
    ],
    ids=lambda value: value[-20:],
)
def test_bad_input_gets_a_4xx_and_its_cause(url, body, cause):
    reply = requests.post(f"{url}api/predict", data=body)
    assert reply.status_code == 422 and cause in reply.json()["error"]


@pytest.mark.parametrize(
    ("changes", "field"),
    [
        ({"model": "gpt-oss-121b"}, "model"),
        ({"quant": "Q9"}, "quant"),
        ({"gpu": ["RTX 3090", "RTX 3091"]}, "gpu1"),
        ({"gpu": ["RTX 3091"], "cpu": "", "ram": ""}, "gpu0"),
        ({"cpu": "abacus", "depth": "lots"}, "cpu"),
        ({"ram": "plenty"}, "ram"),
        ({"flags": "-c many"}, "flags"),
        ({"flags": "-ot (=CPU"}, "flags"),
        ({"flags": "-c 1 " * 2000}, "flags"),
        ({"workload": "nap"}, "workload"),
        ({"figures": "gpu=1"}, "figures"),
        ({"engine": "steam"}, "engine"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_an_error_names_the_field_that_caused_it(url, changes, field):
    assert ask(url, "run", changes)["field"] == ask(url, "plan", changes)["field"] == field


@pytest.mark.parametrize(
    ("slider", "value", "flags", "more"),
    [
        ("placement", 31, "-ngl 99 -ncmoe 31 -c 8192", {}),
        ("ctx", 65536, "-ngl 99 -ncmoe 28 -c 65536", {}),
        ("depth", 4096, FLAGS, {"depth": 4096}),
        ("ram_mts", 4800, FLAGS, {"ram": "64GB DDR5-4800"}),
    ],
)
def test_a_sliders_answer_is_predicts_and_lies_on_its_curve(url, slider, value, flags, more):
    machine = sim.machine(gpu="RTX 3090", cpu="7950X", ram=more.get("ram", SETUP["ram"]))
    expected = sim.predict(MODEL, machine, flags, depth=more.get("depth", 0)).decode.tok_s
    curve, moved = (
        ask(url, "tune", curve=slider)["curve"],
        ask(url, "tune", moved=slider, value=value),
    )
    again = ask(url, "tune", moved["changes"], curve=slider)
    assert again["sliders"][slider]["value"] == value
    on_curve = curve["decode_tok_s"][curve["x"].index(value)]
    answers = [one["prediction"]["decode"]["tok_s"] for one in (moved, again)]
    assert [on_curve, *answers] == pytest.approx([expected] * 3)


def test_the_best_flags_replace_the_placement_and_keep_the_rest(url, pc):
    flags = ask(url, "plan", {"flags": f"{FLAGS} -ctk q8_0 -ctv q8_0", "workload": "agent"})[
        "changes"
    ]["flags"]
    assert flags == sim.plan(MODEL, pc, "-ctk q8_0 -ctv q8_0", workload="agent").flags


def test_the_shared_command_and_python_give_the_same_answer(url, moesim, capsys):
    answer = ask(
        url, "run", {"workload": "chat", "figures": "ram_gbs=61", "flags": f"{FLAGS} -ot 'a b=CPU'"}
    )
    own, names = answer["share"], {}
    exec(own["python"], names)
    capsys.readouterr()
    assert names["result"].to_dict() == answer["prediction"]
    _, verb, *words = shlex.split(own["command"])
    assert moesim(verb, "--markdown", *words).out.strip() == own["markdown"]


def test_a_buying_search_shows_progress_and_takes_edited_prices(url):
    *progress, answer = lines(url, "buy", setup=SETUP, budget="500", prices={"RTX 5090": "$499"})
    assert progress and all(0 <= line["progress"] < 1 for line in progress)
    assert "RTX 5090 for $499" in answer["blocks"][0]["text"] and answer["items"]["RTX 5090"] == 499
    names = {}
    exec(answer["share"]["python"], names)
    assert names["result"].verdict == answer["blocks"][0]["text"]
    assert ask(url, "buy", prices={"RTX 5090": "cheap"})["field"] == "price:RTX 5090"
    assert ask(url, "buy", budget="lots")["field"] == "budget"


def test_a_shared_buying_command_holds_all_that_was_asked(url):
    asked = {"budget": "500", "currency": "EUR", "scope": "both", "prices": {"RTX 5090": "900"}}
    *_, answer = lines(url, "buy", setup=SETUP, **asked)
    assert "--budget 500 --currency EUR --builds --prices prices.csv" in answer["share"]["command"]


def test_a_calibration_from_a_diagnosis_gives_the_measured_speed(url):
    answer = ask(url, "diagnose", tg="15")
    assert not answer["normal"]
    assert ask(url, "run", answer["changes"])["prediction"]["decode"]["tok_s"] == pytest.approx(
        15, rel=0.03
    )
    assert ask(url, "diagnose", text=(DATA / "server.log").read_text())["changes"]["gpu"] == [
        "RTX 4070"
    ]
    assert ask(url, "diagnose", text="hello")["field"] == "text"


def test_a_pasted_command_fills_the_setup(url):
    command = "llama-server.exe -m D:\\m\\Qwen3-30B-A3B-Q5_K_M.gguf --n-cpu-moe 9 -c 4096"
    changes = ask(url, "command", command=command)["changes"]
    assert [changes[name] for name in ("model", "quant", "flags", "os")] == [
        "qwen3-30b-a3b",
        "Q5_K_M",
        "-ncmoe 9 -c 4096",
        "windows",
    ]


def test_an_uploaded_header_and_an_offered_file_answer_as_the_file_does(url, offered, pc, tmp_path):
    file = write_gguf(tmp_path / "mine.gguf", synthetic_model(blocks=6), whole=False)
    shard = {"header": base64.b64encode(file.read_bytes()).decode(), "file_bytes": 10**8}
    uploaded = lines(url, "header", name=file.name, shards=[shard])[0]["changes"]
    for path, changes in ((file, uploaded), (offered, {"model": offered.name})):
        answer = ask(url, "tune", changes)
        assert answer["prediction"]["memory"] == sim.predict(path, pc, FLAGS).to_dict()["memory"]
        assert path.parent.name not in json.dumps(answer)


def test_this_computer_gives_a_setup_that_can_be_answered(url):
    changes = requests.get(f"{url}api/computer").json()["changes"]
    assert changes["ram"] and "prediction" in ask(url, "run", changes)


def test_the_api_describes_itself(url):
    schema = requests.get(f"{url}openapi.json").json()
    assert "hardware" in schema["components"]["schemas"]["RunRecord"]["properties"]


def test_several_workers_serve_a_public_name():
    with served("--workers", 2, "--allow-host", "moe.example") as address:
        headers = {"Host": "moe.example", "Origin": "https://moe.example"}
        assert requests.post(f"{address}api/predict", json=RECORD, headers=headers).ok
        assert requests.get(f"{address}api/computer").status_code == 403


def test_a_port_in_use_is_refused(url, moesim):
    assert "cannot listen" in moesim("serve", "--port", url.split(":")[-1].strip("/")).err


def test_a_plain_prediction_imports_none_of_it():
    program = """
import sys
from simulator.presentation.cli import run
run(["predict", "gpt-oss-20b", "--gpu", "3090"])
sys.exit(any(word in name for name in sys.modules for word in ("fastapi", "uvicorn", "web.app")))
"""
    subprocess.run([sys.executable, "-c", program], cwd=ROOT, check=True, capture_output=True)


def test_faster_ram_scales_a_measured_bandwidth(url):
    measured = {"figures": "ram_gbs=50"}
    curve = ask(url, "tune", measured, curve="ram_mts")["curve"]
    moved = ask(url, "tune", measured, moved="ram_mts", value=7200)
    assert moved["changes"]["figures"] == "ram_gbs=60"
    on_curve = curve["decode_tok_s"][curve["x"].index(7200)]
    assert on_curve == pytest.approx(moved["prediction"]["decode"]["tok_s"])


@pytest.mark.parametrize("engine", engines())
def test_the_placement_slider_stays_where_it_is_put_or_cannot_move(url, engine):
    setup = {"engine": engine, "model": "gpt-oss-20b", "flags": ""}
    first = ask(url, "tune", setup, curve="placement")
    if len(first["sliders"]["placement"]["stops"]) == 1:
        assert first["curve"]["name"] == "ctx"
    else:
        setup |= ask(url, "tune", setup, moved="placement", value=9)["changes"]
        assert ask(url, "tune", setup, curve="placement")["sliders"]["placement"]["value"] == 9


def test_a_pasted_path_stays_in_the_command_through_sliders_and_plans(url):
    path = "/my models/Qwen3-30B-A3B-Q8_0.gguf"
    read = ask(url, "command", command=f"llama-server -m '{path}' --port 9000")["changes"]
    planned = read | ask(url, "plan", read)["changes"]
    words = shlex.split(ask(url, "tune", planned, moved="ctx", value=4096)["command"])
    assert words[words.index("-m") + 1] == path
    assert words[words.index("--port") + 1] == "9000"


def test_a_path_among_the_flags_outlasts_a_slider(url):
    typed = {"flags": "-m /m/gpt-oss-120b-F16.gguf -ncmoe 30"}
    moved = ask(url, "tune", typed, moved="ctx", value=4096)["changes"]
    assert "-m /m/gpt-oss-120b-F16.gguf" in ask(url, "tune", moved)["command"]


def test_the_published_file_that_a_command_names_is_read_back_without_the_hub(url):
    printed = ask(url, "tune")
    assert "-hf ggml-org/gpt-oss-120b-GGUF:MXFP4" in printed["command"]
    read = ask(url, "command", {"model": "gpt-oss-20b"}, command=printed["command"])
    assert read["warnings"] == []
    again = ask(url, "tune", read["changes"])
    assert again["command"] == printed["command"]
    assert again["prediction"]["decode"] == printed["prediction"]["decode"]


@pytest.mark.parametrize(
    "changes",
    [
        {"flags": "-ncmoe 30 --api-key SECRET"},
        {"flags": "--api-key SECRET -c 'never closed"},
        {"flags": "--api-key SECRET " + "x" * 5000},
        {"model": "https://me:SECRET@example.org/a.gguf"},
        {"file": "https://me:SECRET@example.org/a.gguf"},
    ],
)
def test_no_reply_holds_a_secret(url, changes):
    pasted = "llama-server -m gpt-oss-20b.gguf --api-key SECRET"
    replies = [
        ask(url, "share", changes),
        ask(url, "tune", changes, moved="ctx", value=4096),
        ask(url, "command", changes, command=pasted),
        lines(url, "pins", pins=[SETUP | changes]),
    ]
    assert "SECRET" not in json.dumps(replies)


@pytest.mark.parametrize(
    "variable",
    ["GGML_OP_OFFLOAD_MIN_BATCH=4096", "CUDA_VISIBLE_DEVICES=1", "GGML_CUDA_FORCE_MMQ=1"],
)
def test_a_pasted_commands_variables_are_kept(url, variable):
    cards = {"gpu": ["2x RTX 3090"]}
    command = f"{variable} llama-server -m gpt-oss-120b-mxfp4.gguf {FLAGS}"
    read = ask(url, "command", cards, command=command)["changes"]
    answer = ask(url, "tune", cards | read)
    machine = sim.machine(gpu="2x RTX 3090", cpu=SETUP["cpu"], ram=SETUP["ram"])
    direct = sim.predict(MODEL, machine, f"{variable} {FLAGS}")
    assert answer["prediction"]["prefill"]["tok_s"] == pytest.approx(direct.prefill.tok_s)
    assert variable in answer["command"] or "-dev CUDA1" in answer["command"]
