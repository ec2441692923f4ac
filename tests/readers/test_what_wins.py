"""Where two sources state one thing, the right one wins. Where none does, a fitting default."""

import json

import pytest

import simulator as sim
from simulator.readers.machine import catalogue, notes
from simulator.readers.machine.completion import Seen, SeenCard, completed
from simulator.readers.pasted.command import read_command
from simulator.readers.pasted.notes import UnreadableWord
from simulator.readers.prices import read_sheet
from simulator.readers.runs.reading import read_measured
from simulator.readers.runs.writing import record_of
from simulator.readers.starter_prices import starter_quotes


def only_run(source, machine, flags=""):
    (measured,), _ = read_measured(source, "gpt-oss-20b", machine, flags)
    return measured


def test_the_ram_in_a_log_wins_unless_it_is_what_the_system_shows_of_the_stated_ram():
    given = sim.machine(cpu="7950X", ram=64)
    assert completed(given, Seen(ram_gib=62), was_run=True) == (given, [])
    machine, warnings = completed(given, Seen(ram_gib=31), was_run=True)
    assert (machine.ram.size_gib, warnings) == (31, [notes.FileDisagrees("ram", 31, 64, True)])


@pytest.mark.parametrize(("was_run", "os"), [(True, "windows"), (False, "linux")])
def test_a_log_overrules_the_stated_system_and_a_mere_command_does_not(was_run, os):
    machine, warnings = completed(sim.machine(os="linux"), Seen(os="windows"), was_run)
    assert (machine.os, warnings) == (os, [notes.FileDisagrees("os", "windows", "linux", was_run)])


def test_a_log_gives_the_free_memory_of_each_card():
    seen = Seen(cards=(SeenCard("RTX 3090", 24, 21_000), SeenCard("RTX 3090", 24, 24_000)))
    machine, _ = completed(sim.machine(gpu="2x 3090", desktop_mib=0), seen, was_run=True)
    assert [gpu.free_mib for gpu in machine.gpus] == [21_000, 24_000]


def test_a_log_whose_card_replaces_a_unified_machine_gives_its_cpu_too():
    seen = Seen(cards=(SeenCard("RTX 3090"),), cpu="AMD Ryzen 9 7950X 16-Core Processor")
    machine, _ = completed(sim.machine(unified="M4 Max"), seen, was_run=True)
    assert (machine.gpus[0].name, machine.cpu.name) == ("RTX 3090", "Ryzen 9 7950X")


def test_a_unified_gpu_follows_the_stated_share_and_memory_speed():
    usual = sim.machine(unified="Strix Halo").gpus[0]
    own = sim.machine(unified="Strix Halo", ram="64GB LPDDR5X-4000", gpu_share=0.25).gpus[0]
    assert (own.vram_gib, own.bandwidth_gbs) == (16, usual.bandwidth_gbs / 2)


def test_an_unlisted_integrated_gpu_takes_a_stated_bandwidth():
    (gpu,) = sim.machine(gpu={"name": "Radeon 870M", "bandwidth_gbs": 70}).gpus
    assert (gpu.integrated, gpu.bandwidth_gbs) == (True, 70)


@pytest.mark.parametrize(("figure", "measured"), [("ram_gib", 70), ("ram_mts", None)])
def test_a_measured_bandwidth_lapses_when_the_ram_is_retimed(figure, measured):
    machine = sim.machine(ram={"measured_gbs": 70}, **{figure: 4800})
    assert machine.ram.measured_gbs == measured


@pytest.mark.parametrize(("cores", "channels"), [(16, 2), (48, 8)])
def test_an_unnamed_cpu_with_many_cores_is_a_servers(cores, channels):
    assert sim.machine(cpu={"cores": cores}).ram.channels == channels


def test_a_runs_own_flags_win_over_those_given_for_all(pc):
    settings = only_run("threads,tg\n6,20\n", pc, "-t 12 -ub 1024").job.settings
    assert (settings.threads, settings.ubatch) == (6, 1024)


def test_a_stored_run_keeps_what_was_stated_and_not_what_was_assumed():
    def stored(**parts):
        hardware = record_of(only_run("ngl,tg\n0,20\n", sim.machine(**parts)))["hardware"]
        return {field: hardware.get(field) for field in ("ram_mts", "os")}

    assert stored(ram="DDR5-6000", os="windows") == {"ram_mts": 6000, "os": "windows"}
    assert stored(ram=64) == {"ram_mts": None, "os": None}


def test_a_servers_reply_is_as_deep_as_its_cached_and_new_tokens(pc):
    timings = {"prompt_n": 200, "cache_n": 3000, "predicted_per_second": 20}
    run = only_run(json.dumps({"timings": timings}) + "\n", pc).run
    assert (run.depth, run.prompt_tokens, run.cached_tokens) == (3200, 200, 3000)


@pytest.mark.parametrize(
    "table", ["tg (ms),vram (GiB)\n50,20\n", "tg (ms),vram\n20 t/s,20GB\n", "tg,vram\n20,20480\n"]
)
def test_a_cells_unit_wins_over_its_headings(pc, table):
    run = only_run(table, pc).run
    assert (run.tg, run.vram_mib) == (20, [20480])


@pytest.mark.parametrize(("cell", "flags"), [(0, "--no-mmap"), (1, "")])
def test_llama_bench_says_whether_the_file_was_mapped(pc, cell, flags):
    table = f"| mmap | test | t/s |\n|--|--|--|\n| {cell} | tg128 | 20 |\n"
    assert only_run(table, pc).run.flags == flags


def test_a_variable_in_front_of_a_command_wins_over_an_exported_one():
    script = "export LLAMA_ARG_THREADS=4\nLLAMA_ARG_THREADS=6 llama-server -ngl 99"
    assert read_command(script).flags.settings.threads == 6


def test_an_argument_with_an_unreadable_character_is_warned_of():
    pasted = read_command("llama-server -ngl 99 --log-file /home/jos\ufffd/log")
    assert UnreadableWord("/home/jos\ufffd/log") in pasted.flags.warnings


def test_a_sheet_in_two_currencies_is_refused(tmp_path):
    (tmp_path / "prices.csv").write_text("item,price\n3090,700 EUR\n5090,$2500\n")
    with pytest.raises(sim.InputError, match="mixes EUR and USD"):
        read_sheet(tmp_path / "prices.csv")


def test_a_starter_price_is_the_cheaper_of_new_and_used(monkeypatch):
    shared = {"item": "RTX 3090", "kind": "gpu", "date": "2026-06", "source": "", "note": ""}
    seen = [("new", 900, ""), ("used", 600, ""), ("used", 800, ""), ("used", 100, "yes")]
    rows = [
        shared | {"condition": condition, "usd": usd, "superseded": superseded}
        for condition, usd, superseded in seen
    ]
    monkeypatch.setattr(catalogue, "rows", lambda _: rows)
    quote = starter_quotes.__wrapped__()["RTX 3090"]
    assert (quote.condition, quote.price, quote.low, quote.high) == ("used", 700, 600, 800)
