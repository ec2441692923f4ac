"""Other computers: how they are described, and what llama.cpp f5e6915c2 puts on them."""

import json
import re

import pytest
from helpers import DATA, measured_records, records, two_type_model

import simulator as sim
from simulator.studies.batch import batch

QWEN = "qwen3-30b-a3b"
FILE = """
gpu = "RTX 3090"
ram = "64GB"
network = "10GbE"

[[remote]]
gpu = "2x RTX 3060"

[[remote]]
count = 2
cpu = "7950X"
ram = "128GB DDR5-6000"
"""


@pytest.fixture
def cluster(tmp_path):
    (tmp_path / "cluster.toml").write_text(FILE)
    return sim.load_machine(tmp_path / "cluster.toml")


def test_weights_and_context_match_llama_cpp_also_under_the_flags_of_hand_placements():
    cases = records(DATA / "oracle-rpc.jsonl")
    assert len(cases) == 38
    for case in cases:
        model = two_type_model(case["model"], case["type"], case["experts_type"])
        remote = {"gpu": {"name": "RTX 4090", "vram_gib": 1024}, "count": case["servers"]}
        machine, servers = sim.machine(cpu="7950X", remote=remote), case["flags"].split()[1]
        result = sim.predict(
            model,
            machine,
            f"--rpc {servers} {case['given']}",
            place=case["place"],
            engine="llama-cli",
        )
        for ours, (weights, context, _) in zip(
            (*result.memory.gpus, result.memory.host), case["buffers"], strict=True
        ):
            assert ours.weights_mib == pytest.approx(weights, abs=2), case
            assert ours.context_mib == pytest.approx(context, abs=2), case
        assert result.flags == case["flags"]


def test_published_runs_over_rpc_or_with_tensor_parallelism_get_an_answer():
    runs = [
        r for r in measured_records() if re.search("--rpc|-sm (tensor|graph)", r["flags"] or "")
    ]
    answers = list(batch("\n".join(map(json.dumps, runs))))
    assert [answer.get("outcome") for answer in answers] == ["ok"] * 12
    for run, answer in zip(runs, answers, strict=True):
        assert (
            answer["decode"]["seconds"]["network" if "--rpc" in run["flags"] else "all_reduce"] > 0
        )


def test_undescribed_servers_are_like_this_machine_and_take_the_first_blocks(pc):
    result = sim.predict("gpt-oss-120b", pc, "--rpc a:1,b:1 -ngl 99 -c 4096")
    assert (result.outcome, [gpu.computer for gpu in result.memory.gpus]) == ("ok", [0, 1, 2])
    assert result._loaded.schedule.layout.home[[0, 18, 36]].tolist() == [1, 2, 0]
    assumed = " ".join(result.assumptions)
    assert "another machine like this one" in assumed
    assert "The network is 2.5GbE" in assumed
    assert [w for w in result.warnings if w.startswith("Unvalidated") and "RPC" in w]


def test_twins_follow_a_sweep_of_the_machine(pc):
    swept = sim.sweep(
        QWEN,
        pc,
        "--rpc a -ngl 99 -c 4096",
        gpu=["3060", "4090"],
        vram_gbs=[200, 900],
        network_gbs=[0.1, 1],
    )
    machine = sim.machine(
        gpu="4090", cpu="7950X", ram="64GB DDR5-6000", vram_gbs=200, network_gbs=1
    )
    assert swept["prefill_tok_s"][5] == pytest.approx(
        sim.predict(QWEN, machine, "--rpc a -ngl 99 -c 4096").prefill.tok_s
    )


def test_described_servers_offer_their_cards_or_else_their_cpu(cluster):
    result = sim.predict(QWEN, cluster, "--rpc a,b,c -ngl 99 -ts 1,1,1,0,1 -c 4096")
    memory = result.memory
    assert [(gpu.name, gpu.computer) for gpu in memory.gpus] == [
        ("RTX 3090", 0),
        *[("RTX 3060 12GB", 1)] * 2,
    ]
    assert [host.weights_mib > 0 for host in memory.remote_hosts] == [False, True, False]
    assert result.decode.seconds["ram"] > 0
    assert "Host, remote 2" in repr(result)
    assert "like this one" not in " ".join(result.assumptions)


def test_only_cards_of_one_server_copy_directly(cluster):
    def network(split):
        return sim.predict(QWEN, cluster, f"--rpc a,b -ngl 99 -ts {split} -c 4096").decode.seconds[
            "network"
        ]

    assert network("1,1,0,1") == pytest.approx(network("1,0,0,1"), rel=0.01)
    assert network("1,0,1,1") == pytest.approx(2 * network("1,0,0,1"), rel=0.01)


def test_host_weights_are_uploaded_to_this_computers_card_alone():
    with_card, without = (
        sim.predict(
            QWEN, sim.machine(gpu=gpu, cpu="7950X", remote="RTX 3090"), "--rpc a -cmoe -c 4096"
        )
        for gpu in ("RTX 3060", None)
    )
    assert with_card.prefill.seconds["cpu_compute"] == 0 < with_card.prefill.seconds["pcie"]
    assert without.prefill.seconds["pcie"] == 0 < without.prefill.seconds["cpu_compute"]


