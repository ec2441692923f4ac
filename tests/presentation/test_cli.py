import json
import os
import subprocess
import sys

import pytest
from helpers import PC, ROOT

import simulator as sim

SPEED_FIELDS = {"tok_s", "low", "high", "bottleneck", "seconds"}
MEMORY_FIELDS = {"weights_mib", "context_mib", "compute_mib", "total_mib", "capacity_mib"}
COMMANDS = [
    ["predict", "gpt-oss-120b", *PC],
    ["predict", "qwen3.5-35b-a3b", "--cpu", "7950X", "--draft", "mtp"],
    ["plan", "gpt-oss-120b", *PC, "--objective", "request"],
    ["plan", "kimi-k2", *PC],
    ["sweep", "gpt-oss-120b", *PC, "--vary", "n_cpu_moe=20:30"],
    ["sweep", "gpt-oss-20b", *PC, "--vary", "quant=Q4_K_M,Q8_0"],
    ["sweep", "gpt-oss-20b", *PC, "--vary", "gpu=3060,4090", "--vary", "depth=0:4000:10"],
    ["compare", "gpt-oss-20b", "kimi-k2", *PC, "--each-gpu", "3060", "--each-gpu", "M4 Max"],
    ["compare", "kimi-k2", *PC, "--min-speed", "500"],
    [
        "upgrade",
        "gpt-oss-20b",
        "--gpu",
        "RTX 4050 Laptop",
        "--cpu",
        "13620H",
        "--ram",
        "16GB DDR5-4800",
    ],
    ["diagnose", "gpt-oss-120b", *PC, "--tg", "9"],
]


@pytest.mark.parametrize("command", ["predict", "plan"])
def test_the_json_interface(moesim, command):
    ran = moesim(
        command, "gpt-oss-120b", *PC, "--json", "--", "-ngl", "99", "-ncmoe", "24", "-c", "4096"
    )
    result = ran.json
    assert (ran.status, result["outcome"], result["flags"]) == (
        0,
        "ok",
        "-ngl 99 -ncmoe 24 -c 4096" + " -ub 2048 -lm none" * (command == "plan"),
    )
    assert set(result["decode"]) & set(result["prefill"]) >= SPEED_FIELDS
    assert set(result["memory"]["gpus"][0]) >= MEMORY_FIELDS | {"name", "overhead_mib"}
    assert set(result["memory"]["host"]) >= MEMORY_FIELDS
    assert result["assumptions"] and result["warnings"] == []


@pytest.mark.parametrize("arguments", COMMANDS, ids=lambda arguments: " ".join(arguments[:2]))
def test_every_study_prints_a_table_json_and_a_page(moesim, tmp_path, arguments):
    ran = moesim(*arguments, "--html", tmp_path / "page.html")
    assert ran.status == 0
    assert "---" in ran.out or ran.out.startswith("Nothing fits")
    assert "warning" not in ran.out
    assert "Plotly.newPlot" in (tmp_path / "page.html").read_text("utf-8")
    assert "assumptions" in moesim(*arguments, "--json").json


@pytest.mark.parametrize(
    "name", ["models", "gpus", "cpus", "unified", "memory", "drives", "hosts", "quants", "engines"]
)
def test_list(moesim, name):
    first = moesim("list", name, "--json").json["entries"][0]["name"]
    assert first in moesim("list", name, first).out


def test_inspect_shows_roles_and_saves_a_spec(moesim, tmp_path):
    ran = moesim("inspect", "glm-4.5-air", "--save", tmp_path / "m.toml")
    assert "MTP, not loaded" in ran.out
    assert (
        moesim("inspect", tmp_path / "m.toml", "--json").json["params"]
        == sim.load_model("glm-4.5-air").params
    )


def test_not_fitting_is_an_answer_and_is_marked(moesim):
    ran = moesim("predict", "gpt-oss-120b", *PC, "--", "-ngl", "99", "-c", "4096")
    assert ran.status == 0
    assert "does not fit" in ran.out
    assert "enough memory would give" in ran.out
    assert "MiB short" in ran.err


def test_a_llama_bench_list_becomes_a_sweep(moesim):
    ran = moesim(
        "predict",
        *PC,
        "--json",
        "--command",
        "llama-bench -m gpt-oss-120b-mxfp4.gguf -ncmoe 24-36+6 -d 0,4096 -fa 1",
    )
    assert ran.json["axes"] == {"n_cpu_moe": [24, 30, 36], "depth": [0, 4096]}


