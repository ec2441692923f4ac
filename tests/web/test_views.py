"""The page's answers are those of the studies, and its form is read as the command line's is."""

import base64
import io
import json
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
import requests
from helpers import DATA, ROOT, synthetic_model, write_gguf

import simulator as sim
from simulator.engines.registry import engines
from simulator.presentation import cli
from simulator.presentation.blocks import figure
from simulator.presentation.web.schema import PageSetup
from simulator.presentation.wording import SENTENCES
from simulator.presentation.wording.page import for_the_page

MODEL, FLAGS = "gpt-oss-120b", "-ngl 99 -ncmoe 28 -c 8192"
PC = {"gpu": "RTX 3090", "cpu": "7950X", "ram": "64GB DDR5-6000"}
OWN = {"flags": FLAGS, "own": "yes"}


@pytest.fixture
def ask(url):
    """Changes are sorted into the setup and the rest, as the page does it."""

    def post(path, changes=None, **body):
        changes = PC | {"model": MODEL} | (changes or {})
        setup = {name: text for name, text in changes.items() if name in PageSetup.model_fields}
        return send(url, path, setup=setup, **body)

    return post


def send(url, path, **body):
    return json.loads(requests.post(f"{url}api/{path}", json=body).text.splitlines()[-1])


def dropped(url, path, name, content):
    return send(url, path, name=name, content=base64.b64encode(content).decode())


def parts(answer, kind):
    assert "error" not in answer
    listed = [part for card in answer["cards"] + answer.get("below", []) for part in card]
    return [part for part in listed if part["kind"] == kind]


def text(answer, kind):
    return parts(answer, kind)[0]["text"]


def speeds(answer):
    return [value for _, value, _, _ in parts(answer, "figures")[0]["items"][:2]]


def speeds_of(prediction):
    return [figure(prediction[phase]["tok_s"]) for phase in ("decode", "prefill")]


def buttons(answer):
    return {k: v for part in parts(answer, "actions") for k, v in part["buttons"].items()}


def shared(answer, moesim):
    """Run the copied command and the copied Python, which must agree."""
    share, names = parts(answer, "share")[0], {}
    for name, content in share["files"].items():
        Path(name).write_text(content)
    _, verb, *words = shlex.split(share["texts"]["moesim command"])
    printed = json.loads(moesim(verb, "--json", *words).out)
    if (
        verb == "predict" and "Python" in share["texts"]
    ):  # A search takes too long to make a third time.
        exec(share["texts"]["Python"].replace("print(result)", ""), names)
        assert names["result"].to_dict().items() <= printed.items()
    return printed


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


# The form


@pytest.mark.parametrize(
    ("changes", "fields"),
    [
        ({"model": "gpt-oss-121b"}, {"model"}),
        ({"quant": "Q9"}, {"quant"}),
        ({"gpu": "RTX 3090 + RTX 3091"}, {"gpu"}),
        ({"cpu": "abacus", "depth": "lots", "ram": "plenty"}, {"cpu", "depth", "ram"}),
        ({"flags": "--n-cpu-moe twelve", "context": "long"}, {"flags", "context"}),
        ({"flags": "-ot (=CPU", "own": "yes"}, {"flags"}),
        ({"workload": "nap", "figures": "gpu=1"}, {"workload", "figures"}),
        ({"engine": "steam"}, {"engine"}),
        ({"calibration": "{"}, {"calibration"}),
    ],
    ids=lambda value: " ".join(sorted(value)),
)
def test_each_error_stands_at_the_field_that_caused_it(ask, changes, fields):
    echoes = ask("form", changes)["echoes"]
    assert {field for field, echo in echoes.items() if "error" in echo} == fields


