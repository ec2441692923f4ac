import csv
import itertools
import re
import statistics
from dataclasses import replace

import numpy as np
import pytest
from helpers import ROOT

import simulator as sim
from simulator.domain.corrections import Corrections
from simulator.fitting.fitted import shipped_scatter
from simulator.fitting.predictive import Belief, Effects
from simulator.presentation.wording import sentence
from simulator.readers.calibration import Calibration
from simulator.readers.prices import read_sheet
from simulator.studies.buying import purchases
from simulator.studies.buying.builds import whole_builds
from simulator.studies.buying.option import Option
from simulator.studies.buying.pricing import PriceBook
from simulator.studies.buying.verdict import Terms, pick_of, verdict_of

OLD_PC = sim.machine(gpu="RTX 3060", cpu="Ryzen 5 5600X", ram="1x32GB DDR4-2666")
MODEL = "qwen3-30b-a3b"
BOOK = PriceBook(read_sheet({}), None)
CARDS = purchases.Cards.for_sale(BOOK)
WINDOWS_PC = sim.machine(gpu="RTX 3060", cpu="5600X", ram="32GB DDR4-3200", os="windows")
# Stating what these tests are not about makes each search three times as quick.
SETTLED = "-ub 512 -t 6 --moe-cache-mib 0 -sm layer -lm none --no-op-offload"


def upgrades_of(machine):
    return list(purchases.upgrades_of(machine, CARDS))


def with_own_prices(machine, prices, models=MODEL, flags=SETTLED, **limits):
    """The prices are made up for the tests; another currency keeps the starter ones out."""
    return sim.upgrades(models, machine, flags, prices=prices, currency="EUR", **limits)


@pytest.fixture(scope="module")
def for_an_agent():
    return sim.upgrades("qwen3.6-35b-a3b", WINDOWS_PC, budget=1000, workload="agent")


def test_each_entry_is_at_its_own_best_placement(pc):
    mac = sim.machine(unified="M4 Max")
    result = sim.compare("glm-4.5-air", [pc, mac], quants=["Q2_K", "Q4_K_M"], depth=8192)
    speeds = [entry.prediction.decode.tok_s for entry in result.entries]
    assert len(speeds) == 6  # The Mac has MLX too.
    assert speeds == sorted(speeds, reverse=True)
    assert sim.plan("glm-4.5-air", pc, depth=8192).best.decode.tok_s in speeds


def test_which_models_run_above_20_tok_s(pc, monkeypatch):
    few = ["gpt-oss-120b", "kimi-k2", "llama-3-70b"]
    monkeypatch.setattr("simulator.studies.compare.model_names", lambda: few)
    result = sim.compare(None, pc, min_tok_s=20)
    assert [entry.prediction.model for entry in result.entries] == ["gpt-oss-120b:MXFP4"]
    assert result.below_target == 2


def test_a_comparison_keeps_its_entries_warnings_but_for_those_of_fitting():
    result = sim.compare("gpt-oss-120b", WINDOWS_PC, "-b 256 -ub 512")
    assert any("GiB short" in warning for warning in result.entries[0].prediction.warnings)
    assert [warning[:13] for warning in result.warnings] == ["-ub is capped"]


def test_a_longer_reply_favours_the_machine_that_decodes_faster(moesim, tmp_path):
    """The Mac decodes this model faster, and the card reads a prompt faster."""
    (file := tmp_path / "pc.toml").write_text(
        'gpu = "RTX 4090"\ncpu = "5600X"\nram = "64GB DDR4-2666"'
    )

    def fastest(reply):
        machines = ["--machine", file, "--machine", "M4 Max", "--prompt", "8000"]
        ran = moesim("compare", "gpt-oss-120b", *machines, "--reply", reply, "--json")
        return ran.json["entries"][0]["prediction"]["machine"]

    assert "4090" in fastest(1) and "M4 Max" in fastest(8000)