def test_a_full_server_is_out_of_memory():
    machine = sim.machine(gpu="3090", remote={"cpu": "7950X", "ram": "8GB"})
    result = sim.predict(QWEN, machine, "--rpc a -ngl 99 -ts 1,1 -c 4096")
    assert result.outcome == "oom"
    assert any("RAM of remote 1" in warning for warning in result.warnings)


def test_fit_and_plan_use_the_servers(pc):
    alone, fitted = (sim.predict("gpt-oss-120b", pc, f"{rpc} -c 4096") for rpc in ("", "--rpc a:1"))
    assert fitted.memory.host.weights_mib < alone.memory.host.weights_mib - 18_000
    plan = sim.plan("gpt-oss-120b", pc, "--rpc a:1 -c 4096", objective="decode")
    assert sim.predict("gpt-oss-120b", pc, plan.flags).memory == plan.best.memory
    fitted = sim.predict("gpt-oss-120b", pc, "--rpc a:1 -c 4096", depth=plan.best.decode.depth)
    assert plan.best.decode.tok_s >= 0.99 * fitted.decode.tok_s


def test_without_an_address_a_described_computer_is_unused(cluster):
    result = sim.predict(QWEN, cluster, "-c 4096")
    assert len(result.memory.gpus) == 1
    assert any("3 [[remote]] computer(s) stay unused" in warning for warning in result.warnings)


def test_llama_bench_takes_the_addresses_as_one_list(pc):
    result = sim.predict(QWEN, pc, "-rpc a:1,b:1 -ts 1/1/1", engine="llama-bench")
    assert (len(result.memory.gpus), result.flags.split()[:2]) == (3, ["--rpc", "a:1,b:1"])


def test_a_record_describes_them_in_its_own_terms():
    hardware = {
        "gpus": ["RTX 3090"],
        "remote": [{"unified": "M4 Max", "ram_gib": 64}],
        "network": "USB4",
    }
    (result,) = batch(json.dumps({"hardware": hardware, "model": QWEN, "flags": "--rpc a -c 4096"}))
    assert [gpu["name"] for gpu in result["memory"]["gpus"]] == ["RTX 3090", "Apple M4 Max 40c"]
    assert result["memory"]["remote_hosts"][0]["capacity_mib"] == 64 * 1024
    assert result["machine"].endswith("over USB4")


@pytest.mark.parametrize(
    ("network", "gbs"),
    [
        ("10GbE", 1.25),
        ("2,5 gbe", 0.3125),
        ("100Mbit", 0.0125),
        ("USB4", 2.5),
        ("Thunderbolt 4", 2.5),
        ({"name": "1GbE", "bandwidth_gbs": 0.11}, 0.11),
    ],
)
def test_networks(network, gbs):
    assert sim.machine(gpu="3090", network=network).network.bandwidth_gbs == gbs


@pytest.mark.parametrize(
    ("parts", "flags", "cause"),
    [
        ({"network": "wifi"}, "", "unknown network 'wifi'"),
        ({"network": "0GbE"}, "", "unknown network"),
        ({"network": {"latency": 5}}, "", "Did you mean latency_us"),
        ({"remote": [{"gpu": "3090"}, {"gpu": "nonesuch"}]}, "", "remote 2: unknown GPU"),
        ({"remote": {"name": "box"}}, "", "describes no hardware"),
        ({"remote": {"gpu": "3090", "network": "USB4"}}, "", "at the top of the file"),
        ({"remote": [{"gpu": "3090", "count": 9}] * 2}, "", "limit of 16"),
        ({"remote": "3090"}, "--rpc a,b", "names 2 servers, but the machine has 1"),
        ({"remote": {"cpu": "7950X"}}, "--rpc a", "offers its RAM"),
        ({}, "--rpc a -ot exps=RPC1[a]", "no server of --rpc offers it"),
        ({}, "-dev RPC0", "no server of --rpc offers it"),
    ],
)
def test_bad_descriptions(parts, flags, cause):
    with pytest.raises(sim.InputError, match=cause):
        sim.predict(QWEN, sim.machine(gpu="3090", **parts), flags)


def test_a_records_network_replaces_its_hardwares():
    hardware = {"gpus": ["RTX 3090"], "ram_gib": 64, "network": "1GbE"}
    record = {"model": QWEN, "hardware": hardware, "flags": "--rpc a:1", "network": "100GbE"}
    assert next(batch(json.dumps(record)))["machine"].endswith("over 100GbE")


@pytest.mark.parametrize(
    ("cards", "flags", "cause"),
    [(1, "--rpc a:1", "a slow network"), (4, "", "slow exchanges between cards")],
)
def test_a_slow_split_is_blamed_on_what_joins_it(cards, flags, cause):
    machine = sim.machine(gpu=f"{cards}x RTX 3090", cpu="7950X", network="1GbE")
    result = sim.diagnose("llama-3-70b", machine, f"{flags} -sm tensor -c 4096", tg=3 * cards - 2)
    assert result.rigs[0].causes[0].name == cause


def test_upgrades_are_for_this_computer_and_say_so(cluster):
    result = sim.upgrades(QWEN, cluster, "-c 4096")
    assert "3060" not in result.current.name
    assert any("this computer alone" in warning for warning in result.warnings)
