import simulator as sim
from simulator.studies.buying.purchases import upgrades_of

OLD_PC = sim.machine(gpu="RTX 3060", cpu="Ryzen 5 5600X", ram="1x32GB DDR4-2666")
MODEL = "qwen3-30b-a3b"


def test_each_entry_is_at_its_own_best_placement(pc):
    mac = sim.machine(unified="M4 Max")
    result = sim.compare("glm-4.5-air", [pc, mac], quants=["Q2_K", "Q4_K_M"], depth=8192)
    speeds = [entry.prediction.decode.tok_s for entry in result.entries]
    assert len(speeds) == 4
    assert speeds == sorted(speeds, reverse=True)
    assert sim.plan("glm-4.5-air", pc, depth=8192).best.decode.tok_s in speeds
    assert "Quality is not modelled" in result.assumptions[0]


def test_which_models_run_above_20_tok_s(pc):
    result = sim.compare(None, pc, min_tok_s=20)
    names = {entry.prediction.model.partition(":")[0] for entry in result.entries}
    assert "gpt-oss-120b" in names
    assert not names & {"kimi-k2", "llama-3-70b"}
    assert len(names) + result.below_target >= 29


def test_platforms_limit_what_can_be_bought():
    def kinds(machine):
        return {purchase.kind for purchase in upgrades_of(machine)}

    assert kinds(OLD_PC) == {"gpu", "second gpu", "more ram", "faster ram", "more channels"}
    assert kinds(
        sim.machine(gpu="RTX 4070 Laptop", cpu="Core i7-13620H", ram="32GB DDR5-4800")
    ) == {"more ram", "faster ram"}
    assert kinds(sim.machine(unified="M4 Max")) == set()
    rams = [purchase.machine.ram for purchase in upgrades_of(OLD_PC)]
    assert {ram.type for ram in rams} == {"DDR4"}
    assert max(ram.size_gib for ram in rams) == 128
    assert "faster ram" not in kinds(sim.machine(cpu="EPYC 7532", ram="256GB DDR4-3200"))


def test_without_prices_none_is_made_up():
    result = sim.upgrades(MODEL, OLD_PC, budget=500)
    assert {option.price for option in result.options} == {None}
    assert result.ranked_by == "speed"
    assert "budget is not applied" in result.warnings[0]


def test_a_budget_ranks_by_speed_and_a_target_by_price():
    prices = {"RTX 3090": 700, "RTX 5090": 2500, "64GB DDR4-2666": 90}  # made up for the test
    within = sim.upgrades(MODEL, OLD_PC, prices=prices, budget=800).options
    assert (within[0].parts, within[-1].kind) == (("RTX 3090",), "more channels")
    assert all(option.price <= 800 for option in within)
    reaching = sim.upgrades(MODEL, OLD_PC, prices=prices, target_tok_s=100).options
    assert reaching[0].price == 700
    assert min(option.tok_s for option in reaching) >= 100


def test_shared_errors_decide_what_is_too_close():
    def first_is_too_close(prices):
        return (
            sim.upgrades(
                MODEL,
                sim.machine(cpu="Ryzen 5 5600X", ram="32GB DDR4-2666"),
                prices=prices,
                budget=1,
            )
            .options[0]
            .too_close_to_next
        )

    assert first_is_too_close({"RTX 3090": 1, "RTX 4090": 1})
    assert not first_is_too_close({"32GB DDR4-3200": 1, "32GB DDR4-2933": 1})


def test_without_a_machine_whole_builds_are_ranked_for_all_models():
    options = sim.upgrades(["gpt-oss-120b", MODEL]).options
    for word in ("desktop", "Used EPYC", "Ryzen AI Max+", "DGX Spark", "Apple"):
        assert any(word in option.name for option in options)
    assert all(option.fits and len(option.tok_s_by_model) == 2 for option in options)