def test_purchases_are_timed_for_the_reply_that_was_asked_for(moesim, tmp_path):
    (sheet := tmp_path / "prices.csv").write_text("item,price (EUR)\nRTX 3090,700\n")
    asked = ["--gpu", "3060", "--cpu", "5600X", "--prices", sheet, "--budget", "700"]
    result = moesim("upgrade", MODEL, *asked, "--reply", "2000", "--json").json
    seconds = float(re.search(r"a request takes ([\d.]+) s", result["verdict"])[1])
    assert seconds == pytest.approx(2000 / result["pick"]["tok_s"], rel=0.2)


def test_a_calibration_follows_an_upgrade_but_not_a_new_host():
    """The candidate has the same parts, so only the rule keeps the calibration from it."""
    slow = Calibration(rigs={"mine": Corrections(host_memory=3)})
    twin = replace(WINDOWS_PC, name="twin")
    asked = {"objective": "decode", "candidates": [(twin, 100)], "budget": 100}
    prices = {"32GB DDR4-3600": 50}
    plain = with_own_prices(WINDOWS_PC, prices, **asked)
    result = with_own_prices(WINDOWS_PC, prices, calibration=slow, **asked)
    speeds = {option.kind: option.tok_s for option in result.options}
    assert speeds["candidate"] == pytest.approx(plain.current.tok_s)
    assert result.current.tok_s < speeds["faster ram"] < 0.7 * plain.current.tok_s


def test_platforms_limit_what_can_be_bought():
    def kinds(machine):
        return {purchase.kind for purchase in upgrades_of(machine)}

    assert kinds(OLD_PC) == {
        "gpu",
        "second gpu",
        "several gpus",
        "bundle",
        "more ram",
        "faster ram",
        "more channels",
    }
    assert kinds(
        sim.machine(gpu="RTX 4070 Laptop", cpu="Core i7-13620H", ram="32GB DDR5-4800")
    ) == {"more ram", "faster ram"}
    assert kinds(sim.machine(unified="M4 Max")) == set()
    rams = [purchase.machine.ram for purchase in upgrades_of(OLD_PC)]
    assert {ram.type for ram in rams} == {"DDR4"}
    assert max(ram.size_gib for ram in rams) == 128
    assert "faster ram" not in kinds(sim.machine(cpu="EPYC 7532", ram="256GB DDR4-3200"))


def test_cards_keep_within_the_slots_and_builds_have_up_to_four():
    assert max(len(purchase.machine.gpus) for purchase in upgrades_of(OLD_PC)) == 2
    builds = list(whole_builds(BOOK, CARDS, None))
    assert {len(b.cards) for b in builds if "EPYC 7402" in b.name} == {0, 1, 2, 3, 4}
    assert max(len(b.cards) for b in builds if "AM5" in b.name) == 2
    assert any(b.machine.remotes for b in builds)


def test_nothing_is_offered_that_would_not_work():
    def is_offered(name, **parts):
        return name in {p.name for p in upgrades_of(sim.machine(gpu="RTX 3060", **parts))}

    assert not is_offered("Tesla P40", cpu="5600X") and is_offered("add Tesla P40", cpu="5600X")
    assert is_offered("Tesla P40", cpu="7950X") and not is_offered("Tesla P40", cpu="i5-12400F")
    assert is_offered("Instinct MI50 32GB", cpu="7950X")
    assert not is_offered("Instinct MI50 32GB", cpu="7950X", os="windows")
    assert sim.machine(gpu="Radeon VII", os="windows").backend == "vulkan"


def test_options_keep_the_budget_and_nothing_cheaper_beats_one(for_an_agent):
    options = sorted(for_an_agent.options, key=lambda option: option.price)
    assert len(options) > 1 and options[-1].price <= 1000
    assert all(
        a.total_s > b.total_s for a, b in itertools.pairwise([for_an_agent.current, *options])
    )
    assert for_an_agent.pick.total_s <= 1.05 * options[-1].total_s


