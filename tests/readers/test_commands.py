"""Pasted commands: the collected forms, more of the same kinds, and fuzzing."""

import pytest
from helpers import DATA, records
from hypothesis import given, settings
from hypothesis import strategies as st

import simulator as sim
from simulator.engines.settings import AUTO
from simulator.presentation.wording import sentence
from simulator.readers.command_models import model_named
from simulator.readers.pasted.command import read_command

CASES = records(DATA / "commands.jsonl")
LISTED = {
    "n_gpu_layers": "-ngl",
    "n_cpu_moe": "-ncmoe",
    "ubatch": "-ub",
    "depth": "-d",
    "n_prompt": "-p",
    "n_gen": "-n",
}


def seen(text):
    """What was read, in the terms of the cases' `expect`."""
    flags = read_command(text).flags
    own = flags.settings
    found = {name: getattr(own, name) for name in own.model_fields_set - {"overrides"}}
    found = {
        name: list(value) if isinstance(value, tuple) else value for name, value in found.items()
    }
    for rule in own.overrides:
        if rule.flag == "-ot":
            found.setdefault("overrides", []).append([rule.pattern, rule.device])
        else:
            found |= {"cpu_moe": True} if rule.flag == "-cmoe" else {"n_cpu_moe": rule.end_block}
    repository, _, quant = flags.extras.get("hf", "").partition(":")
    renamed = {
        "fit": lambda: {"fit": "on" if own.fit else "off"},
        "fit_target": lambda: {"fit_target": own.fit_target[0]},
        "load_mode": lambda: {"mmap": own.mmap, "mlock": own.mlock},
        "threads": lambda: {"threads": own.threads},
        "n_gpu_layers": lambda: {
            "n_gpu_layers": "auto" if own.n_gpu_layers == AUTO else own.n_gpu_layers
        },
        "override_kv": lambda: {
            "override_kv": {k: int(v) for k, v in (kv.split("=int:") for kv in own.override_kv)}
        },
        "draft_model": lambda: {"draft_model": True},
        "spec_type": lambda: {"spec_type": ",".join(own.spec_type)},
        "mmproj": lambda: {"mmproj": True},
    }
    for name in renamed.keys() & found.keys():
        found |= renamed[name]()
    found |= {name: int(flags.extras[name]) for name in LISTED if name in flags.extras}
    found |= {
        name: list(map(int, flags.lists[flag]))
        for name, flag in LISTED.items()
        if flag in flags.lists
    }
    return found | {"hf": repository, "hf_quant": quant}


@pytest.mark.parametrize("case", CASES, ids=[case["form"] for case in CASES])
def test_collected_commands(case):
    if "error" in case["expect"]:
        with pytest.raises(sim.InputError, match=case["expect"]["error"]):
            read_command(case["text"])
        return
    found = seen(case["text"])
    assert {name: found.get(name) for name in case["expect"]} == case["expect"]
    for name in ("n_cpu_moe", "n_gpu_layers", "ctx", "batch", "ubatch", "threads"):
        assert (name in found) == (name in case["expect"])