@pytest.mark.parametrize(
    ("gpu", "memory"),
    [("M4 Max 64 GB", ""), ("MacBook Pro M4 Max", "64GB"), ("Strix Halo", "64GB")],
)
def test_a_pcs_parts_mean_nothing_to_a_unified_machine(ask, gpu, memory):
    changes = {"gpu": gpu, "memory": memory, "model": "gpt-oss-20b", "ram": "32GB DDR4-2133"}
    form = ask("form", changes)
    assert "64 GiB of unified memory" in form["echoes"]["gpu"]["text"]
    assert {"cpu", "ram"} <= {*form["idle"]}
    best = sim.plan("gpt-oss-20b", sim.machine(gpu=gpu, ram=64))
    answer = ask("run", changes)
    assert (text(answer, "code"), speeds(answer)) == (best.command, speeds_of(best.to_dict()))


@pytest.mark.parametrize("quant", ["", "6bit"])
def test_a_mac_may_get_mlx(ask, moesim, quant):
    answer = ask("run", {"gpu": "M4 Max 64 GB", "model": "qwen3.6-35b-a3b", "quant": quant})
    assert "mlx_lm" in text(answer, "code")
    assert speeds_of(shared(answer, moesim)) == speeds(answer)


def test_a_pcs_system_and_placement_do_not_reach_a_mac(ask):
    of_a_pc = {"os": "windows", "shell": "powershell", "flags": "-dev CUDA1 -ot exps=CUDA1 -ts 1,1"}
    mac = {"gpu": "M4 Max 128 GB", "engine": "llama-server"}
    assert text(ask("run", mac | of_a_pc), "code") == text(ask("run", mac), "code")


def test_prices_are_read_back(ask):
    prices = {"3090": "1.000", "RTX 5090": "$2,500", "a thing": "1"}
    echoes = ask("form", budget="4.500", currency="\u20ac", prices=prices)["echoes"]
    assert echoes["budget"]["text"] == "4,500 EUR"
    assert echoes["price:3090"]["text"] == "RTX 3090: 1,000 EUR"
    assert "error" in echoes["price:RTX 5090"] and "error" in echoes["price:a thing"]
    assert ask("form", budget="$1,000")["echoes"]["budget"]["text"] == "$1,000"


def test_every_part_that_is_offered_can_be_priced(url, ask):
    items = requests.get(f"{url}api/catalogue").json()["item"]
    assert "AM5 desktop" in items
    for start in range(0, len(items), 60):
        echoes = ask("form", prices=dict.fromkeys(items[start : start + 60], "1"))["echoes"]
        assert [echo for echo in echoes.values() if "error" in echo] == []


@pytest.mark.parametrize("gpu", ["RTX 3090", "M4 Max 64GB"])
def test_every_program_that_is_offered_gives_a_command_with_the_pages_numbers(ask, moesim, gpu):
    changes = {"model": "gpt-oss-20b", "gpu": gpu}
    offered = ask("form", changes)["choices"]["engine"]
    assert 4 < len(offered) <= len(engines())
    machine = ["--gpu", gpu] + ["--cpu", PC["cpu"], "--ram", PC["ram"]] * (gpu == PC["gpu"])
    for engine in offered:
        answer = ask("tune", changes | {"engine": engine})
        for command in parts(answer, "code"):
            words = [*machine, "--workload", "chat", "--command", command["text"], "--json"]
            assert speeds_of(json.loads(moesim("predict", *words).out)) == speeds(answer), engine


def test_a_pasted_command_fills_the_form_and_its_file_stays_in_every_command(ask, moesim):
    path = "/my models/Qwen3-30B-A3B-Q8_0.gguf"
    pasted = {"model": "", "flags": f"llama-server -m '{path}' --port 9000", "own": "yes"}
    pasted |= ask("form", pasted, is_pasted=True)["changes"]
    assert (pasted["model"], pasted["quant"]) == ("qwen3-30b-a3b", "Q8_0")
    for changes, moves in ((pasted, {}), (pasted | {"own": ""}, {"ctx": 24576})):
        answer = ask("run", changes, moves=moves)
        assert f"-m '{path}'" in text(answer, "code") and "--port 9000" in text(answer, "code")
        assert path in parts(answer, "share")[0]["texts"]["moesim command"]
        assert speeds_of(shared(answer, moesim)) == speeds(answer)
    other = pasted | {"model": MODEL, "quant": "", "file": "", "own": ""}
    assert "Qwen" not in text(ask("run", other), "code")