def test_the_verdict_gives_the_purchase_its_cost_its_gain_and_the_doubt(for_an_agent):
    pick, now = for_an_agent.pick, for_an_agent.current
    assert pick.gain == pytest.approx(now.total_s / pick.total_s - 1)
    assert pick.gain_low < pick.gain < pick.gain_high
    for words in (pick.parts[0], f"${pick.price:,.0f}", f"{1 + pick.gain:.1f} times", "likely"):
        assert words in for_an_agent.verdict
    assert " ".join(repr(for_an_agent).split()).startswith(for_an_agent.verdict)
    assert "rough, second-hand US figures of 2026-" in for_an_agent.warnings[0]


def test_the_present_machine_and_the_pick_are_timed_as_plan_would(for_an_agent):
    plan = sim.plan("qwen3.6-35b-a3b", WINDOWS_PC, workload="agent").best.workload
    assert for_an_agent.current.total_s == pytest.approx(plan.total_s)


def test_a_server_card_comes_with_its_caveats_and_its_power():
    (option,) = with_own_prices(WINDOWS_PC, {"Tesla P40": 1}).options
    assert option.name == "add Tesla P40" and option.watts == 170 + 250 + 200
    for words in ("no display", "cooling", "On Windows", "CUDA 12"):
        assert words in " ".join(option.caveats)


def test_a_starter_price_is_the_median_of_what_was_seen():
    with (ROOT / "hardware_specs" / "prices.csv").open(encoding="utf-8") as file:
        rows = [
            r for r in csv.DictReader(file) if (r["item"], r["condition"]) == ("RTX 3090", "used")
        ]
    seen, quote = [float(row["usd"]) for row in rows], BOOK.quote("RTX 3090")
    assert (quote.price, quote.low, quote.high) == (
        round(statistics.median(seen)),
        min(seen),
        max(seen),
    )
    assert BOOK.quote("RTX 4080") is None  # its one observation is from before a known rise
    server = sim.machine(cpu="EPYC 7532", ram="256GB DDR4-2666")
    assert BOOK.cost(("256GB DDR4-2666",), server).quotes[0].item == "8x 32GB DDR4-2666 RDIMM"


def test_a_budget_ranks_by_speed_and_a_target_by_price():
    prices = {"RTX 3090": 700, "RTX 5090": 2500, "64GB DDR4-2666": 90}
    within = with_own_prices(OLD_PC, prices, budget=800, objective="decode")
    assert "RTX 3090" in within.pick.parts and within.options[-1].kind == "more channels"
    assert all(option.price <= 800 for option in within.options)
    reaching = with_own_prices(OLD_PC, prices, target_tok_s=100)
    assert (reaching.pick.price, reaching.ranked_by) == (700, "price")
    assert min(option.tok_s for option in reaching.options) >= 100


@pytest.mark.parametrize(("budget", "currency"), [("4.500", "\u20ac"), ("$4,500", None)])
def test_a_budget_has_thousands_and_a_priced_mac_is_not_dropped_in_silence(budget, currency):
    prices = {"RTX 5090": 2500, "M4 Max 128GB": 3000}
    result = sim.upgrades(
        MODEL, WINDOWS_PC, SETTLED, prices=prices, budget=budget, currency=currency
    )
    assert (result._verdict.budget, result.currency) == (4500, "EUR" if currency else "USD")
    assert "Apple M4 Max 40c 128GB" in result._items or not currency
    assert "mac" in {contender.kind for contender in result.contenders}


def test_at_the_break_even_price_the_runner_up_wins():
    prices = {"RTX 3090": 700, "RTX 5090": 2500}
    for limits in ({"budget": 800}, {"target_tok_s": 100}, {}):
        first = with_own_prices(WINDOWS_PC, prices, **limits)
        name, price = first.break_even["runner_up"], first.break_even["price"]
        card = name.removeprefix("add ")
        if card in prices and card not in first.pick.parts:
            assert (
                card in with_own_prices(WINDOWS_PC, prices | {card: price - 1}, **limits).pick.parts
            )
            assert (
                card
                not in with_own_prices(WINDOWS_PC, prices | {card: price + 9}, **limits).pick.parts
            )
        else:
            pytest.fail(f"{name} is no rival of {first.pick.name}")


