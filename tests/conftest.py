import json
import os
import socket
from typing import NamedTuple

import pytest
from helpers import served, synthetic_model, write_gguf
from hypothesis import HealthCheck, Phase, settings

import simulator as sim
from simulator.presentation.cli import run

os.environ.pop("HF_HUB_OFFLINE", None)  # the tests serve their own Hub
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"  # it would call the Hub and write to the home folder
os.environ["OPENBLAS_NUM_THREADS"] = "1"  # for the workers, whose threads would fight for cores

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    phases=[Phase.explicit, Phase.generate, *[Phase.shrink] * ("CI" not in os.environ)],
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


class Ran(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture(scope="session")
def closed_url():
    """A port that we hold and do not listen on."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"


@pytest.fixture(autouse=True)
def no_network(monkeypatch, tmp_path, closed_url):
    """The Hub is offline unless a test serves one."""
    monkeypatch.setenv("HF_ENDPOINT", closed_url)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setenv("MOESIM_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def moesim(capsys):
    def call(*arguments):
        status = run([str(argument) for argument in arguments])
        return Ran(status, *capsys.readouterr())

    return call


@pytest.fixture(scope="session")
def offered(tmp_path_factory):
    """A model that the server is started with."""
    return write_gguf(tmp_path_factory.mktemp("offered") / "offered-Q4_K.gguf", synthetic_model())


@pytest.fixture(scope="session")
def url(offered):
    with served(offered) as address:
        yield address


@pytest.fixture(scope="session")
def pc():
    return sim.machine(gpu="RTX 3090", cpu="7950X", ram="64GB DDR5-6000")
