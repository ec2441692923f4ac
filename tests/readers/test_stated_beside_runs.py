"""Commands, sentences and stray lines around measured results, as people post them."""

import json

import pytest

import simulator as sim
from simulator.readers.runs import notes
from simulator.readers.runs.reading import read_measured

PC = sim.machine(gpu="RTX 4070", cpu="7700X", ram="64GB")
RADEON = sim.machine(gpu="RX 7900 XTX", cpu="7700X", ram="64GB")
MODEL = "qwen3moe 30B.A3B Q4_K - Medium | 17.28 GiB | 30.53 B"
ROW = f"| {MODEL} | CUDA | 99 | tg128 | 21.20 ± 0.10 |\n"
SWEEP = "| PP | N_KV | S_TG t/s |\n|--|--|--|\n| 512 | 1024 | 20.5 |\n"
TIMING = "slot print_timing: id  0 | task 3 |  eval time = 4000.00 ms / {} tokens\n"


def table(backend="CUDA", model=MODEL, **cells):
    headings = ["model", "size", "params", "backend", "ngl", *cells, "test", "t/s"]
    row = [model, backend, "99", *map(str, cells.values()), "tg128", "21.20 ± 0.10"]
    return "".join(f"| {' | '.join(line)} |\n" for line in (headings, ["--"] * len(headings), row))


T = table()


def read(text, flags="", machine=PC, model="qwen3-30b-a3b:Q4_K_M", **options):
    runs, warnings = read_measured(text, model, machine, flags, **options)
    return runs, [note for note in warnings if not isinstance(note, notes.CpuExpertsHidden)]


def on_cpu(runs):
    """Give each run's rules, as the N of -ncmoe or as their patterns."""
    return [[r.end_block or r.pattern for r in job.settings.overrides] for _, job in runs]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"llama-bench -ncmoe 30\n## Old driver\n{T}\n## New driver\n{T}", [[30], [30]]),
        (f"llama-bench -ncmoe 30\n{T}\n{T}\nllama-bench -ncmoe 20\n{T}", [[30], [30], [20]]),
        (f"llama-bench -ncmoe 30\nllama-bench -ncmoe 20\n{T}\n{T}", [[30], [20]]),
        (f"$ llama-bench -ncmoe 9\nmain: error: failed\n$ llama-bench -ncmoe 20\n{T}", [[20]]),
        (f"{T}llama-bench -ncmoe 30\n\n{T}llama-bench -ncmoe 20\n", [[30], [20]]),
        (f"{T}\n{T}\nBoth came from `llama-bench -ncmoe 30`.\n", [[30], [30]]),
        (f"I ran `./llama-bench -ot exps=CPU` twice, and got this:\n{T}\n{T}", [["exps"]] * 2),
        (f"N=30\n./llama-bench -ncmoe $N\n{T}", [[30]]),
        (f'"C:\\my tools\\llama-bench.exe" ^\r\n  -ncmoe 30\r\n{T}', [[30]]),
        (f"llama bench -ncmoe 30\n{T}", [[30]]),
        (f"llama-server -ncmoe 30\n{T}", [[]]),
        (f"{T}\nTomorrow I'll run\n\n    llama-bench -ncmoe 20\n", [[]]),
        (f"All of these use --n-cpu-moe 30.\n{T}\nAfter a reboot:\n{T}", [[30], [30]]),
        (f'Flags: -fa 1 -ot "ffn_(up|down)_exps=CPU"\n{T}', [["ffn_(up|down)_exps"]]),
        (f"It has 12 GB, so no room. I used \u201c-ot exps=CPU\u201d.\n{T}", [["exps"]]),
        (f"It does not fit, so I ran it with `-ot exps=CPU`:\n{T}", [["exps"]]),
        (f"My first benchmark, using -ncmoe 30 and no other flags:\n{T}", [[30]]),
        (f"The override was `exps=CPU`.\n{T}", [["exps"]]),
        (f"Run with \u2013n-cpu-moe 30\n{T}", [[30]]),
        (f"| Setting | Mine |\n|--|--|\n| Flags | `-ncmoe 30` |\n\n{T}", [[30]]),
        (f"I ran llama-bench -ot exps=CPU, and here's what I got:\n{T}", [["exps"]]),
        (f'[10:15:02] + "./my bin/llama-bench" -mmp 0 -ncmoe 30\n{T}', [[30]]),
        (f"{T}The table above used -ncmoe 30.\nllama-bench -ncmoe 20\n{T}", [[30], [20]]),
        (f"All runs use -ncmoe 30.\nllama-bench -t 4\n{T}llama-bench -t 8\n{T}", [[30], [30]]),
        (f"{table(n_cpu_moe=30)}A sweep with the same settings:\n{SWEEP}", [[30], [30]]),
        ("flags,tg,note\n-ncmoe 30,20,all warm\n-t 4,22,\n", [[30], []]),
        (f"I usually use -ot exps=CPU.\nllama-bench -ncmoe 30\n{T}", [[30]]),
        (f'llama-cli -p "Hi, sing and dance" -ncmoe 30\n{TIMING.format(80)}', [[30]]),
        (f"### -ncmoe 30\n{T}\n### -ncmoe 20\n{T}", [[30], [20]]),
        (f"With -ot exps=CPU:\n{T}\nWith -ncmoe 20:\n{T}", [["exps"], [20]]),
        (f"With -ncmoe 30:\n{T}\nSame, plus -t 4:\n{T}", [[30], [30]]),
        (f"llama-bench -ot exps=CPU\n{T}\nWithout `-ot`:\n{T}", [["exps"], []]),
        (f"llama-bench -ot exps=CPU\n{T}\n{table(n_cpu_moe=20)}", [["exps"], [20]]),
        (f"llama-bench -ncmoe 30\n{T}\n{table(n_cpu_moe=0)}", [[30], []]),
        (f"llama-bench -ncmoe 30 -ot attn=CPU\n{table(ot='attn=CPU')}", [[30, "attn"]]),
        (f"llama-bench -ot up_exps=CPU -ot gate_exps=CPU\n{T}", [["up_exps", "gate_exps"]]),
        (f"llama-bench -ncmoe 20,30\n{table(n_cpu_moe=30)}", [[30]]),
        (f"{T}\n(measured with -ncmoe 30)\n", [[30]]),
        (f"Should I try -ncmoe 20?\n{table(n_cpu_moe=30)}", [[30]]),
        ("All runs with -ot exps=CPU\nthreads,tg\n4,20\n6,22\n", [["exps"]] * 2),
        (f"Started with --n-cpu-moe 30 -ngl 99:\n{TIMING.format(80)}", [[30]]),
        (
            f"llama-server -ncmoe 30\n{TIMING.format(80)}"
            f"llama-server -ncmoe 20\n{TIMING.format(90)}",
            [[30], [20]],
        ),
        (
            f"llama-server -ncmoe 30\n{TIMING.format(80)}Use -ncmoe 5.\n{TIMING.format(9)}",
            [[30]] * 2,
        ),
    ],
)
def test_what_is_stated_holds_for_the_results_that_it_should(text, expected):
    runs, warnings = read(text)
    assert (on_cpu(runs), warnings) == (expected, [])


