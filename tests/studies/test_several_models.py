import pytest

import simulator as sim
from simulator.presentation.request import Request
from simulator.studies.predict import predict_job

PC = sim.machine(gpu="RTX 3090", cpu="7950X", ram="64GB DDR5-6000", os="linux")
FILES = {"small": "gpt-oss-20b-MXFP4.gguf", "big": "Qwen3-30B-A3B-Q4_K_M.gguf"}


def group(flags="-ngl 99 -c 4096", swap="false", **files):
    entries = FILES | files
    models = "".join(f"  {n}:\n    cmd: llama-server -m {f} {flags}\n" for n, f in entries.items())
    return f"models:\n{models}groups: {{g: {{swap: {swap}, members: [{', '.join(entries)}]}}}}"


def predicted(text, entry="big", flags=(), machine=PC):
    return predict_job(Request(None, machine, {}, flags, text, entry=entry).job())


def test_two_that_fit_alone_do_not_fit_together_and_the_desktop_counts_once():
    big, small = (predicted(group(swap="true"), name) for name in ("big", "small"))
    together = predicted(group())
    assert (big.verdict, small.verdict, together.verdict) == ("fits", "fits", "too_large")
    both = big.memory.gpus[0].total_mib + small.memory.gpus[0].total_mib
    assert together.memory.gpus[0].total_mib == pytest.approx(both - 300)
    assert together.to_text().startswith("With small loaded, it does not fit")


def test_a_model_that_places_itself_takes_what_is_left():
    alone, second = predicted(group("-c 4096", "true")), predicted(group("-c 4096"))
    assert second.outcome == "ok" and second.decode.tok_s < 0.7 * alone.decode.tok_s
    assert f"decodes at {alone.decode.tok_s:.0f} tok/s" in " ".join(second.warnings)


def test_a_neighbour_of_unknown_size_is_named():
    assert "odd can stay loaded too" in " ".join(predicted(group(odd="mine.gguf")).warnings)


INI = "".join(f"[{name}]\nmodel = {file}\nngl = 99\nc = 4096\n" for name, file in FILES.items())


@pytest.mark.parametrize(
    ("flags", "outcome"), [("-max 2", "oom"), ("-max 0", "oom"), ("-memory-margin 512", "ok")]
)
def test_a_routers_flags_say_how_many_it_keeps(flags, outcome):
    assert predicted(INI, flags=f"--models{flags}".split()).outcome == outcome


def test_a_router_without_flags_holds_what_it_starts_with_and_up_to_four(moesim):
    assert predicted(f"[*]\nload-on-startup = true\n{INI}").outcome == "oom"
    assert "cannot hold big, small together" in predicted(INI).warnings[0]
    every = ["predict", "--gpu", "3090", "--command", INI, "--entry", "all"]
    assert "no room for small, big" in moesim(*every).out
    assert "each running alone" in moesim(*every, "--", "--models-max", "1").out


def test_unified_memory_is_counted_once():
    def outcome(gib):
        return predicted(group(), machine=sim.machine(unified="M4 Max", ram=gib)).outcome

    assert (outcome(32), outcome(48)) == ("oom", "ok")


def test_a_load_worked_by_hand():
    """18.6 GB come from a SATA drive at 0.45 GB/s, and cross PCIe 3.0 x4 at 90% of 3.94 GB/s."""
    parts = {"gpu": "RTX 3090", "cpu": "7950X", "pcie": "3.0 x4", "drive": "SATA SSD"}
    roomy, small = (
        sim.predict("qwen3-30b-a3b", sim.machine(**parts, ram=ram), "-ngl 99 -c 4096")
        for ram in ("64GB", "16GB")
    )
    assert roomy.load_cached_s == pytest.approx(18.6 / 3.55, rel=0.1)
    assert roomy.load_s - roomy.load_cached_s == pytest.approx(18.6 / 0.45, rel=0.02)
    assert small.load_cached_s is None


def test_what_stays_on_the_drive_is_not_loaded():
    whole, placed = (
        sim.predict("gpt-oss-120b", PC, "-ngl 99 -cmoe -c 4096", place=place).load_s
        for place in (None, "experts=nvme")
    )
    assert placed < whole / 10
