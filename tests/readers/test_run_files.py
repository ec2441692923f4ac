"""Runs and prices as tools write them and as people save them."""

import json

import pytest
from helpers import DATA

import simulator as sim
from simulator.readers.prices import read_sheet
from simulator.readers.runs.reading import read_measured

TABLE = "ncmoe,depth,tg,pp\n36,0,24.5,1190.5\n26,16384,30.25,\n"
LOG = DATA / "server.log"


def read(source, pc):
    return read_measured(source, "gpt-oss-120b", pc)[0]


def summary(source, pc):
    return [(run.flags, job.workload.depth, run.tg, run.pp) for run, job in read(source, pc)]


@pytest.mark.parametrize("ending", ["md", "csv", "json", "jsonl"])
def test_llama_bench_output(pc, ending):
    runs = read(DATA / "llama-bench" / f"llama-bench.{ending}", pc)
    assert {job.engine.tool for _, job in runs} == {"llama-bench"}
    assert runs[0].job.settings.threads == 1
    assert runs[0].run.pp and runs[1].run.tg and not runs[0].run.tg
    assert runs[0].job.workload.prompt == (64 if ending == "md" else 8)


def test_a_markdown_table_gives_flags_depth_and_build(pc):
    text = (
        "| model | size | backend | ngl | n_cpu_moe | fa | test | t/s |\n| --- | --: "
        "| --- | --: | --: | -: | --: | --: |\n"
        "| gpt-oss 120B MXFP4 MoE | 59.02 GiB | CUDA | 99 | 26 | 1 | tg128 @ d4096 | 28.10 "
        "\u00b1 0.20 |\n\nbuild: 9a532ae4 (9222)\n"
    )
    ((run, job),) = read(text, pc)
    assert (run.flags, run.tg, job.workload.depth, job.engine.build.number) == (
        "-ngl 99 -ncmoe 26 -fa 1",
        28.1,
        4096,
        9222,
    )


def test_a_server_log_gives_the_cards_the_model_and_the_settings():
    ((run, job),), _ = read_measured(LOG)
    assert (run.tg, run.pp, job.workload.depth) == (10, 500, 3100)
    assert (job.model.label, job.machine.gpus[0].name, job.machine.os) == (
        "qwen3-30b-a3b:Q4_K_M",
        "RTX 4070",
        "windows",
    )
    assert (job.settings.ctx, job.settings.cache_type_k, job.settings.overrides[0].end_block) == (
        8192,
        "q8_0",
        40,
    )


def test_a_verbose_log_gives_its_overrides(pc):
    log = (DATA / "llama-bench" / "load.log").read_text() + "eval time = 100.00 ms / 10 runs\n"
    ((_, job),) = read(log, pc)
    assert {rule.pattern for rule in job.settings.overrides} == {
        rf"blk\.[0-3]\.ffn_{part}_exps\." for part in ("up", "gate", "down")
    }


@pytest.mark.parametrize(
    "text",
    [
        "prompt eval count:    300 token(s)\nprompt eval rate:     150.00 tokens/s\n"
        "eval count: 90 token(s)\neval rate:            9.00 tokens/s\n",
        json.dumps(
            {
                "prompt_eval_count": 300,
                "prompt_eval_duration": 2 * 10**9,
                "eval_count": 90,
                "eval_duration": 10**10,
            }
        )
        + "\n",
    ],
)
def test_ollama_timings(pc, text):
    ((run, job),) = read(text, pc)
    assert (job.engine.about.name, run.tg, run.pp, job.workload.prompt) == ("ollama", 9, 150, 300)


@pytest.mark.parametrize(
    "content",
    [
        TABLE.encode("utf-8-sig"),
        f"```csv\n\x1b[32m{TABLE.replace('36', '36.0')}\x1b[0m```\n".encode(),
        TABLE.replace("\n", "\r\n").encode("utf-16"),
        TABLE.replace(",", ";")
        .replace(".", ",")
        .replace("1190", "1.190")
        .replace("16384", "16.384")
        .encode(),
        TABLE.replace(",", "\t").upper().encode(),
        ("My runs,,,\n\n" + TABLE.replace("\n", "\n,,,\n")).encode(),
        b"N  Depth  tok/s  prefill\n36  0  24.5  1190.5\n26  16k  30.25  -\n",
        b"| -ncmoe | depth | Decode (tok/s) | pp |\n|---|---|---|---|\n"
        b"| 36 | 0 | 24.5 | 1,190.5 |\n| 26 | 16384 | 30.25 t/s | |\n",
    ],
)
def test_typed_tables_as_people_save_them(tmp_path, pc, content):
    (tmp_path / "runs.csv").write_bytes(content)
    assert summary(tmp_path / "runs.csv", pc) == [
        ("-ncmoe 36", 0, 24.5, 1190.5),
        ("-ncmoe 26", 16384, 30.25, None),
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("ncmoe;tg;pp\n36;24;1,190\n", "line 2, pp: '1,190' could be 1190 or 1.190"),
        ("ncmoe,tg\n36,24,5\n", "decimal comma"),
        ("ncmoee,tg\n36,24\n", "Did you mean ncmoe"),
        ("ncmoe,tg\n36,-24\n", "tg"),
        ("ncmoe,tg\n36,nan\n", "not a finite number"),
        ("hello\nworld\n", "no measured speed"),
    ],
)
def test_doubtful_tables_are_refused_with_the_cause(pc, text, cause):
    with pytest.raises(sim.InputError, match=cause):
        read(text, pc)


@pytest.mark.parametrize(
    "content",
    [
        b'item,price\nRTX 5090,"$2,499.50"\n96GB DDR5-6000,300\nRTX 3090,\n',
        "Prices\r\n\r\nItem;Price\r\nrtx 5090;2.499,50 \u20ac\r\n2x48gb ddr5 6000;300\r\n".encode(
            "utf-16"
        ),
        "ITEM;PRICE\n5090;2499,5 \u20ac\n96 GB DDR5-6000;300,00\n".encode(),
    ],
)
def test_price_sheets_as_people_save_them(tmp_path, content):
    (tmp_path / "prices.csv").write_bytes(content)
    assert read_sheet(tmp_path / "prices.csv").prices == {"RTX 5090": 2499.5, "96GB DDR5-6000": 300}


@pytest.mark.parametrize(
    "text",
    [
        "item;price\n5090;2499,5 \u20ac\n",
        "item;price (\u20ac)\n5090;2499,5\n",
        "item;price;currency\n5090;2499,5;\u20ac\n",
    ],
)
def test_a_sign_in_an_old_code_page_is_not_taken_for_dollars(tmp_path, text):
    (tmp_path / "prices.csv").write_bytes(text.encode("cp1252"))
    assert read_sheet(tmp_path / "prices.csv", currency="EUR").prices == {"RTX 5090": 2499.5}
    with pytest.raises(sim.InputError, match="name it with --currency"):
        read_sheet(tmp_path / "prices.csv")


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("RTX 5091,1", "Did you mean"),
        ("RTX 5090,-1", "from 0"),
        ("RTX 5090,1\n5090,2", "two prices"),
    ],
)
def test_bad_price_sheets(tmp_path, row, cause):
    (tmp_path / "prices.csv").write_text(f"item,price\n{row}\n")
    with pytest.raises(sim.InputError, match=cause):
        read_sheet(tmp_path / "prices.csv")


def test_two_columns_for_one_speed_are_refused(pc):
    with pytest.raises(sim.InputError, match="two columns hold tg"):
        sim.calibrate("ncmoe,tg,decode\n30,20,21\n", "gpt-oss-120b", pc)