@pytest.mark.parametrize(
    ("text", "expected", "warning"),
    [
        (f"It crashed with -ncmoe 5.\n{T}", [[]], notes.FlagsOnlyMentioned(1, "-ncmoe 5")),
        (f"{T}With -ncmoe 5 it is faster.\n", [[]], notes.FlagsOnlyMentioned(4, "-ncmoe 5")),
        (
            f"I compared -ncmoe 5 and -ncmoe 9.\n{T}",
            [[]],
            notes.FlagsOnlyMentioned(1, "-ncmoe 5 -ncmoe 9"),
        ),
        (f"llama-bench -ncmoe 9\n{T}Without the offload:\n{T}", [[9], []], notes.CommandEnded(5)),
        (f"llama-bench -ncmoe 9,20\n{T}", [[9]], notes.SeveralValuesHidden(1, "-ncmoe")),
    ],
)
def test_what_is_in_doubt_is_said(text, expected, warning):
    runs, warnings = read(text)
    assert (on_cpu(runs), warnings) == (expected, [warning])


def test_a_commands_file_is_not_that_of_another_models_table():
    other = table(model="qwen3moe 30B.A3B Q8_0 | 30.25 GiB | 30.53 B")
    text = f"llama-bench -m Qwen3-30B-A3B-UD-Q4_K_XL.gguf -ncmoe 40\n{T}\n{other}"
    runs, warnings = read(text, model=None)
    assert [job.model.quant for _, job in runs] == ["UD-Q4_K_XL", "Q8_0"]
    assert (on_cpu(runs), warnings) == ([[40], [40]], [notes.CommandOfOtherModel(1)])