@pytest.mark.parametrize(
    "text",
    [
        "```bash\n$ llama-server -m a.gguf -ngl 99 -ncmoe 7 -c 8192 2>&1 | tee log\n```",
        "cd ~/llama.cpp && ./llama-server --n-gpu-layers=99 --n-cpu-moe=7 --ctx-size=8k &",
        'N=7; CTX=8192\nexec llama-server -ngl ${NGL:-99} -ncmoe "$N" -c $CTX',
        'ARGS="-ngl 99 -ncmoe 7"\nnohup nice -n 5 llama-server $ARGS -c 8192 > out.txt',
        "llama-server \\  # it's the server\n  -ngl 99 \\\n  # -ncmoe 9 \\\n"
        "  -ncmoe 7 `# experts` \\\n  -c 8192",
        "llama-server \u2014n-gpu-layers 99 \u2013ncmoe 7 \u2212c 8192 --alias \u201cmy "
        "model\u201d",
        "PS C:\\llama> .\\llama-server.exe `\r\n -m .\\a.gguf `\r\n -ngl 99 -ncmoe 7 `\r\n -c 8192",
        '$env:LLAMA_ARG_N_CPU_MOE = "7"\n& "C:\\My Tools\\llama-server.exe" -ngl 99 -c 8192',
        "C:\\llama>llama-server.exe -ngl 99 ^\n -ncmoe 7 -c 8192",
        "set LLAMA_ARG_N_CPU_MOE=7\n:: -c 1\nllama-server -ngl 99 -c 8192",
        "sudo docker run --rm -it --gpus=all -e LLAMA_ARG_N_CPU_MOE=7 -c 512 -m 8g img:server "
        "-ngl 99 -c 8192",
        'services:\n  llm:\n    command: ["-ngl", "99", "-c", "8192"]\n    environment:\n'
        "      - LLAMA_ARG_N_CPU_MOE=7",
        "services:\n  llm:\n    command: >\n      -ngl 99\n      -ncmoe 7\n      -c 8192\n",
        "macros:\n  base: llama-server -ngl 99\nmodels:\n  a:\n    cmd: |\n      ${base}\n"
        "      # -c 1\n      -ncmoe 7 # why\n      -c 8192",
        "version = 1\n[*]\nngl = 99\n; a comment\n[a]\nc = 8192\nn-cpu-moe = 7\nno-mmap = true",
        "cmake --build build -t llama-server -j 8\nLLAMA_ARG_CTX_SIZE=1 env A=b "
        "build/llama-server -ngl 99 -ncmoe 7 -c 8192",
        "python koboldcpp.py --model a.gguf --gpulayers 99 --moecpu 7 --contextsize 8192",
        "llama-server -m a.gguf --chat-template-kwargs '{\n \"a\": 1}' -ngl 99 -ncmoe 7 -c 8192",
        "taskset -c 0-7 $LLAMA -ngl 99 -ncmoe 7 -c 8192",
        "PS C:\\x> .\\llama-server.exe -m a.gguf `\n>> -ngl 99 `\n>> -ncmoe 7 -c 8192",
        'llama-cli -r ">" --in-suffix "<" -p "a | b" -ngl 99 -ncmoe 7 -c 8192',
        "llama-server > log.txt 2>&1 -ngl 99 -ncmoe 7 -c 8192",
        "export CTX=8192 N=7\nllama-server -ngl 99 -ncmoe $N -c $CTX",
        '[Service]\nEnvironment="N=7" "C=8192"\nExecStart=llama-server -ngl 99 -ncmoe $N -c $C',
        "tmux new -d 'cd x; ./llama-server -ngl 99 -ncmoe 7 -c 8192'",
        'Start-Process llama-server.exe -ArgumentList "-ngl","99", "-ncmoe","7","-c","8192"',
        "sudo -u llama-user nice -n 5 llama-server -ngl 99 -ncmoe 7 -c $((8*1024))",
        "cd x&&./llama-server -ngl 99 -ncmoe 7 -c 8192;echo done",
        "# ./llama-server -ngl 99 -ncmoe 7 -c 8192",
        "Here's my command:\nllama-server -ngl 99 -ncmoe 7 -c 8192\n[INFO]\nit's loading",
        "services:\n  db:\n    command: postgres -c max_connections=200\n  llm:\n"
        '    entrypoint: ["/app/llama-server", "-ngl", "99"]\n    command: -c 8192\n'
        "    environment:\n      LLAMA_ARG_N_CPU_MOE: 7",
    ],
)
def test_more_of_the_same_kinds(text):
    found = seen(text)
    assert (found["n_gpu_layers"], found["n_cpu_moe"], found["ctx"]) == (99, 7, 8192)


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        ("llama-server -ctk ${type}", "unresolved variable"),
        ("llama-server --n-cpu-mo 3", "Did you mean --n-cpu-moe"),
        ("llama-server --lora a.gguf", "not modelled"),
        ("LLAMA_ARG_UBATCH_SIZE=4096", "LLAMA_ARG_UBATCH"),
        ("llama-server -c 1\nllama-server -c 2", "1 is used"),
        ("docker run --memory 16g --cpus 4 img -ngl 9", "--memory is not modelled"),
        ("vllm serve a -ngl 10", "vLLM has no such option"),
    ],
)
def test_nothing_that_matters_is_skipped_silently(text, warning):
    assert any(warning in sentence(found) for found in read_command(text).flags.warnings)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--rpc host:1,,", "not a list of servers"),
        ("-sm tensor -fa off", "needs flash attention"),
        ("-ot (=CPU", "not a valid regular expression"),
        ("-ot (.*)*!=CPU", "backtracks without end"),
        ("-ot exps=CUDA3", "1 visible GPU"),
        ("-c -5", "-c"),
        ("-ub 0", "-ub"),
        ("-ncmoe many", "-ncmoe"),
        ("-ngl", "needs a value"),
        ("-ctk q3_k", "unknown cache type"),
        ("-fa off -ctv q8_0", "needs flash attention"),
    ],
)
def test_bad_flags_are_refused_with_their_cause(pc, flags, cause):
    with pytest.raises(sim.InputError, match=cause):
        sim.predict("gpt-oss-20b", pc, flags)


def test_an_entrypoint_names_the_program():
    assert read_command("docker run --entrypoint /app/llama-bench img -ngl 9").engine.is_benchmark


@pytest.mark.parametrize("name", ["GLM-4.6V-Flash-Q4_K_M", "gpt-oss-120b-eagle3-Q8_0"])
def test_a_namesake_of_another_shape_gets_no_stand_in(name):
    with pytest.raises(sim.InputError, match="nor in the catalogue"):
        model_named(read_command(f"llama-server -m {name}.gguf").flags, None, None)


def test_nothing_pasted_is_run(tmp_path):
    marker = (tmp_path / "ran").as_posix()
    pasted = read_command(f"llama-server -c $(touch {marker}) -ngl 3; touch {marker}")
    assert pasted.flags.settings.n_gpu_layers == 3
    assert list(tmp_path.iterdir()) == []


PIECES = st.sampled_from(
    [
        *"\"'\\`^#$%()[]{}=,;|\n-:@\0",
        " ",
        " -ngl ",
        " -ot ",
        " -ts ",
        " -c ",
        "llama-bench ",
        "cmd: ",
        "[a]\n",
        "docker run ",
        "1-9+0",
        "1e999",
        "\u00b2",
        "${",
        "=CPU",
        "LLAMA_ARG_FIT=",
    ]
)


@settings(max_examples=600)
@given(
    st.sampled_from(CASES),
    st.lists(
        st.tuples(st.floats(0, 1), st.integers(0, 9), PIECES | st.text(max_size=4)),
        min_size=1,
        max_size=4,
    ),
)
def test_a_damaged_command_is_read_or_refused(case, edits):
    text = case["text"]
    for where, removed, piece in edits:
        at = int(where * len(text))
        text = text[:at] + piece + text[at + removed :]
    try:
        assert read_command(text).flags.settings.ubatch >= 1
    except sim.InputError as error:
        assert str(error)