def test_the_price_template_has_no_prices_and_is_never_overwritten(moesim, tmp_path):
    sheet = tmp_path / "prices.csv"
    assert moesim("upgrade", *PC, "--builds", "--write-prices", sheet).status == 0
    header, *rows = sheet.read_text().splitlines()
    assert {row.split(",")[1] for row in rows} == {""}
    sheet.write_text(
        "\n".join(
            [
                header,
                *(
                    row.replace(",,", ",9999,", 1).replace("RTX 5090,9999", "RTX 5090,1")
                    for row in rows
                ),
            ]
        )
    )
    assert moesim("upgrade", *PC, "--write-prices", sheet).status == 2
    options = moesim(
        "upgrade", "gpt-oss-120b", *PC, "--prices", sheet, "--budget", 5, "--json"
    ).json["options"]
    assert {option["name"] for option in options} == {"2x RTX 5090", "add RTX 5090", "RTX 5090"}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["predict", "gpt-oss-20b"], "describe the machine"),
        (["predict", *PC], "name a model"),
        (["predict", "nowhere.gguf", *PC], "no such file"),
        (["predict", "gpt-oss-20b", *PC, "-ngl", "99"], "go after `--`"),
        (["predict", "gpt-oss-20b", *PC, "--depth", "-1"], "depth"),
        (["predict", "gpt-oss-20b", *PC, "--acceptance", "nan"], "acceptance"),
        (["predict", "gpt-oss-20b", *PC, "--engine", "olama"], "Did you mean ollama"),
        (["predict", "gpt-oss-20b", *PC, "--build", "abc123"], "b9222"),
        (["predict", "gpt-oss-20b", *PC, "--set", "ram_gb=5"], "Did you mean ram_g"),
        (
            ["predict", "gpt-oss-20b", *PC, "--calibration", ROOT / "README.md"],
            "not a calibration file",
        ),
        (["plan", "gpt-oss-20b", *PC, "--margin", "-1"], "margin"),
        (["sweep", "gpt-oss-20b", *PC, "--vary", "depth=0:1e12"], "too large"),
        (
            [
                "sweep",
                "gpt-oss-20b",
                *PC,
                "--vary",
                "depth=0,1",
                "--csv",
                ROOT / "nowhere" / "a.csv",
            ],
            "cannot write",
        ),
        (["batch", "nowhere.jsonl"], "cannot read"),
        (["diagnose", "gpt-oss-20b", *PC, "--tg", "0"], "tg"),
    ],
)
def test_bad_input_exits_with_2_and_names_the_cause(moesim, arguments, cause):
    ran = moesim(*arguments)
    assert (ran.status, ran.out) == (2, "")
    assert cause in ran.err


def test_a_failed_write_leaves_the_old_file_whole(tmp_path):
    from simulator.readers.files import write_atomically

    def failing():
        yield "new"
        raise OSError(28, "No space left on device")

    (tmp_path / "file").write_text("old")
    with pytest.raises(sim.InputError, match="No space"):
        write_atomically(tmp_path / "file", failing())
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("file", "old")]


def test_a_prediction_imports_neither_scipy_nor_plotly():
    script = (
        "import sys, json; from simulator.presentation.cli import run; run(sys.argv[1:]); "
        "print(json.dumps(list(sys.modules)))"
    )
    done = subprocess.run(
        [sys.executable, "-c", script, "predict", "gpt-oss-120b", *PC],
        capture_output=True,
        text=True,
        cwd=ROOT,
        check=True,
    )
    assert not {"scipy", "plotly", "requests", "psutil"} & set(
        json.loads(done.stdout.splitlines()[-1])
    )


def test_the_front_door():
    assert all(callable(getattr(sim, name)) for name in sim.__all__)


def test_a_page_never_replaces_an_input(moesim, tmp_path):
    (machine := tmp_path / "pc.toml").write_text('gpu = "RTX 3090"\n')
    assert moesim("predict", "gpt-oss-20b", "--machine", machine, "--html", machine).status == 2
    assert machine.read_text() == 'gpu = "RTX 3090"\n'


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a full device")  # noqa: PTH110
def test_a_full_disk_gets_one_line():
    with open("/dev/full", "w") as full:  # noqa: PTH123
        command = [sys.executable, "-m", "simulator", "list", "engines"]
        ran = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True, cwd=ROOT)
    assert (ran.returncode, ran.stderr.count("\n")) == (1, 1)
    assert "No space left" in ran.stderr


def test_a_page_does_not_replace_a_priced_candidate(moesim, tmp_path):
    (offer := tmp_path / "offer.toml").write_text('gpu = "RTX 5090"')
    priced = ("--candidate", f"{offer}=1500", "--currency", "EUR")
    ran = moesim("upgrade", "gpt-oss-20b", *PC, *priced, "--html", offer)
    assert "would overwrite" in ran.err
    assert offer.read_text() == 'gpu = "RTX 5090"'