@pytest.mark.parametrize(
    ("above", "backend", "visible"),
    [
        ('CUDA_VISIBLE_DEVICES="" llama-bench -t 8', "CUDA", ()),
        ("export CUDA_VISIBLE_DEVICES=-1\nllama-bench -t 8", "CUDA", ()),
        ('PS> $env:CUDA_VISIBLE_DEVICES = "-1"\nPS> .\\llama-bench.exe -t 8', "CUDA", ()),
        ("CUDA_VISIBLE_DEVICES= \\\n  llama-bench -t 8", "CUDA", ()),
        ("These are with CUDA_VISIBLE_DEVICES=-1.", "CUDA", ()),
        ("set CUDA_VISIBLE_DEVICES=\nllama-bench.exe -t 8", "CUDA", None),
        ("export CUDA_VISIBLE_DEVICES=\nunset CUDA_VISIBLE_DEVICES", "CUDA", None),
        ("CUDA_VISIBLE_DEVICES= llama-bench -t 8", "Vulkan", None),
    ],
)
def test_a_variable_hides_the_cards_of_its_backend(above, backend, visible):
    runs, _ = read(f"{above}\n{table(backend)}\n{table(backend)}")
    assert [job.settings.visible_devices for _, job in runs] == [visible] * 2


@pytest.mark.parametrize(("shown", "expected"), [(20, [[20]]), (0, [[]])])
def test_a_rows_own_placement_replaces_that_given_for_all(shown, expected):
    runs, warnings = read(table(n_cpu_moe=shown), "-ngl 999 -ncmoe 40 -t 5")
    assert (on_cpu(runs), runs[0].job.settings.threads) == (expected, 5)
    assert warnings == [notes.FlagOverruled("-ncmoe 40")]


def test_a_stated_drafter_wins_over_the_one_that_a_log_suggests():
    log = TIMING.format(80) + "draft acceptance rate = 0.5 ( 40 accepted / 80 generated)\n"
    [(_, job)], _ = read(log, "--spec-type ngram-mod")
    assert job.settings.spec_type == ("ngram-mod",)


def test_a_pasted_script_goes_by_its_flags_and_takes_those_given_beside_it():
    script = "# my secret plan\nllama-server -ngl 99 -ncmoe 30 --alias mine\n"
    [(run, _)], _ = read([{"command": script, "tg": 20}], "-t 5")
    assert run.flags_text == "-ngl 99 -ncmoe 30 -t 5"


@pytest.mark.parametrize(
    ("text", "backend", "is_in_doubt"),
    [
        (table("ROCm,Vulkan", dev="Vulkan0"), "vulkan", False),
        (table("Vulkan,ROCm", dev="ROCm0"), "rocm", False),
        (f"llama-bench --device Vulkan0\n{table('ROCm,Vulkan')}", "vulkan", False),
        (table("ROCm,Vulkan"), "rocm", True),
        (
            "ggml_cuda_init: found 1 ROCm devices:\nggml_vulkan: Found 1 Vulkan devices:\n"
            f"load_tensors: Vulkan0 model buffer size = 17500.00 MiB\n{TIMING.format(80)}",
            "vulkan",
            False,
        ),
    ],
)
def test_the_backend_is_the_one_that_ran(text, backend, is_in_doubt):
    [(_, job)], warnings = read(text, "-ngl 99", RADEON)
    doubt = notes.BackendHidden(("rocm", "vulkan"), "rocm")
    assert (job.machine.backend, warnings) == (backend, [doubt] * is_in_doubt)


def test_none_in_a_column_is_a_setting():
    [(run, _)], _ = read(table(sm="none", dev="none", lm="none"))
    assert run.flags == "-ngl 99 -sm none -dev none -lm none"


def test_each_table_has_its_own_cards_and_build():
    card = "  Device 0: NVIDIA GeForce RTX {}, compute capability 8.9, VMM: yes\n"
    text = f"{card.format(4090)}{T}build: abc (9001)\n{card.format(5090)}{T}build: def (9002)\n"
    runs, _ = read(text, machine=sim.machine(cpu="7700X"))
    assert [(job.machine.gpus[0].name, job.engine.build.number) for _, job in runs] == [
        ("RTX 4090", 9001),
        ("RTX 5090", 9002),
    ]


@pytest.mark.parametrize(
    "pattern", [r"blk\.(1|2[0-9])\.ffn_(up|gate)_exps", "up_exps|down_exps", r"(a|(b|c))_exps"]
)
@pytest.mark.parametrize("remark", ["", " warm |", " <- best"])
def test_a_bar_inside_a_pattern_parts_no_cells(pattern, remark):
    runs, warnings = read(table(ot=f"{pattern}=CPU").removesuffix("\n") + f"{remark}\n")
    assert (on_cpu(runs), runs[0].run.tg, warnings) == ([[pattern]], 21.2, [])