def test_a_model_that_stays_loaded_beside_it_is_counted(ask, moesim):
    config = """
models:
  a:
    cmd: llama-server -m gpt-oss-20b-mxfp4.gguf -ngl 99 -c 8192
  b:
    cmd: llama-server -m Qwen3-30B-A3B-Q4_K_M.gguf -ngl 99 -c 8192
groups:
  both: {swap: false, members: [a, b]}
"""
    pasted = {"model": "qwen3-30b-a3b", "flags": config, "entry": "b"}
    assert text(ask("run", pasted | {"own": "yes"}), "verdict") == "It does not fit"
    planned = ask("run", pasted, moves={"depth": 0})
    assert text(planned, "verdict") == "It fits"
    assert speeds_of(shared(planned, moesim)) == speeds(planned)


@pytest.mark.parametrize(
    "changes",
    [
        {"flags": "-ncmoe 30 --api-key SECRET"},
        {"flags": "llama-server -m gpt-oss-20b.gguf --api-key SECRET"},
        {"flags": "--api-key SECRET -c 'never closed"},
        {"flags": "--api-key SECRET " + "x" * 20_000},
        {"model": "https://me:SECRET@example.org/a.gguf"},
        {"file": "https://me:SECRET@example.org/a.gguf"},
        {"cpu": "--api-key SECRET"},
    ],
    ids=lambda value: str(value)[:40],
)
def test_no_reply_holds_a_secret(ask, changes):
    form = ask("form", changes, is_pasted=True)
    assert "error" in form or changes.keys() <= form["changes"].keys()
    assert "SECRET" not in json.dumps([form, ask("run", changes | {"own": "yes"})])


def test_no_sentence_names_an_option_that_the_page_lacks():
    own = {
        word
        for command in cli.moesim.commands.values()
        for one in command.params
        for word in one.opts
    }
    # The first is also an engine's, and the others are for `measure`, which the page lacks.
    allowed = {"--parallel", "--disk-gib", "--minutes"}
    wording = ROOT / "simulator/presentation/wording"
    texts = [phrase for phrase in SENTENCES.values() if isinstance(phrase, str)]
    for module in ("buying", "diagnosis", "engines", "models", "plans", "predictions"):
        texts += re.findall(r'"([^"\n]*)"', (wording / f"{module}.py").read_text("utf-8"))
    named = {word for one in texts for word in re.findall(r"--[\w-]+", for_the_page(one))}
    assert named & (own - allowed) == set()
    assert for_the_page("It is left out (--margin). Or C:\\\\a; give --os.") == (
        "It is left out. Or C:\\a; give \u201cSystem\u201d."
    )


# Running and tuning


def test_a_model_gets_its_plan_and_flags_are_run_or_planned_around(ask, pc):
    assert text(ask("run"), "code") == sim.plan(MODEL, pc).command
    flags = {"flags": f"{FLAGS} -ctk q8_0 -ctv q8_0", "context": "32k"}
    around = sim.plan(MODEL, pc, "-c 32768 -ctk q8_0 -ctv q8_0")
    assert text(ask("run", flags), "code") == around.command
    assert speeds(ask("run", OWN)) == speeds_of(sim.predict(MODEL, pc, FLAGS).to_dict())


