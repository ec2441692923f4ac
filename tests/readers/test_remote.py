"""Headers over HTTP, from a server on loopback that plays the Hub."""

import base64
import json
import logging
import os
import re
import struct
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from helpers import PC, SMALL_CONFIG, synthetic_model, write_gguf, write_shards
from huggingface_hub import constants
from huggingface_hub.utils import close_session, get_session

import simulator as sim
from simulator.readers.model.remote import _file_for

MODEL = synthetic_model(experts=64, inner=1024)  # 110 MB, so that reading it all would show


class Hub(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def reply(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in ({"Content_Length": len(body)} | headers).items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        server, path = self.server, self.path.partition("?")[0]
        server.tokens.append(self.headers.get("Authorization"))
        server.paths.append(path)
        if server.busy > 0:
            server.busy -= 1
            self.reply(429, **server.wait_header)
        elif "/nowhere" in path:
            self.reply(404, X_Error_Code="RevisionNotFound")
        elif "/gated/" in path and "/resolve/" in path:
            self.reply(401, X_Error_Code="GatedRepo")
        elif "/missing/" in path:
            self.reply(404, X_Error_Code="RepoNotFound")
        elif path.startswith("/api/models/"):
            listed = [
                {"type": "file", "path": file.name, "size": file.stat().st_size, "oid": "0"}
                for file in server.folder.iterdir()
            ]
            self.reply(200, json.dumps(listed).encode())
        elif "/resolve/" in path:
            self.reply(302, Location=f"/storage/{path.rpartition('/')[2]}")
        else:
            self.send_file(server.folder / path.rpartition("/")[2])

    def send_file(self, path):
        if not path.exists():
            return self.reply(404)
        server, size = self.server, path.stat().st_size
        first, last = map(int, re.findall(r"\d+", self.headers["Range"]))
        first += server.shift
        if server.ignores_ranges:
            first, last = 0, size
        last = min(last, size - 1)
        drops = server.drops > 0
        server.drops -= drops
        where = {} if server.ignores_ranges else {"Content_Range": f"bytes {first}-{last}/{size}"}
        self.reply(206 if where else 200, Content_Length=last + 1 - first, **where)
        with path.open("rb") as file:
            file.seek(first)
            if drops:
                return self.wfile.write(file.read(100))
            for start in range(first, last + 1, 2**16):
                try:
                    server.sent += self.wfile.write(file.read(min(2**16, last + 1 - start)))
                except OSError:
                    return None
        return None


@pytest.fixture
def hub(tmp_path, monkeypatch):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    server.folder, server.tokens, server.paths = tmp_path / "hub", [], []
    server.sent, server.drops, server.ignores_ranges = 0, 0, False
    server.shift, server.busy, server.wait_header = 0, 0, {}
    server.folder.mkdir()
    write_shards(server.folder, MODEL, 2, "tiny-UD-Q4_K_XL", tokens=70_000)
    write_gguf(server.folder / "tiny-Q8_0.gguf", synthetic_model(kind="Q8_0"))
    server.url = f"http://127.0.0.1:{server.server_port}"
    monkeypatch.setenv("HF_ENDPOINT", server.url)
    monkeypatch.setenv("HF_TOKEN", "made-up")
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize("fault", [{}, {"drops": 2}, {"ignores_ranges": True}])
def test_only_the_headers_of_all_shards_are_read_and_then_cached(hub, fault):
    vars(hub).update(fault)
    assert sim.load_model("hf://owner/tiny:UD-Q4_K_XL").file_bytes == MODEL.file_bytes
    assert hub.sent < MODEL.file_bytes / 3
    assert "Bearer made-up" in hub.tokens
    hub.tokens.clear()
    assert sim.load_model("hf://owner/tiny:UD-Q4_K_XL").file_bytes == MODEL.file_bytes
    assert hub.tokens == []


def test_a_url_elsewhere_is_read_without_the_token(hub, monkeypatch, closed_url):
    monkeypatch.setenv("HF_ENDPOINT", closed_url)
    assert (
        sim.load_model(f"{hub.url}/files/tiny-UD-Q4_K_XL-00002-of-00002.gguf").file_bytes
        == MODEL.file_bytes
    )
    assert set(hub.tokens) == {None}


@pytest.mark.parametrize(
    "command",
    [
        "llama-server -hf owner/tiny:q8_0",
        "ollama run hf.co/owner/tiny:Q8_0",
        "ollama run hf.co/owner/tiny:latest",
        "ollama run https://huggingface.co/owner/tiny:tiny-Q8_0.gguf",
        "vllm serve owner/tiny:Q8_0",
    ],
)
def test_every_engines_name_for_a_hub_file_is_fetched(hub, moesim, command):
    ran = moesim("predict", *PC, "--json", "--command", command)
    assert ran.json["model"] == "tiny-Q8_0:Q8_0"


def test_the_page_of_a_repositorys_files_gives_its_revision(hub):
    assert sim.load_model("https://huggingface.co/owner/tiny/tree/dev").quant == "Q8_0"
    assert "/owner/tiny/resolve/dev/tiny-Q8_0.gguf" in hub.paths


@pytest.mark.parametrize(
    ("reference", "cause"),
    [
        ("gated/tiny:Q8_0", "gated"),
        ("missing/tiny", "no repository"),
        ("owner/tiny:Q2_K", "it has Q8_0, UD-Q4_K_XL"),
        ("owner/tiny@nowhere", "no revision nowhere"),
        ("tiny", "owner/repo"),
    ],
)
def test_refusals_name_their_cause(hub, reference, cause):
    with pytest.raises(sim.InputError, match=cause):
        sim.load_model(f"hf://{reference}")


@pytest.fixture
def checkpoint_hub(hub):
    for file in hub.folder.iterdir():
        file.unlink()
    (hub.folder / "config.json").write_text(json.dumps(SMALL_CONFIG), "utf-8-sig")
    (hub.folder / "modeling.py").write_text("raise SystemExit")
    return hub


def test_a_repository_without_a_gguf_is_read_from_its_config_alone(checkpoint_hub, moesim):
    model = sim.load_model("hf://owner/Small:Q8_0")
    assert (model.label, model.n_experts) == ("Small:Q8_0", 8)
    assert {path.rpartition("/")[2] for path in checkpoint_hub.paths[1:]} == {"config.json"}
    checkpoint_hub.paths.clear()
    assert sim.load_model("hf://owner/Small:Q8_0").file_bytes == model.file_bytes
    assert checkpoint_hub.paths == []

    def command(*options):
        return moesim("plan", "hf://owner/Small", *PC, "--json", *options).json["command"]

    assert "-m '<path to Small:Q4_K_M>'" in command().replace('"', "'")
    assert command("--engine", "vllm").startswith("vllm serve owner/Small ")


def test_the_address_of_a_config_is_a_model(checkpoint_hub):
    url = f"{checkpoint_hub.url}/owner/Small/blob/main/config.json"
    assert sim.load_model(url).label == "Small:Q4_K_M"
    with pytest.raises(sim.InputError, match="gated"):
        sim.load_model("hf://gated/Small")


def test_a_connection_that_keeps_dropping_is_reported(hub):
    hub.drops = 100
    with pytest.raises(sim.InputError, match="connection dropped"):
        sim.load_model("hf://owner/tiny:Q8_0")


def test_other_bytes_than_those_asked_for_are_refused(hub):
    hub.shift = 8
    with pytest.raises(sim.InputError, match="wrong range"):
        sim.load_model("hf://owner/tiny:Q8_0")


def test_a_proxy_setting_that_cannot_be_used_is_named(monkeypatch, closed_url):
    monkeypatch.setenv("all_proxy", closed_url.replace("http", "gopher"))
    close_session()
    with pytest.raises(sim.InputError, match="proxy"):
        sim.load_model("hf://owner/tiny:Q8_0")


def test_offline_the_catalogue_is_offered():
    with pytest.raises(sim.InputError, match="The catalogue has qwen3-30b-a3b:Q4_K_M"):
        sim.load_model("hf://someone/Qwen3-30B-A3B-GGUF:Q4_K_M")


@pytest.fixture
def waits(monkeypatch):
    """Record the waits instead of sitting through them."""
    seconds = []
    monkeypatch.setattr(time, "sleep", seconds.append)
    return seconds


def telling_to_wait(seconds):
    return [{"Retry_After": seconds}, {"RateLimit": f'"api";r=0;t={seconds}'}]


LISTED_OR_NAMED = ["hf://owner/tiny:Q8_0", "hf://owner/tiny/tiny-Q8_0.gguf"]


@pytest.mark.parametrize("header", telling_to_wait(7))
@pytest.mark.parametrize("reference", LISTED_OR_NAMED)
def test_a_busy_hub_is_given_the_time_that_it_asks_for(hub, waits, reference, header):
    hub.busy, hub.wait_header = 1, header
    assert sim.load_model(reference).quant == "Q8_0"
    assert 7 <= sum(waits) <= 8


@pytest.mark.parametrize("header", telling_to_wait(31))
@pytest.mark.parametrize("reference", LISTED_OR_NAMED)
def test_a_long_wait_is_reported_and_not_sat_through(hub, waits, reference, header):
    hub.busy, hub.wait_header = 100, header
    with pytest.raises(sim.InputError, match="try again in 31 seconds"):
        sim.load_model(reference)
    assert (len(hub.paths), waits) == (1, [])
    assert get_session().get(hub.url).status_code == 429  # another program's request


@pytest.mark.parametrize("reference", LISTED_OR_NAMED)
def test_a_hub_that_stays_busy_is_given_up_on(hub, waits, reference):
    hub.busy, hub.wait_header = 100, telling_to_wait(3)[1]
    with pytest.raises(sim.InputError, match="try again in 3 seconds"):
        sim.load_model(reference)
    assert 3 <= len(hub.paths) <= 6


def test_a_retry_is_logged_without_the_password(hub, waits, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("huggingface_hub"), "propagate", True)
    hub.busy = 1
    sim.load_model(hub.url.replace("://", "://me:hunter2@") + "/tiny-Q8_0.gguf?token=hunter2")
    assert "tiny-Q8_0.gguf" in caplog.text
    assert "hunter2" not in caplog.text


def test_offline_mode_asks_the_hub_for_nothing(hub, monkeypatch, closed_url):
    sim.load_model("hf://owner/tiny:Q8_0")
    hub.paths.clear()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert sim.load_model("hf://owner/tiny:Q8_0").quant == "Q8_0"
    for reference in ("hf://owner/tiny/tiny-Q8_0.gguf", "hf://owner/other"):
        with pytest.raises(sim.InputError, match="HF_HUB_OFFLINE"):
            sim.load_model(reference)
    assert hub.paths == []
    monkeypatch.setenv("HF_ENDPOINT", closed_url)
    assert sim.load_model(f"{hub.url}/tiny-Q8_0.gguf").quant == "Q8_0"  # now another server


def test_an_old_header_is_fetched_again_and_serves_if_the_hub_is_down(hub, tmp_path):
    sim.load_model("hf://owner/tiny:Q8_0")
    (cached,) = (tmp_path / "cache").iterdir()
    os.utime(cached, (0, time.time() - 8 * 24 * 3600))
    write_gguf(hub.folder / "tiny-Q8_0.gguf", synthetic_model(blocks=2))
    hub.drops = 100
    assert sim.load_model("hf://owner/tiny:Q8_0").n_blocks == 4
    hub.drops = 0
    assert sim.load_model("hf://owner/tiny:Q8_0").n_blocks == 2


def test_the_cache_keeps_what_was_assumed_about_a_file(hub, pc):
    file = hub.folder / "tiny-Q8_0.gguf"
    shape, q8_0, unknown = (
        struct.pack("<QQ", 256, 1024),
        struct.pack("<I", 8),
        struct.pack("<I", 99),
    )
    file.write_bytes(file.read_bytes().replace(shape + q8_0, shape + unknown, 1))
    first, second = (sim.predict("hf://owner/tiny:Q8_0", pc).to_dict() for _ in range(2))
    assert any("unknown type [99]" in note for note in second["assumptions"])
    assert second == first


@pytest.mark.parametrize("size", [0, 100])
def test_a_remote_file_that_ends_early_is_named_for_that(hub, size):
    os.truncate(hub.folder / "tiny-Q8_0.gguf", size)
    with pytest.raises(sim.InputError, match="cut short" if size else "is empty"):
        sim.load_model("hf://owner/tiny:Q8_0")


@pytest.mark.parametrize(
    ("tag", "chosen"),
    [
        ("", "m-Q8_0.gguf"),
        ("mini", "m-APEX-Mini.gguf"),
        ("F16", "m.F16.gguf"),
        ("i1-IQ2_M", "m.i1-IQ2_M.gguf"),
        ("Q2_K_XL", "UD-Q2_K_XL/m-00001-of-00002.gguf"),
    ],
)
def test_the_hubs_file_is_the_one_that_llama_cpp_takes(tag, chosen):
    files = [
        "a-mtp-Q4_K_M.gguf", "dflash-m-Q4_K_M.gguf", "mmproj-F16.gguf", "m-BF16.gguf", "m.F16.gguf",
        "m-APEX-Mini.gguf", "m-Q8_0.gguf", "m.i1-IQ2_M.gguf", "UD-Q2_K_XL/m-00001-of-00002.gguf",
    ]  # fmt: skip
    assert _file_for("owner/m", files, tag) == chosen


def test_a_password_reaches_its_server_and_nothing_else(hub, moesim, tmp_path):
    url = hub.url.replace("://", "://me:hunter2@") + "/storage/tiny-Q8_0.gguf"
    pasted = f"PW=hunter2; llama-server -c 4096 -mu {url.replace('hunter2', '$PW')}?token=hunter2"
    for given in ([url], ["--command", pasted]):
        hub.tokens.clear()
        ran = moesim("plan", *given, *PC, "--json", "--shell", "posix")
        assert set(hub.tokens) == {"Basic " + base64.b64encode(b"me:hunter2").decode()}
        assert "${URL_LOGIN:?}@" in ran.json["command"]
        assert "hunter2" not in ran.out + ran.err
        assert moesim("predict", "--command", ran.json["command"], *PC).status == 0
    absent = moesim("predict", url.replace("tiny", "absent"), *PC).err
    assert ("404" in absent, "hunter2" in absent) == (True, False)
    assert all("hunter2" not in file.read_text() for file in (tmp_path / "cache").iterdir())


def test_the_size_of_a_repositorys_projector_is_found_and_cached(hub):
    (hub.folder / "mmproj-F16.gguf").write_bytes(bytes(3 * 2**20))
    (hub.folder / "mmproj-F32.gguf").write_bytes(bytes(6 * 2**20))
    for _ in range(2):
        assert sim.load_model("hf://owner/tiny:Q8_0").metadata["projector_mib"] == 3


@pytest.mark.parametrize("ending", ["", ":Q8_0", "/tiny-Q8_0.gguf"])
@pytest.mark.parametrize(("typed", "sent"), [("dev", "dev"), ("refs/pr/1", "refs%2Fpr%2F1")])
def test_every_request_asks_for_the_revision(hub, typed, sent, ending):
    assert sim.load_model(f"hf://owner/tiny@{typed}{ending}").quant == "Q8_0"
    assert set(hub.paths) - {f"/api/models/owner/tiny/tree/{sent}"} == {
        f"/owner/tiny/resolve/{sent}/tiny-Q8_0.gguf",
        "/storage/tiny-Q8_0.gguf",
    }