@pytest.mark.parametrize(
    "text",
    [
        f"{T}llama-bench: benchmark 2/2: prompt run 1/5\n{ROW}",
        f"{T}llama-bench: benchmark 2/2: warmup{ROW}",
        f"{T}ggml_vulkan: 0 = Card | uma: 0 | fp16: 1 | a: 1 | b: 1 | c: 1 | d: 1 | e: 1\n{ROW}",
        f"{T}\n{ROW}Then I looked at `ps aux | grep llama | wc -l`.\n",
        T + ROW.replace("21.20 ± 0.10", "**21.20 ± 0.10**"),
        T + ROW.replace("± 0.10", "(fan on)"),
        T + ROW.removeprefix("| "),
        T + ROW.replace("tg128", "tg128@pp512"),
        "".join(f"> {line}\n" for line in (T + ROW).splitlines()),
        "".join(f"12:00:01 {line}\n" for line in (T + ROW).splitlines()),
        f"| Part | Mine |\n|--|--|\n| RAM | 64 GB |\n\n{T}{ROW}",
        T + "".join(table(fa=1).splitlines(keepends=True)[::2]),
    ],
)
def test_stray_text_loses_no_row_and_makes_no_noise(text):
    runs, warnings = read(text)
    assert ([run.tg for run, _ in runs], warnings) == ([21.2, 21.2], [])


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        *(
            (T + ROW.replace("21.20 ± 0.10", cell), notes.ResultLeftOut("the text", 4, "no speed"))
            for cell in ("OOM", "", "n/a", "nan ± nan", "0.00 ± 0.00", "crashed at 80%")
        ),
        (T + ROW.replace("tg128", "mean"), notes.ResultLeftOut("the text", 4, "unknown test")),
        (
            "CtxLimit:9/99, Process:0.00s (1.00T/s), Generate:1.00s (21.20T/s)\nCtxLimit:9\n",
            notes.RowCutOff("the text", 2),
        ),
        (T + ROW[:50] + "\n", notes.RowCutOff("the text", 4)),
        (f"{T}\n| Old | New |\n|--|--|\n| 20.1 | 21.2 |\n", notes.TableLeftOut("the text", 5)),
        (table(ser="6,1"), notes.ColumnLeftOut("the text", "ser")),
        ("ncmoe,tg\n30,21.2\n5,OOM\n", notes.ResultLeftOut("the text", 3, "no speed")),
    ],
)
def test_whatever_is_left_out_is_said(text, warning):
    runs, warnings = read(text, "-ngl 99")
    assert ([run.tg for run, _ in runs], warnings) == ([21.2], [warning])


def test_one_text_may_hold_several_tools_results():
    own_sum = "llama_print_timings: eval time = 900.00 ms / 30 runs\n"
    row = json.dumps({"n_gen": 128, "avg_ts": 23})
    runs, _ = read(f"{SWEEP}{own_sum}\n{T}\n{row}\n{TIMING.format(88)}")
    assert [(run.tool, run.tg) for run, _ in runs] == [
        ("sweep-bench", 20.5),
        ("llama-bench", 21.2),
        ("llama-bench", 23),
        ("", 22),
    ]


@pytest.mark.parametrize("before", ["", "Jan 01 10:00:00 pc llama-server[4242]: "])
def test_each_child_of_a_router_has_its_own_model_and_flags(before):
    def spawned(port, arguments):
        lines = [f"spawning server instance with name=chat on port {port}"]
        lines += ["spawning server instance with args:"]
        lines += [f"  {word}" for word in ("llama-server", *arguments)]
        return "".join(f"srv          load: {line}\n" for line in lines)

    log = (
        spawned(50001, ["--model", "/my models/gpt-oss-20b-mxfp4.gguf", "--n-cpu-moe", "8"])
        + spawned(50002, ["--hf-token", "a", "-hf", "a/Qwen3-30B-A3B-GGUF:Q8_0", "-ncmoe", "40"])
        + f"[50002] {TIMING.format(80)}[50001] {TIMING.format(200)}"
        + spawned(50001, ["-m", "gpt-oss-20b-mxfp4.gguf", "-ot", r"\.(up|down)_exps=CPU"])
        + f"[50001] {TIMING.format(120)}"
    )
    runs, warnings = read("".join(before + line for line in log.splitlines(True)), model=None)
    assert [(job.model.label, run.tg) for run, job in runs] == [
        ("qwen3-30b-a3b:Q8_0", 20),
        ("gpt-oss-20b:MXFP4", 50),
        ("gpt-oss-20b:MXFP4", 30),
    ]
    assert (on_cpu(runs), warnings) == ([[40], [8], [r"\.(up|down)_exps"]], [])