@pytest.mark.parametrize(
    "changes",
    [
        {"model": "qwen3-30b-a3b", "ram": "8GB", "gpu": "3060"},
        {"workload": "agent", "context": "8k"},
    ],
)
def test_advice_that_is_followed_fits(ask, changes):
    first = ask("run", changes)
    remedies = [fields for label, fields in buttons(first).items() if label.startswith("Take")]
    assert remedies and text(first, "verdict") != "It fits"
    for fields in remedies:
        again = ask("run", changes | fields)
        assert text(again, "verdict") == "It fits" and not buttons(again)


@pytest.mark.parametrize(
    ("changes", "moves"),
    [
        (OWN, {"placement": 31}),
        (OWN | {"figures": "ram_gbs=50"}, {"ram_mts": 7200}),
        ({"workload": "agent:turns=3"}, {"depth": 0}),
        ({"flags": "-ngl 99 -cmoe --moe-cache-mib 12000 -c 8192", "own": "yes"}, {"placement": 33}),
        ({"engine": "ollama", "model": "gpt-oss-20b"}, {"ctx": 65536}),
    ],
    ids=str,
)
def test_a_sliders_answer_lies_on_its_curve_and_is_what_the_copied_command_gives(
    ask, moesim, changes, moves
):
    [(slider, value)] = moves.items()
    first, moved = ask("tune", changes, curve=slider), ask("tune", changes, moves=moves)
    curve = {point["x"]: point.get("tok_s") for point in first["curve"]["points"]}
    assert curve[first["sliders"][slider]["home"]] == first["tok_s"]
    assert curve[value] == moved["tok_s"] and text(moved, "verdict") == "It fits"
    printed = shared(ask("run", changes, moves=moves), moesim)
    assert printed["decode"]["tok_s"] == pytest.approx(moved["tok_s"])


@pytest.mark.parametrize("engine", ["", "ollama"])
def test_several_users_see_the_speed_of_each(ask, moesim, engine):
    changes = {"model": "gpt-oss-20b", "users": "4", "engine": engine}
    answer = ask("run", changes, moves={"ram_mts": 4800})
    shared_wait = shared(answer, moesim)["workload"]
    assert shared_wait["users"] == shared_wait["slots"] == 4
    assert speeds(answer) == [figure(shared_wait[f"{n}_tok_s"]) for n in ("user", "throughput")]
    assert parts(answer, "code") == parts(ask("run", changes), "code")


def test_faster_ram_scales_a_measured_bandwidth(ask):
    moved = ask("tune", OWN | {"figures": "ram_gbs=50"}, moves={"ram_mts": 7200})
    assert moved["tok_s"] == pytest.approx(ask("tune", OWN | {"figures": "ram_gbs=60"})["tok_s"])


def test_a_trace_sets_the_hit_rate_of_the_hot_share(url, ask, moesim, tmp_path):
    file = io.BytesIO()
    np.savez(file, experts=np.tile([0, 1, 2, 127], (1200, 36, 1)))
    hot = {"hot": "yes", "trace": "mine.npz", "moves": {"hot": 4}}
    assert ask("run", OWN, trace_id="unknown", **hot)["missing"] == "trace"
    answer = ask("run", OWN, **hot, **dropped(url, "trace", "mine.npz", file.getvalue()))
    assert "finds 100% of its experts" in json.dumps(answer)
    (tmp_path / "mine.npz").write_bytes(file.getvalue())
    assert speeds_of(shared(answer, moesim)) == speeds(answer)


