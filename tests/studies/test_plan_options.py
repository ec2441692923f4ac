"""Each option of a plan changes the answer in the way that it says."""

import pytest

import simulator as sim

PC = sim.machine(gpu="RTX 3060", cpu="7950X", ram="64GB DDR5-6000")
PLACED = "-ngl 99 -cmoe -ub 512 -t 8"


def test_each_token_of_a_reply_takes_one_decode_step(moesim):
    hardware = ["--gpu", "3060", "--cpu", "7950X", "--ram", "64GB DDR5-6000"]
    flags = ["--", *PLACED.split(), "-c", "4096"]
    short, long = (
        moesim("plan", "gpt-oss-20b", *hardware, "--reply", reply, "--json", *flags).json
        for reply in (100, 600)
    )
    assert short["objective"] == "request"
    more_s = long["request_s"] - short["request_s"]
    assert more_s == pytest.approx(500 / short["decode"]["tok_s"], rel=0.05)


def test_the_context_must_hold_the_reply_too():
    def planned(reply):
        return sim.plan("gpt-oss-20b", PC, f"{PLACED} -c 4096", prompt=1000, reply=reply)

    assert planned(3096).fits
    assert "reaches 4,097 tokens" in planned(3097).advice[0]


@pytest.mark.parametrize("margin_mib", [512, 4096])
def test_the_card_is_filled_up_to_the_margin(margin_mib):
    """The fork has no --fit, whose choice would hide a search that ignored the margin."""
    plan = sim.plan("qwen3-30b-a3b", PC, "-c 4096 -ub 512", margin_mib=margin_mib, engine="ik")
    loaded = plan.best._loaded
    left_mib = (loaded.job.capacity().free - loaded.footprint.buffers.total)[0] / 2**20
    assert plan.fits
    assert margin_mib <= left_mib < margin_mib + 600


def test_koboldcpps_plans_state_the_defaults_that_its_releases_differ_in():
    windowed, plain = (
        sim.plan(model, PC, "-c 4096 -ub 512", engine="koboldcpp").flags
        for model in ("gpt-oss-20b", "qwen3-30b-a3b")
    )
    assert "--flashattention" in windowed and "--useswa" in windowed
    assert "--flashattention" in plain and "--useswa" not in plain


def test_a_fit_is_found_where_too_many_experts_on_the_host_overflow_the_first_card():
    pair = sim.machine(gpu="2x RTX 4060", cpu="5600X", ram="64GB", os="windows", vram_gib=8.25)
    model = "gemma-4-26b-a4b:IQ3_XXS"
    assert sim.plan(model, pair, engine="tensorsharp").fits
