"""The results of tools other than llama.cpp's own, with figures worked by hand."""

import json

import pytest

import simulator as sim
from simulator.readers.runs import notes
from simulator.readers.runs.reading import read_measured

PC = sim.machine(gpu="RTX 3090", cpu="7950X", ram="64GB")


def read(text, model="qwen3-30b-a3b:Q4_K_M", flags="-ngl 99"):
    return read_measured(text + "\n", model, PC, flags)


def figures(runs):
    """Give each speed with its depth or its prompt and cached tokens, and its sequences."""
    found = []
    for run, job in runs:
        work = job.workload
        found += [("pp", round(run.pp), work.prompt, work.cached)] if run.pp else []
        found += [("tg", round(run.tg), work.depth, work.parallel)] if run.tg else []
    return found


def benchy(*rows, headings="t/s | peak t/s | ttfr (ms)"):
    lines = [f"model | test | {headings}", ":--|--:|--:", *(f"served | {row}" for row in rows)]
    return "".join(f"| {line} |\n" for line in lines)


SEVERAL = "t/s (total) | t/s (req) | peak t/s"
BENCHY_JSON = {
    "latency_mode": "api",
    "prefix_caching_enabled": True,
    "benchmarks": [
        {"concurrency": 2, "context_size": 4000, "prompt_size": 1000, "response_size": 100}
        | {"pp_throughput": {"mean": 900, "std": 1}, "tg_throughput": {"mean": 80, "std": 1}}
    ],
}


def vllm(requests=10, most=1, seconds=50, tpot="Mean TPOT (ms):   20.00"):
    limit = f"Maximum request concurrency:  {most}\n" if most else ""
    return (
        f"====== Serving Benchmark Result ======\nSuccessful requests:   {requests}    \n{limit}"
        f"Benchmark duration (s):  {seconds}\nTotal input tokens:  {1000 * requests}\n"
        f"Total generated tokens:  {200 * requests}\nOutput token throughput (tok/s):  40.00\n"
        f"Mean TTFT (ms):  1250.00\n{tpot}\nP99 TPOT (ms):  99.00\n"
    )


VLLM_JSON = {"completed": 10, "max_concurrency": 1, "duration": 50, "total_input_tokens": 10_000}
VLLM_JSON |= {"total_output_tokens": 2000, "mean_ttft_ms": 1250, "mean_tpot_ms": 20}
OF_VLLM = [("pp", 800, 1000, 0), ("tg", 50, 1100, 1)]
OF_KOBOLD = [("pp", 400, 800, 2000), ("tg", 40, 2900, 1)]
OF_KOBOLDS_BENCHMARK = [("pp", 974, 1948, 0), ("tg", 40, 1998, 1)]
KOBOLD_FLAGS = "Threads=7 Cuda_Args=['normal', '0'] BatchSize=512 FlashAttention=True KvCache=0"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            benchy("pp1000 @ d4000 | 900.0 ± 1 | | 9", "tg100 @ d4000 | 50.0 ± 1 | 55 | "),
            [("pp", 900, 5000, 0), ("tg", 50, 5050, 1)],
        ),
        (
            benchy(
                "ctx_pp @ d4000 | 950.0 | | 9",
                "ctx_tg @ d4000 | 52.0 | 55 | ",
                "pp1000 @ d4000 | 900.0 | | 9",
                "tg100 @ d4000 | 50.0 | 55 | ",
            ),
            [
                ("pp", 950, 4000, 0),
                ("tg", 52, 4000, 1),
                ("pp", 900, 1000, 4000),
                ("tg", 50, 5050, 1),
            ],
        ),
        (benchy("tg100 (c8) | 120.0 | 16.0 | 130.0", headings=SEVERAL), [("tg", 120, 50, 8)]),
        (
            "Printing results in CSV format:\n\nmodel,test_name,t_s_mean,t_s_std,peak_ts_mean\n"
            "served,pp1000,900.123456,1.5,\nserved,tg100,50.123456,0.5,55.0",
            [("pp", 900, 1000, 0), ("tg", 50, 1050, 1)],
        ),
        (
            f"Running test: pp=1000\n{json.dumps(BENCHY_JSON, indent=2)}",
            [("pp", 900, 1000, 4000), ("tg", 80, 5050, 2)],
        ),
        (vllm(), OF_VLLM),
        (
            f"vllm bench serve --max-concurrency 1\n100%|####| 10/10 [00:50]\n{vllm() * 2}",
            OF_VLLM * 2,
        ),
        (json.dumps(VLLM_JSON), OF_VLLM),
        ("Decode speed\n61.2 tok/sec | 400 tokens | 0.35s to first token", [("tg", 61, 200, 1)]),
        ("61,20 tok/sec \u00b7 400 tokens \u00b7 0,35s to first token", [("tg", 61, 200, 1)]),
        (
            "Sure!\n61.20 tok/sec\n\n\u2022\n\n400 tokens\n\n\u2022\n\n0.35s to first token\n" * 2,
            [("tg", 61, 200, 1)] * 2,
        ),
        (
            "Prediction Stats:\n  Stop Reason: eosFound\n  Tokens/Second: 61.20\n"
            "  Time to First Token: 0.350s\n  Prompt Tokens: 900\n  Predicted Tokens: 400",
            [("tg", 61, 1100, 1)],
        ),
        (
            "$ curl -s $URL/api/v1/chat -d @chat.json\n"
            '{"stats": {"input_tokens": 900, "total_output_tokens": 400, "tokens_per_second": 61.2,'
            ' "time_to_first_token_seconds": 0.35}}',
            [("tg", 61, 1100, 1)],
        ),
        (
            "[09:00:00] CtxLimit:3000/4096, Amt:200/512, Init:0.01s, Process:2.00s (400.00T/s), "
            "Generate:5.00s (40.00T/s), Total:7.00s",
            OF_KOBOLD,
        ),
        (
            'Input: {"prompt": "try -ngl 3"}\n'
            "llama_perf_context_print: eval time = 5000.00 ms / 199 runs\n"
            "CtxLimit: 3000/4096, Process:2.00s (2.5ms/T = 400.00T/s), Generate:5.00s (25.0ms/T = "
            "40.00T/s), Total:7.00s (28.57T/s)\nOutput: Here is a table:\n| tg | pp |\n|--|--|",
            OF_KOBOLD,
        ),
        (
            "CtxLimit:3000/4096, Amt:200/200, Init:0.00s, Process:0.00s (infT/s), "
            "Generate:5.00s (40.00T/s), Total:5.00s",
            OF_KOBOLD[1:],
        ),
        (
            f"Flags: {KOBOLD_FLAGS}\nTimestamp: 2026-01-01\nBackend: koboldcpp_cublas.so\n"
            "Layers: 99\nModel: Qwen3-30B-A3B-Q4_K_M\nMaxCtx: 2048\nGenAmount: 100\n-----\n"
            "ProcessingTime: 2.000s\n"
            "ProcessingSpeed: 974.00T/s\nGenerationTime: 2.500s\nGenerationSpeed: 40.00T/s",
            OF_KOBOLDS_BENCHMARK,
        ),
        (
            "Timestamp,Backend,Layers,Model,MaxCtx,GenAmount,ProcessingTime,ProcessingSpeed,"
            "GenerationTime,GenerationSpeed,TotalTime,Output,Flags\n"
            "2026-01-01 09:00:00,koboldcpp_cublas.so,99,Qwen3-30B-A3B-Q4_K_M,2048,100,2.00,974.00,"
            f"2.50,40.00,4.50, 1 1,{KOBOLD_FLAGS}",
            OF_KOBOLDS_BENCHMARK,
        ),
        ("> hi\n[ Prompt: 95.0 t/s | Generation: 61.2 t/s ]", [("tg", 61, 0, 1)]),
    ],
)
def test_each_figure_is_read_as_its_tool_means_it(text, expected):
    runs, warnings = read(text)
    assert (figures(runs), warnings) == (expected, [])
    assert [job.warnings for _, job in runs] == [()] * len(runs)