def test_a_dropped_file_and_an_offered_one_answer_as_the_file_does(
    url, ask, moesim, offered, tmp_path
):
    gguf = write_gguf(tmp_path / "my model (1).gguf", synthetic_model(blocks=6), whole=False)
    shard = {"header": base64.b64encode(gguf.read_bytes()).decode(), "file_bytes": 10**8}
    sizes = {"hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 7}
    config = sizes | {"model_type": "llama", "num_attention_heads": 32, "vocab_size": 32000}
    (tmp_path / "config.json").write_text(json.dumps(config), "utf-16")
    (tmp_path / offered.name).write_bytes(offered.read_bytes())
    for fields, name in (
        (send(url, "header", name=gguf.name, shards=[shard]), gguf.name),
        (dropped(url, "config", "config.json", (tmp_path / "config.json").read_bytes()), "Q4_K_M"),
        ({"model": offered.name}, offered.name),
    ):
        answer = ask("run", fields)
        assert name in text(answer, "code") and offered.parent.name not in json.dumps(answer)
        assert speeds_of(shared(answer, moesim)) == speeds(answer)
    assert "not a model's config" in dropped(url, "config", "a.json", b"{}")["error"]


def test_this_computer_gives_a_form_without_errors(url, ask):
    form = ask("form", requests.get(f"{url}api/computer").json())
    assert "GiB" in json.dumps(form["echoes"]) and "error" not in json.dumps(form["echoes"])


# The other views


def test_a_pin_that_fails_leaves_the_others(url):
    pins = [{"setup": PC | OWN | {"model": name}} for name in (MODEL, "nothing", "gpt-oss-20b")]
    answer = send(url, "compare", pins=pins)
    assert [row[0] for row in parts(answer, "table")[0]["rows"]] == ["1", "3"]
    assert text(answer, "remark").startswith("Pin 2: unknown model")
    assert buttons(answer)["Unpin 2"] == {"pins": pins[::2]}


def test_new_machines_are_ranked_in_euros_without_a_machine(ask, moesim):
    prices = {"AM5 desktop": "900", "64GB DDR5-6000": "300", "RTX 3090": "1.000"}
    none = dict.fromkeys(PC, "") | {"model": "gpt-oss-20b"}
    answer = ask("buy", none, budget="2.500 \u20ac", prices=prices)
    assert "2,200 EUR" in text(answer, "verdict")
    assert shared(answer, moesim)["verdict"] == text(answer, "verdict")


def test_the_contest_is_shown_with_the_cost_of_owning(ask):
    terms = {"budget": "1.000", "currency": "\u20ac", "rate": "0,9", "kwh_price": "0,30"}
    answer = ask("buy", {"model": "gpt-oss-20b"}, sell_gpu="600", **terms)
    table = parts(answer, "table")[0]
    assert "To own" in table["columns"]
    assert {"Keep yours", "Mac"} <= {row[0] for row in table["rows"]}
    command = parts(answer, "share")[0]["texts"]["moesim command"]
    assert "--rate 0,9 --kwh-price 0,30" in command
    assert "--sell 'RTX 3090=600'" in command


def test_a_calibration_gives_the_measured_speed_on_its_own_machine_alone(ask, moesim):
    changes = buttons(ask("diagnose", OWN, tg="15"))["Open this run, calibrated"]
    answer = ask("run", changes)
    assert float(speeds(answer)[0]) == pytest.approx(15, rel=0.05)
    assert speeds_of(shared(answer, moesim)) == speeds(answer)
    other = changes | {"gpu": "RTX 4090"}
    assert speeds(ask("run", other)) == speeds(ask("run", other | {"calibration": ""}))
    assert "Not in use" in ask("form", other)["echoes"]["calibration"]["text"]


def test_a_log_speaks_for_itself_and_a_fix_gives_the_promised_speed(ask):
    log = (DATA / "server.log").read_text()
    answer = ask("diagnose", {"model": "llama-3-8b"}, log=log)
    assert "RTX 4070" in text(answer, "verdict") and "llama-3" not in text(answer, "verdict")
    opened = buttons(answer)["Open this run, calibrated"]
    assert opened["gpu"] == "RTX 4070" and opened["model"] != "llama-3-8b" and opened["flags"]

    answer = ask("diagnose", OWN | {"flags": "-ngl 10 -c 8192"}, tg="9")
    promised = re.search(r"better placement would decode at (\S+)", json.dumps(answer))[1]
    assert speeds(ask("run", buttons(answer)["Try the better placement"]))[0] == promised
