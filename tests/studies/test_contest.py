"""All prices here are made up. A currency without a rate keeps the starter ones out."""

import pytest

import simulator as sim
from simulator.readers.prices import read_sheet
from simulator.studies.buying.owning import Owning, Running
from simulator.studies.buying.pricing import Cost, PriceBook
from simulator.studies.buying.purchases import Cards, Purchase, upgrades_of

MODEL = "qwen3-30b-a3b"
PC = sim.machine(gpu="RTX 3060", cpu="5600X", ram="32GB DDR4-3200", os="linux")
SETTLED = "-ub 512 -t 6 --moe-cache-mib 0 -sm layer -lm none --no-op-offload"
MAC, STRIX, SPARK = "M5 Max 40c 64GB", "Ryzen AI Max+ 395 64GB", "DGX Spark 128GB"
BOXES = {MAC: 250, STRIX: 2000, SPARK: 5000}


def asked(prices, machine=PC, flags=SETTLED, **terms):
    return sim.upgrades(MODEL, machine, flags, prices=prices, currency="EUR", **terms)


def by_kind(result):
    return {contender.kind: contender for contender in result.contenders}


@pytest.fixture(scope="module")
def for_an_owner():
    return asked(BOXES | {"RTX 3060": 300}, budget=3500, kwh_price="0,25", hours_a_day=4, years=2)


def test_each_kind_is_shown_once_with_why_it_lost(for_an_owner):
    reasons = {one["kind"]: one["why_not"] for one in for_an_owner.to_dict()["contenders"]}
    assert len(reasons) == len(for_an_owner.contenders) == 8
    assert [kind for kind, reason in reasons.items() if reason is None] == ["add"]
    assert reasons["spark"] == "1,500 EUR over budget"
    assert reasons["mac"] == "could win, but runs macOS"
    assert reasons["desktop"] == reasons["no gpu"] == "has no price"
    assert "slow" in reasons["keep"] and "slow" in reasons["strix halo"]
    assert all(
        reason in " ".join(for_an_owner.to_markdown().split()) for reason in ("Spark", "To own")
    )


def test_electricity_by_hand(for_an_owner):
    """Two cards of 170 W and 200 W for the rest, for 4 x 365 x 2 hours at 0.25."""
    assert for_an_owner.pick.owning_cost == pytest.approx(300 + 0.54 * 2920 * 0.25)
    assert for_an_owner.current.owning_cost == pytest.approx(0.37 * 2920 * 0.25)


def test_the_plot_has_each_priced_contender_with_its_range(for_an_owner):
    drawn = [one for one in for_an_owner.contenders if not one.unpriced_parts]
    for one, marker in zip(drawn, for_an_owner.plot().data, strict=True):
        assert (marker.x[0], marker.y[0]) == pytest.approx((one.owning_cost, one.total_s))
        assert marker.y[0] + marker.error_y.array[0] == pytest.approx(one.total_high_s)
        assert one.total_low_s < one.total_s < one.total_high_s


def test_dear_electricity_changes_the_pick():
    prices = {"RTX 3090": 700, "RTX PRO 4000 Blackwell": 800}
    plain, dear = (asked(prices, target_tok_s=100, kwh_price=price) for price in (None, 0.5))
    assert (plain.pick.price, dear.pick.price) == (700, 800)
    assert plain.pick.owning_cost is None and by_kind(plain)["keep"].why_not == "below the target"


def test_a_mac_is_rated_by_mlx_and_wins_only_where_builds_are_asked_for():
    laptop = sim.machine(gpu="RTX 4060 Laptop", cpu="i7-13700H", ram="32GB")
    result = asked({MAC: 2000}, laptop, "", budget=2000)
    mac = by_kind(result)["mac"]
    assert result.pick is None and mac.why_not == "could win with --builds"
    assert list(mac.engine_by_model.values()) == ["mlx"] and "(MLX 4BIT)" in result.to_markdown()


def test_a_sale_counts_only_where_the_part_is_freed():
    book = PriceBook(read_sheet({}), None)
    bought = {purchase.name: purchase for purchase in upgrades_of(PC, Cards.for_sale(book))}
    bought["new"] = Purchase("build", "new", (), PC)
    owning = Owning(Running(), {"3060": "$200", "RAM": 50, "5600X": 7}, PC)
    sales = {"RTX 3090": 200, "add RTX 3090": 0, "64GB DDR4-3200": 50, "add 32GB DDR4-3200": 0}
    sales |= {"RTX 3090, and 64GB DDR4-3200": 250, "new": 257}
    assert {name: owning.cost_of(bought[name], Cost()).sale for name in sales} == sales


def test_a_sale_stretches_the_budget():
    result = asked({"RTX 3090": 700}, budget=500, sell={"gpu": 200})
    assert (result.pick.name, result.pick.price, result.pick.owning_cost) == ("RTX 3090", 700, 500)


def test_a_rate_converts_starter_prices_and_leaves_yours():
    dollars, yen = PriceBook(read_sheet({}), None), PriceBook(read_sheet({"3060": 5}), "JPY", 150)
    for parts in (("RTX 3090",), ("AM5 desktop", "64GB DDR4-3200")):
        assert yen.cost(parts, PC).known == 150 * dollars.cost(parts, PC).known > 0
    assert yen.quote("RTX 3060 12GB").price == 5


@pytest.mark.parametrize(
    ("terms", "said"),
    [
        ({"rate": 0.9}, "--currency"),
        ({"years": 2}, "--kwh-price"),
        ({"kwh_price": 0.3, "hours_a_day": 25}, "hours_a_day"),
        ({"sell": {"RTX 4090": 1}}, "has no 'RTX 4090' to sell"),
        ({"sell": {"gpu": 1, "3060": 2}}, "sold twice"),
        ({"sell": {"gpu": "$5"}, "currency": "EUR"}, "in USD, not EUR"),
    ],
)
def test_terms_that_cannot_be_meant_are_refused(terms, said):
    with pytest.raises(sim.InputError, match=said):
        sim.upgrades(MODEL, PC, **terms)


def test_the_mi50_does_not_win_on_the_constants_of_vulkan():
    bare = sim.machine(cpu="7950X", ram="32GB", os="linux")
    result = asked({"Instinct MI50 32GB": 500, "RX 7900 XT": 520}, bare, budget=520)
    (mi50,) = (option for option in result.options if "MI50" in option.name)
    under_vulkan = sim.machine(gpu="MI50 32GB", cpu="7950X", ram="32GB", backend="vulkan")
    assert sim.plan(MODEL, under_vulkan, SETTLED).best.decode.tok_s > 1.2 * mi50.tok_s
    assert result.pick.name == "RX 7900 XT" and "under ROCm" in " ".join(mi50.caveats)