@pytest.mark.parametrize(
    ("summary", "sequences"),
    [(vllm(8, most=4, seconds=10), 4), (vllm(8, None, seconds=5), 8), (vllm(8, 8, seconds=40), 1)],
    ids=["limited", "all at once", "queued"],
)
def test_overlapping_requests_give_their_summed_decode_and_no_prefill(summary, sequences):
    runs, warnings = read(summary)
    assert figures(runs) == [("tg", 50 * sequences, 1100, sequences)]
    assert warnings == [notes.SequencesEstimated(sequences)]


def test_a_total_that_is_mostly_waiting_is_left_out():
    runs, warnings = read(
        benchy("pp4000 (c4) | 900.0 | 400.0 | ", "tg32 (c4) | 9.0 | 6.0 | 120.0", headings=SEVERAL)
    )
    assert figures(runs) == [("pp", 900, 4000, 0)]
    assert warnings == [notes.ResultLeftOut("the text", 4, "mixed with prompts")]


def test_the_name_that_a_client_asked_for_is_only_a_hint():
    text = benchy("tg100 | 50.0 | 55 | ").replace("served", "Qwen/Qwen3-30B-A3B")
    assert read(text, "gpt-oss-20b")[0][0].job.model.name == "gpt-oss-20b"
    started = f"llama-server -m Qwen3-30B-A3B-Q8_0.gguf -ncmoe 30\n{text}"
    assert read(started, None)[0][0].job.model.label == "qwen3-30b-a3b:Q8_0"
    with pytest.raises(sim.InputError, match="gives no quantisation"):
        read(text, None)


@pytest.mark.parametrize(
    ("text", "engine"),
    [
        (f"vllm serve Qwen/Qwen3-30B-A3B-GPTQ-Int4 --max-model-len 4096\n{vllm()}", "vllm"),
        (
            "python koboldcpp.py --model Qwen3-30B-A3B-Q4_K_M.gguf --contextsize 4096\n"
            "CtxLimit:300/2048, Amt:200/200, Process:0.25s (400.00T/s), Generate:5.00s (40.00T/s)",
            "koboldcpp",
        ),
        (
            json.dumps(
                {
                    "model": "qwen3-30b-a3b",
                    "model_info": {"quant": "Q3_K_L", "context_length": 4096},
                }
                | {"stats": {"tokens_per_second": 60, "time_to_first_token": 0.1}}
            ),
            "lmstudio",
        ),
    ],
)
def test_the_text_gives_the_engine_the_model_and_the_context(text, engine):
    [(_, job)], _ = read(text, None, "")
    assert (job.engine.about.name, job.model.name, job.settings.ctx) == (
        engine,
        "qwen3-30b-a3b",
        4096,
    )
    assert not job.model.has_default_quant


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (
            "| Setup | Rate |\n|--|--|\n| mine | 21.5 |",
            "columns Setup, Rate. .* tg for decode or pp",
        ),
        ("run;latency;output\n1;20;33", "columns run, latency, output. .* tg for decode"),
        ("ncmoe,watts,tg\n1,200,33", "unknown column 'watts'.* tg for decode"),
        (vllm(tpot=""), "needs its line 'Mean TPOT"),
        ("Averages: prompt_tps=900.1, generation_tps=70.2", "need their line 'Timing with"),
    ],
)
def test_what_cannot_be_read_says_what_is_needed(text, cause):
    with pytest.raises(sim.InputError, match=cause):
        read(text)
