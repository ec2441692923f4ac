"""A visitor cannot make the server read a file, fetch an address, run a program, or hang."""

import asyncio
import gc
import json
import subprocess
import threading
import weakref
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import requests
from helpers import synthetic_model, write_gguf

import simulator as sim
from simulator.domain.sandbox import Sandbox, during
from simulator.domain.store import STORE
from simulator.errors import TooMuchWorkError
from simulator.presentation.web.work import MOST_SEARCHES, Workshop

SETUP = {"model": "gpt-oss-20b", "gpu": ["RTX 3090"]}
RECORD = {"model": "gpt-oss-20b", "hardware": {"gpus": ["RTX 3090"]}}


@pytest.fixture(scope="module")
def listener():
    """A server of our own, which notes every request."""
    heard = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            heard.append(self.path)
            self.send_error(404)

        do_HEAD = do_GET

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", heard
        server.shutdown()


def answers_naming(url, name):
    """From every place that takes a model, a file or an address."""
    log = f"srv load_model: loading model '{name}'\neval time = 100.00 ms / 10 tokens\n"
    flags = [
        f"{flag} '{name}'" for flag in ("-m", "--spec-type draft-simple -md", "--mmproj", "-mu")
    ]
    records = [{"model": name}, {"model": {"path": name}}, {"model": {"name": f"{name}:Q8_0"}}]
    records += [{"flags": one} for one in flags] + [
        {"command": f"llama-server {one}"} for one in flags
    ]
    asked = [("predict", RECORD | record) for record in records]
    asked += [("run", {"setup": SETUP | {key: name}}) for key in ("model", "draft")]
    asked += [("run", {"setup": SETUP | {"flags": one, "own": "yes"}}) for one in flags]
    for command in (f"llama-server {flags[0]}", f"[a]\nmodel = {name}\nctx-size = 99\n"):
        asked.append(("form", {"setup": SETUP | {"flags": command}, "is_pasted": True}))
    for text in (log, name, json.dumps(RECORD | {"model": {"path": name}, "tg": 5})):
        asked.append(("diagnose", {"setup": SETUP, "log": text}))
    asked.append(("buy", {"setup": SETUP, "second": name, "budget": "1"}))
    asked.append(("tune", {"setup": SETUP, "hot": "yes", "trace": name}))
    return [requests.post(f"{url}api/{path}", json=body).text for path, body in asked]


def test_no_answer_depends_on_a_file_of_the_server(url, tmp_path):
    file = tmp_path / "secret.gguf"
    absent = answers_naming(url, str(file))
    write_gguf(file, synthetic_model())
    assert answers_naming(url, str(file)) == absent
    assert "opens no file" in absent[0]


def test_no_address_is_fetched(url, listener):
    address, heard = listener
    assert "fetches nothing" in answers_naming(url, f"{address}/model.gguf")[0]
    assert heard == []


def test_the_hub_is_asked_only_when_allowed_and_only_by_name(listener, monkeypatch):
    address, heard = listener
    monkeypatch.setenv("HF_ENDPOINT", address)
    refused = [(False, "hf://a/b:Q8_0"), (True, f"{address}/a.gguf"), (True, "hf://a/../../b")]
    for allows_hub, name in refused:
        with (
            during(Sandbox(9, allows_hub=allows_hub)),
            pytest.raises(sim.InputError, match="fetches"),
        ):
            sim.load_model(name)
    assert heard == []
    with during(Sandbox(9, allows_hub=True)), pytest.raises(sim.InputError):
        sim.load_model("hf://a/b:Q8_0")
    assert heard.pop()
    heard.clear()


def test_a_pattern_starts_no_program_and_cannot_hang(pc, monkeypatch):
    monkeypatch.setattr(subprocess, "Popen", None)
    usual = r"blk\.(1|2|3|4|5|6|7|8|9|1[0-9])\.ffn_.*_(ch|)exps.*"
    with during(Sandbox(9)):
        assert (
            sim.predict("gpt-oss-20b", pc, ["-ot", f"{usual}=CPU"]).memory.host.weights_mib > 5000
        )
        for pattern in ("(.*)*x", ".*" * 12 + "x", "(.|.|.|.|.|.)" * 12 + "x"):
            with pytest.raises(sim.InputError, match="too many repeats"):
                sim.predict("gpt-oss-20b", pc, ["-ot", f"{pattern}=CPU"])


def test_work_stops_when_its_time_is_up(pc):
    with during(Sandbox(-1)), pytest.raises(TooMuchWorkError, match="seconds"):
        sim.upgrades("gpt-oss-20b", pc)


def test_only_a_few_searches_run_at_once():
    async def statuses():
        workshop, done = Workshop({}, False), threading.Event()
        replies = [
            workshop.slowly(lambda _: {"done": done.wait(9)}) for _ in range(MOST_SEARCHES + 1)
        ]
        done.set()
        assert [line async for line in replies[0].body_iterator] == ['{"done": true}\n']
        return [reply.status_code for reply in (*replies, workshop.slowly(lambda _: {}))]

    assert asyncio.run(statuses()) == [200] * MOST_SEARCHES + [429, 200]


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:1"}, 200),
        ({"Host": "other.example"}, 400),
        ({"Host": "127.0.0.1.other.example"}, 400),
        ({"Origin": "https://other.example"}, 403),
        ({"Origin": "null"}, 403),
    ],
    ids=str,
)
def test_the_host_and_the_origin_are_checked(url, headers, status):
    assert requests.post(f"{url}api/predict", json=RECORD, headers=headers).status_code == status


def test_this_computer_is_hidden_behind_a_proxy(url):
    relayed = {"X-Forwarded-For": "127.0.0.1"}
    assert requests.get(f"{url}api/computer", headers=relayed).status_code == 403
    assert not requests.get(f"{url}api/catalogue", headers=relayed).json()["has_computer"]


@pytest.mark.parametrize("is_chunked", [False, True])
def test_a_large_request_is_refused(url, is_chunked):
    body = b" " * 530_000
    reply = requests.post(f"{url}api/predict", data=iter([body]) if is_chunked else body)
    assert reply.status_code == 413 and "512 KiB" in reply.json()["error"]


def test_a_server_lets_go_of_the_models_that_visitors_have_left(monkeypatch):
    monkeypatch.setattr(STORE, "limit_bytes", 2**18)
    with during(Sandbox(60, {}, False)):
        first = weakref.ref(sim.load_model("qwen3-0.6b", "Q4_0"))
        for bits in range(30, 50):
            sim.load_model("qwen3-0.6b", f"{bits / 5}bpw")
    gc.collect()
    assert first() is None