def test_keep_what_you_have(pc):
    for limits in ({"budget": 600}, {"target_tok_s": 50}):
        result = sim.upgrades("gpt-oss-20b", pc, SETTLED, **limits)
        assert result.pick is None and result.verdict.startswith("Keep what you have")


def test_a_card_and_ram_are_bought_together_where_neither_alone_will_do():
    prices = {"RTX 3090": 700, "64GB DDR4-3200": 150}
    result = with_own_prices(WINDOWS_PC, prices, "glm-4.5-air", budget=900)
    assert not result.current.fits and (result.pick.kind, result.pick.price) == ("bundle", 850)


def test_a_sheet_overrides_starter_prices_and_currencies_do_not_mix(tmp_path):
    def ask(text):
        (sheet := tmp_path / "prices.csv").write_text(text, "utf-8")
        return sim.upgrades(MODEL, WINDOWS_PC, SETTLED, prices=sheet, budget=500)

    plain, euros = ask("item,price\nRTX 3090,450\n"), ask("item,Price (EUR)\nRTX 3090,450\n")
    assert plain.pick.price == 450 and "taken as USD" in " ".join(plain.warnings)
    assert any(quote.date for option in plain.options for quote in option.prices)
    assert {option.parts for option in euros.options} == {("RTX 3090",)}
    assert "450 EUR" in euros.verdict
    assert "450 NZD" in ask("item,price,currency\nRTX 3090,$450,nzd\n").verdict
    with pytest.raises(sim.InputError, match="mixes EUR and USD"):
        ask("item,price\nRTX 3090,$450\nRTX 4090,900 \u20ac\n")


def test_a_build_with_an_unpriced_part_is_listed_apart_with_what_is_left():
    result = with_own_prices(
        None, {"RTX 3090": 700, "256GB DDR4-3200": 800}, "gpt-oss-120b", budget=3000
    )
    assert result.pick is None and result.options == []
    for option in result.unpriced:
        assert option.price is None and option.unpriced_parts
        assert option.budget_left == 3000 - sum(quote.price for quote in option.prices)
    assert result.unpriced


def test_a_described_candidate_competes(moesim, tmp_path):
    (file := tmp_path / "offer.toml").write_text('gpu = "2x RTX 4090"\ncpu = "9950X"\nram = 64\n')
    parts = ["--gpu", "3060", "--cpu", "5600X", "--ram", "32GB", "--budget", "$300", "--json"]
    pick = moesim("upgrade", MODEL, *parts, "--candidate", f"{file}=250").json["pick"]
    assert (pick["name"], pick["price"]) == ("offer", 250)


def test_shared_errors_decide_what_is_too_close():
    def first_is_too_close(prices):
        machine = sim.machine(cpu="Ryzen 5 5600X", ram="32GB DDR4-2666")
        return with_own_prices(machine, prices, budget=1).options[0].too_close_to_next

    assert first_is_too_close({"RTX 3090": 1, "RTX 4090": 1})
    assert not first_is_too_close({"32GB DDR4-3200": 1, "32GB DDR4-2933": 1})


def test_the_pick_has_a_chance_of_beating_the_best_other_use_of_the_money():
    def bought(prices):
        machine = sim.machine(cpu="Ryzen 5 5600X", ram="32GB DDR4-2666")
        return with_own_prices(machine, prices, budget=3, objective="decode")

    close, clear = bought({"RTX 3090": 2, "RTX 4090": 3}), bought({"32GB DDR4-3200": 2})
    assert 0.5 < close.to_dict()["pick_chance"] < 0.9 < 0.97 < clear.pick_chance
    assert f"{close.pick_chance:.0%} chance that the pick really beats RTX 3090" in close.to_text()
    assert "really beats what you have" in clear.to_text()


