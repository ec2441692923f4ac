"""The server, and the one route that is promised to other programs."""

import json
import subprocess
import sys

import pytest
import requests
from helpers import ROOT, served

from simulator.studies.batch import batch

RECORD = {
    "model": "gpt-oss-120b",
    "hardware": {"gpus": ["RTX 3090"], "cpu": "7950X"},
    "flags": "-ngl 99 -ncmoe 28 -c 8192",
}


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
