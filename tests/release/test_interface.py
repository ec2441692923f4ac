"""A program written against a release keeps working: its names, arguments, options and JSON."""

import json
import pickle

import pytest
from release.interface import (
    FILES,
    JSON_CALLS,
    MODEL,
    RUNS,
    command_options,
    json_fields,
    parameters,
)

import simulator as sim

RELEASED = json.loads((FILES / "interface.json").read_text("utf-8"))
OPTIONS = {
    "engine": "llama-cli", "build": "b9222", "depth": "1k", "prompt": 256, "parallel": 2,
    "calibration": FILES / "calibration.json", "rig": "example", "draft": "mtp", "draft_tokens": 2,
    "acceptance": 0.8, "cache_bits": 4, "projector_mib": 100, "reserve_mib": "1GB",
}  # fmt: skip
FIGURES = {
    "vram_gib": 20, "free_mib": 19000, "desktop_mib": 100, "vram_gbs": 800, "pcie": "3.0x8",
    "pcie_gbs": 7, "shared_gbs": 5, "ram_gib": 96, "ram_mts": 5200, "ram_channels": 4,
    "ram_gbs": 70, "nvme_gbs": 3,
}  # fmt: skip
AXES = {
    "n_cpu_moe": 30, "n_gpu_layers": 99, "moe_cache_mib": 900, "load_mode": "none", "ctx": 4096,
    "depth": 100, "prompt": 256, "parallel": 2, "ubatch": 256, "batch": 1024, "flash_attn": "on",
    "cache_type_k": "q8_0", "cache_type_v": "q8_0", "quant": "Q8_0", "gpu": "RTX 4090",
    "vram_gib": 20, "ram_gib": 96, "threads": 8, "ram_mts": 5200, "ram_channels": 4, "ram_gbs": 70,
    "vram_gbs": 800, "pcie_gbs": 7, "shared_gbs": 5, "nvme_gbs": 3,
}  # fmt: skip


def test_the_public_names_remain():
    assert set(RELEASED["names"]) <= set(sim.__all__)
    assert issubclass(sim.InputError, ValueError)


@pytest.mark.parametrize("name", RELEASED["functions"])
def test_functions_keep_their_arguments_and_need_no_new_one(name):
    then, now = RELEASED["functions"][name], parameters(getattr(sim, name))

    def positional(found):
        return [key for key, about in found.items() if about["kind"] == "POSITIONAL_OR_KEYWORD"]

    if name == "plan":  # unless one of these is stated, it now plans for a chat
        then = then | {key: then[key] | {"default": "None"} for key in ("objective", "reply")}
    if name == "upgrades":  # with no model, it buys for the best one
        then = then | {"models": then["models"] | {"default": "None"}}
    assert {key: now.get(key) for key in then} == then
    assert positional(now)[: len(positional(then))] == positional(then)
    added = [key for key in now.keys() - then.keys() if now[key]["kind"] != "VAR_KEYWORD"]
    assert [key for key in added if now[key]["default"] == "required"] == []


@pytest.mark.parametrize("name", RELEASED["commands"])
def test_commands_keep_their_options(name):
    now = command_options(name)
    for spelling, then in RELEASED["commands"][name].items():
        assert spelling in now
        for key, value in then.items():
            found = now[spelling][key]
            assert set(value) <= set(found) if key == "choices" else found == value, spelling


@pytest.mark.parametrize("call", JSON_CALLS)
def test_json_keeps_its_fields_and_their_kinds(call):
    now = json_fields(call)
    lost = {
        path: kind
        for path, kind in RELEASED["json"][call].items()
        if path not in now or (kind and now[path] != kind)
    }
    assert lost == {}


def test_detect_keeps_its_json(moesim):
    assert {"machine", "not_found"} <= moesim("detect", "--no-measure", "--json").json.keys()


def test_every_option_figure_and_axis_is_still_taken(pc):
    machine = sim.machine(gpu="RTX 3090", cpu="7950X", ram="64GB", **FIGURES)
    result = sim.predict(MODEL, machine, ["-cmoe"], **OPTIONS)
    assert (result.decode.depth, result.memory.host.capacity_mib) == (1024, 96 * 1024)
    assert result.decode.tokens_per_step == pytest.approx(2 * (1 + 0.8 + 0.64))
    assert sim.plan(MODEL, pc, **OPTIONS).best.decode.depth == 1024
    assert sim.compare(MODEL, pc, **OPTIONS).entries[0].prediction.decode.depth == 1024
    swept = sim.sweep(MODEL, pc, **{name: [value] for name, value in AXES.items()})
    assert {name: swept.columns[name][0] for name in swept.axes} == AXES


def test_a_predictions_json_fields_are_its_attributes_too(pc):
    result = sim.predict(MODEL, pc, "-cmoe --moe-cache-mib 9000", draft="mtp")
    for path in RELEASED["json"]["predict"]:
        value = result
        for step in path.replace("[]", ".0").split(".")[1:]:
            is_item = isinstance(value, list | dict)
            value = value[int(step) if step == "0" else step] if is_item else getattr(value, step)
        assert value is not None or path.endswith(("depth", "prefill_tok_s")), path


def test_results_keep_their_attributes_and_methods(pc):
    shown = ["to_dict", "plot", "plots", "save_html", "_repr_html_"]
    plan_fields = "fits command objective request_s gain_over_fit gain_over_layer_split"
    expected = [
        (
            sim.load_model(MODEL),
            "name quant params active_params file_bytes bits_per_weight n_blocks",
        ),
        (pc, "name label"),
        (sim.predict(MODEL, pc), "", *shown),
        (sim.sweep(MODEL, pc, depth=[0, 9]), "columns axes to_csv with_measured", *shown),
        (sim.plan(MODEL, pc), f"best flags runners_up alternatives advice {plan_fields}", *shown),
        (sim.compare(MODEL, pc), "entries", *shown),
        (sim.upgrades(MODEL, pc, prices={"RTX 5090": 1}, budget=1), "current options", *shown),
        (sim.calibrate(RUNS), "runs save", *shown),
        (sim.diagnose(MODEL, pc, tg=20), "normal rigs", *shown),
    ]
    for result, names, *methods in expected:
        assert [name for name in (*names.split(), *methods) if not hasattr(result, name)] == []


def test_models_machines_and_results_can_go_to_another_process(pc):
    model = sim.load_model(MODEL)
    result = sim.predict(model, pc, "-ncmoe 26")
    model, machine, copied = pickle.loads(pickle.dumps((model, pc, result)))
    assert (
        sim.predict(model, machine, "-ncmoe 26").to_dict() == copied.to_dict() == result.to_dict()
    )