def test_a_card_that_few_runs_check_wins_only_with_a_sure_lead():
    def bought(rival):
        machine = sim.machine(cpu="7950X", ram="32GB")
        prices = {"Instinct MI100": 1, rival: 2}
        return with_own_prices(machine, prices, "qwen3-8b", budget=2, objective="decode")

    result = bought("RTX 5070")
    thin, checked = result.options
    assert "MI100" in thin.name and thin.tok_s > checked.tok_s
    assert any("few runs check" in caveat for caveat in thin.caveats)
    assert result.pick.name == checked.name and result.pick_chance < 0.5
    assert "though few runs check it" in result.break_even["sentence"]
    assert "MI100" in bought("RTX 3060").pick.name


def option(name, speed, price=None, card="", **more):
    """A made-up option, whose time all goes to decoding on one card."""
    effects = Effects({f"card in decode: {card}": 1}, 1, Belief(shipped_scatter()), np.full(2, 1.5))
    figures = (speed, speed, speed, speed, {MODEL: speed}, {}, None, {})
    more |= {"price": price, "_cost": price or 0, "_speed": speed, "_effects": effects}
    return Option("gpu", name, True, *figures, **more)


def verdict_on(*options, budget=1000):
    now, terms = option("now", 100), Terms(budget, None, "USD", "decode", True)
    pick = pick_of(options, now, terms)
    return sentence(verdict_of(pick, options, now, terms))


def test_a_gain_must_be_large_enough_and_sure_enough():
    assert verdict_on(option("kit", 115, 50)).startswith("Buy kit for $50: decode runs at 115")
    assert verdict_on(option("kit", 108, 50)).endswith("kit, gains only 8%.")
    assert "may gain 15%, but that is too unsure" in verdict_on(option("card", 115, 50, "other"))


def test_of_nearly_equal_purchases_the_cheapest_usual_one_is_picked():
    options = [option("server", 300, 100, _is_unusual=True), option("cheap", 301, 200)]
    assert verdict_on(*options, option("dear", 310, 900)).startswith("Buy cheap")
    assert verdict_on(*options, option("dear", 330, 900)).startswith("Buy dear")
    assert verdict_on(*options, budget=None).startswith(
        "Buy server for $100, the best value, if you accept its caveats"
    )


def test_from_nothing_several_cards_are_tried_and_each_model_is_shown():
    result = sim.upgrades(["gpt-oss-120b", MODEL], None, SETTLED, budget=4000)
    assert any(len(set(option.parts)) < len(option.parts) for option in result.options)
    assert all(option.fits and len(option.tok_s_by_model) == 2 for option in result.options)
    assert result.pick.price == sum(quote.price for quote in result.pick.prices) <= 4000


def test_what_plan_can_fit_is_not_called_a_misfit():
    laptop = sim.machine(gpu="RTX 4060 Laptop", cpu="i7-13700H", ram="18GB")
    assert sim.plan("qwen3.6-35b-a3b", laptop).fits
    assert with_own_prices(laptop, {}, "qwen3.6-35b-a3b", flags="").current.fits


def test_the_cheapest_that_reaches_a_target_does_not_depend_on_the_budget():
    wide, tight = (
        sim.upgrades("gpt-oss-120b", WINDOWS_PC, SETTLED, target_tok_s=18, budget=budget)
        for budget in (None, 1900)
    )
    assert wide._usual_parts.name == tight._usual_parts.name
    assert wide.break_even["runner_up"] == tight.break_even["runner_up"]


def test_dollars_never_become_euros(tmp_path):
    (sheet := tmp_path / "prices.csv").write_text("item,price\nRTX 3090,$700\n")
    for terms in ({"prices": sheet, "budget": "900 EUR"}, {"budget": "$900", "currency": "EUR"}):
        with pytest.raises(sim.InputError, match="in USD, not EUR"):
            sim.upgrades(MODEL, OLD_PC, **terms)
    assert PriceBook(read_sheet(sheet), "CAD").currency == "CAD"


def test_without_any_price_there_is_no_verdict():
    assert with_own_prices(OLD_PC, {}, budget=900).verdict.startswith("No verdict")


def test_a_warning_about_the_flags_reaches_the_buyer(pc):
    result = sim.upgrades("gpt-oss-20b", pc, "--no-such-flag", budget=1)
    assert any("--no-such-flag" in warning for warning in result.warnings)
