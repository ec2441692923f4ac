"""A pasted key, token or password is in no answer, error or file."""

import json

import pytest
from helpers import PC

import simulator as sim
from simulator.engines.secrets import without_secrets
from simulator.engines.shells import SHELLS

SERVER = "llama-server -m gpt-oss-20b-mxfp4.gguf"
ARGUMENTS = ["-m", "gpt-oss-20b-mxfp4.gguf", "--api-key", "hunter2", "-c", "8192"]
PASTES = [
    f"{SERVER} --api-key hunter2 --hf-token hf_hunter2 -c 8192",
    f"{SERVER} --api-key -hunter2 -c 8192",
    f"{SERVER} --api-key=a,hunter2 -c 8192",
    f"{SERVER} --api-key \\\n  'a hunter2' \\\n  -c 8192",
    f"{SERVER} \u2013api-key \u201ca hunter2\u201d -c 8192",
    f"{SERVER} --api-key 'a\nhunter2' -c 8192",
    f"K=hunter2\n{SERVER} --api-key $K -c 8192",
    f"A=hunter2\nB=$A\nPROXY_PW=hunter2 {SERVER} --api-key $B -c 8192",
    f"$k = 'hunter2'\n{SERVER} --api-key $k -c 8192",
    f'set "K=hunter2"\n{SERVER} --api-key %K% -c 8192',
    f'@echo off\nset "K=hunter2"\n{SERVER} --api-key !K! -c 8192',
    f'K=hunter2\n{SERVER} --api-key "${{K:-hunter2}}" -c 8192',
    f"env:\n- name: K\n  value: hunter2\nargs: {json.dumps(ARGUMENTS).replace('hunter2', '$(K)')}",
    f"LLAMA_API_KEY=hunter2 {SERVER} -c 8192",
    f'bash -c "{SERVER} -c 8192 --api-key hunter2"',
    "docker run -e LLAMA_API_KEY=hunter2 -e HF_TOKEN=hunter2 img -m gpt-oss-20b-mxfp4.gguf -c 8192",
    f"services:\n  a:\n    command: {json.dumps(ARGUMENTS)}",
    "services:\n  a:\n    command:" + "".join(f"\n      - {word}" for word in ARGUMENTS),
    f"macros:\n  k: hunter2\nmodels:\n  a:\n    cmd: {SERVER} --api-key ${{k}} -c 8192",
    "[gpt-oss-20b]\napi-key = hunter2\nc = 8192",
    "vllm serve openai/gpt-oss-20b --api-key hunter2 hunter2b --max-model-len 8192",
    "koboldcpp --model gpt-oss-20b-mxfp4.gguf --password hunter2 --contextsize 8192",
    '{"model": "gpt-oss-20b-mxfp4.gguf", "password": "hunter2", "contextsize": 8192}',
]


@pytest.mark.parametrize("text", PASTES)
def test_a_server_keeps_its_lock_and_no_answer_holds_the_key(moesim, text):
    assert "hunter2" not in without_secrets(text)
    ran = moesim("plan", "--command", text, *PC, "--json", "--shell", "posix")
    assert "hunter2" not in ran.out + ran.err
    assert any(f"{name}:?" in ran.json["command"] for name in ("API_KEY", "PASSWORD"))
    assert "8192" in ran.json["command"]


@pytest.mark.parametrize(
    "text",
    [
        f'{SERVER} --api-key "a hunter2 -c 8192',
        'llama-server --api-key hunter2 --alias "a',
        "unknown --password hunter2",
        "models:\n  a:\n    cmd: [x --api-key hunter2",
        "llama-server -mu ftp://me:a/hunter2@127.0.0.1/m.gguf",
    ],
)
def test_no_error_holds_it(moesim, text):
    for place in (["--command"], ["--command-file"], ["gpt-oss-20b"]):
        ran = moesim("predict", *place, text, *PC)
        assert (ran.status, "hunter2" in ran.err) == (2, False)


@pytest.mark.parametrize(
    "text",
    [
        "apiKeys: # ours\n  - hunter2\n\n  # new\n  - hunter2\nc: 8192",
        "- --api-key # ours\n# new\n- hunter2\n- 8192",
        "- name: HF_TOKEN\n  value: hunter2\n- name: CTX\n  value: 8192",
        "LLAMA_API_KEY: >-\n  hunter2\nc: 8192",
        "ENV HF_TOKEN hunter2\nENV CTX 8192",
        "setx LLAMA_API_KEY hunter2\nsetx CTX 8192",
        "set -gx LLAMA_API_KEY hunter2; set -gx CTX 8192",
        '[Environment]::SetEnvironmentVariable("HF_TOKEN", "hunter2"); $c = 8192',
    ],
)
def test_a_key_that_stands_apart_from_its_name_is_found(text):
    cleaned = without_secrets(text)
    assert ("hunter2" in cleaned, "8192" in cleaned) == (False, True)


@pytest.mark.parametrize("shell", SHELLS)
def test_the_printed_command_reads_back_without_a_warning(moesim, shell):
    first = moesim("plan", "--command", PASTES[0], *PC, "--json", "--shell", shell).json
    second = moesim("plan", "--command", first["command"], *PC, "--json", "--shell", shell).json
    assert (second["command"], second["warnings"]) == (first["command"], first["warnings"])


def test_no_run_holds_it(moesim, tmp_path, pc):
    (table := tmp_path / "runs.csv").write_text(f'command,tg\n"{PASTES[0]}",150\n')
    (records := tmp_path / "runs.jsonl").write_text(
        json.dumps({"model": "gpt-oss-20b", "flags": ARGUMENTS, "tg": 150})
    )
    (log := tmp_path / "server.log").write_text(
        f"$ {PASTES[1]}\n eval time = 1000.00 ms / 150 tokens (6.67 ms per token, 150.00 tokens "
        "per second)\n"
    )
    files = [tmp_path / name for name in ("c.json", "s.jsonl", "page.html")]
    saved = ["-o", files[0], "--share", files[1], "--html", files[2]]
    for command in (["calibrate", *saved, table, records, log], ["diagnose", table]):
        ran = moesim(*command, *PC, "--json", "--", "--api-key", "-hunter2")
        assert (ran.status, "hunter2" in ran.out + ran.err) == (0, False), ran.err
    assert not any(b"hunter2" in file.read_bytes() for file in files)
    assert "hunter2" not in str(sim.plan("gpt-oss-20b", pc, "--api-key hunter2").to_dict())


def test_what_only_looks_like_a_secret_stays():
    text = (
        "--api-key-file keys.txt --override-kv tokenizer.ggml.add_bos_token=bool:false "
        "hf://owner/repo@dev/m.gguf http://host:80/a@b.gguf?download=true --ssl-key-file a.key"
    )
    assert without_secrets(text) == text
