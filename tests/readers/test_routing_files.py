"""Routing as llama.cpp, vLLM and spreadsheets save it, and files that do not suit the model."""

import pickle
import struct

import gguf
import numpy as np
import pytest

import simulator as sim
from simulator.domain import model_notes as notes
from simulator.domain.routing import Policy, replay
from simulator.domain.sandbox import Sandbox, during
from simulator.readers.model.from_spec import requantised
from simulator.readers.routing import with_routing

NAME = "deepseek-v2-lite"  # a dense block, and then 26 in which a token uses 6 of 64 experts
BLOCKS = range(1, 27)
COUNTS = np.r_[[27_000] * 16, [1000] * 48]  # a quarter of the experts takes 90%
# Even tokens use six experts, and odd ones six others.
EXPERTS = np.tile(np.arange(52, 64).reshape(2, 1, 6), (10, 26, 1))


def read(source, name=NAME):
    return with_routing(sim.load_model(name), source)


def static(model, share):
    return model.hit_rates(Policy.STATIC, share)[:-1]


def saved(folder, **arrays):
    np.savez(folder / "trace.npz", **arrays)
    return folder / "trace.npz"


def table(folder, layers=BLOCKS, counts=COUNTS, row="{},{},{}", head="layer,expert,count"):
    rows = [row.format(layer, *pair) for layer in layers for pair in enumerate(counts)]
    (folder / "counts.csv").write_text("\n".join([head, *rows]), "utf-8")
    return folder / "counts.csv"


def imatrix(folder, layers=BLOCKS, counts=COUNTS):
    writer = gguf.GGUFWriter(folder / "imatrix.dat", "")
    for layer in layers:
        name = f"blk.{layer}.ffn_down_exps.weight"
        writer.add_tensor(f"{name}.in_sum2", np.ones((len(counts), 8), "f4"))
        writer.add_tensor(f"{name}.counts", np.array(counts, "f4")[:, None])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return folder / "imatrix.dat"


def raw(folder, content, name="file"):
    (folder / name).write_bytes(content)
    return folder / name


def npy(folder, experts):
    np.save(folder / "vllm.npy", experts.astype(np.uint8))
    return folder / "vllm.npy"


def moe_trace(folder, drop=0):
    rows = [[-1, 1, *range(6)]]
    rows += [[t % 10, b, *EXPERTS[t, b - 1]] for t in range(20) for b in BLOCKS]
    lines = [",".join(map(str, row)) for row in rows[: len(rows) - drop]]
    return raw(folder, "\r\n".join(lines).encode())


@pytest.mark.parametrize(
    "write",
    [
        imatrix,
        table,
        lambda folder: table(folder, layers=range(26)),
        lambda folder: table(folder, layers=(1, 8, 16)),
        lambda folder: table(folder, counts=COUNTS / COUNTS.sum()),
        lambda folder: table(folder, row='{},{},"{:,}"', head="My run\n\nLayer,Expert,Count"),
        lambda folder: table(folder, row="{2};{0};{1}.0", head="\ufeffcount;block;expert"),
    ],
)
def test_counts_in_each_form_give_their_hot_set(write, tmp_path):
    assert static(read(write(tmp_path)), 0.25) == pytest.approx([0] + [0.9] * 26, abs=1e-3)


@pytest.mark.parametrize(
    "write",
    [
        lambda folder: saved(folder, experts=EXPERTS, sequence=np.arange(20) // 10),
        lambda folder: saved(folder, experts=np.pad(EXPERTS, ((0, 0), (1, 0), (0, 0)))),
        lambda folder: npy(folder, EXPERTS),
        moe_trace,
    ],
)
def test_a_trace_in_each_form_is_replayed(write, tmp_path):
    model = read(write(tmp_path))
    assert static(model, 0.1).tolist() == [0] + [0.5] * 26  # 6.4 slots are 6
    assert model.hit_rates(Policy.LRU, 0.1).max() == 0
    assert model.touched_share(4) == pytest.approx(12 / 64)
    assert model.warnings == (notes.ShortTrace(20),)


def test_an_mtp_blocks_counts_are_left_out(tmp_path):
    model = read(imatrix(tmp_path, range(3, 79), COUNTS.repeat(4)), "glm-5.2")
    assert static(model, 0.25) == pytest.approx([0] * 3 + [0.9] * 75 + [0], abs=1e-3)


def test_doubts_are_told_and_go_with_the_routing(tmp_path):
    model = read(saved(tmp_path, experts=EXPERTS[..., :4] - 52))
    assert {notes.OtherNumberTraced(4, 6), notes.HighExpertsUnused(9, 64)} < set(model.warnings)
    other = requantised(model, "Q8_0")
    assert (other.routing, other.warnings) == (model.routing, model.warnings)
    counted = with_routing(model, table(tmp_path, layers=(1, 8)))
    assert counted.warnings == (notes.SomeBlocksCounted(2, 26),)
    assert model.routing.note not in counted.assumptions


@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (lambda f: saved(f, experts=EXPERTS[:, :24]), "24 layers, but .* 26 blocks"),
        (lambda f: saved(f, experts=EXPERTS[:, [0, *range(26)]]), "27 layers"),
        (lambda f: saved(f, experts=EXPERTS + 1), "expert 64, but .* 0 to 63"),
        (lambda f: saved(f, experts=EXPERTS - 53), "expert -1"),
        (lambda f: saved(f, experts=EXPERTS // 2), "token 0 names an expert twice in block 1"),
        (lambda f: saved(f, experts=np.dstack([EXPERTS, EXPERTS - 20])), "12 experts a token"),
        (lambda f: saved(f, experts=EXPERTS[:1]), "at least 2 tokens"),
        (lambda f: saved(f, experts=EXPERTS / 2), "float64"),
        (lambda f: saved(f, experts=EXPERTS, sequence=[0]), "for each token"),
        (lambda f: saved(f, a=EXPERTS, b=EXPERTS), "holds a, b"),
        (lambda f: saved(f, experts=EXPERTS.astype(object)), "Object arrays cannot be loaded"),
        (lambda f: raw(f, npy(f, EXPERTS).read_bytes()[:300]), "damaged"),
        (lambda f: raw(f, pickle.dumps([1])), "pickle"),
        (lambda f: raw(f, struct.pack("<ii", 9, 19) + b"blk.0.attn_q.weight"), "old .dat"),
        (lambda f: moe_trace(f, drop=1), "layer 26 has 19 tokens"),
        (lambda f: imatrix(f, counts=COUNTS[:32]), "32 experts a block"),
        (lambda f: imatrix(f, counts=[512]), "converted from the old"),
        (lambda f: imatrix(f, layers=()), "without experts' counts"),
        (lambda f: imatrix(f, layers=range(1, 40)), "39 layers"),
        (lambda f: raw(f, imatrix(f).read_bytes()[:-100]), "cut short"),
        (lambda f: table(f, layers=range(1, 17)), "16 layers"),
        (lambda f: table(f, counts=COUNTS[:32]), "32 experts a block"),
        (lambda f: table(f, counts=[1] * 65), "line 66 names expert 64"),
        (lambda f: table(f, counts=-COUNTS), "negative"),
        (lambda f: table(f, counts=0 * COUNTS), "all 0"),
        (lambda f: table(f, head="layer,expert,count\n#REF!,0,5"), "line 2, layer"),
        (lambda f: table(f, head="a,b,c"), "headings layer, expert and count"),
        (lambda f: f / "unifrom", "Routing is .* uniform"),
        (lambda f: "zipf", "needs an exponent"),
        (lambda f: "zipf:-1", "from 0"),
    ],
)
def test_a_bad_source_gets_its_cause(write, cause, tmp_path):
    with pytest.raises(sim.InputError, match=cause):
        read(write(tmp_path))


def test_a_visitor_gets_a_formula_but_no_file(tmp_path):
    model, path = sim.load_model(NAME), table(tmp_path)
    with_routing(model, path)
    with during(Sandbox(10)):
        assert with_routing(model, "Zipf: 0,5").routing.skew == 0.5
        with pytest.raises(sim.InputError, match="opens no file"):
            with_routing(model, path)


def test_a_file_is_read_again_when_it_changes(tmp_path):
    assert static(read(table(tmp_path)), 0.25)[1] > 0.8
    assert static(read(table(tmp_path, counts=[5] * 64)), 0.25)[1] == pytest.approx(0.25)


def test_a_sweep_replays_once(tmp_path, pc, monkeypatch):
    calls, real = [], replay.cache_hits
    monkeypatch.setattr(replay, "cache_hits", lambda *given: calls.append(1) or real(*given))
    options = {"routing": saved(tmp_path, experts=EXPERTS), "expert_policy": "lru"}
    sim.sweep(NAME, pc, "-cmoe", hot_experts=[0.1, 0.2, 0.5], **options)
    assert len(calls) == len(BLOCKS)


@pytest.mark.parametrize(("traced", "used"), [(4, 4), (6, 4), (4, 6)])
def test_a_trace_is_doubted_only_if_the_run_uses_another_number_of_experts(tmp_path, traced, used):
    trace = saved(tmp_path, experts=EXPERTS[..., -traced:])
    flags = f"-c 4096 --override-kv deepseek2.expert_used_count=int:{used}"
    result = sim.predict(NAME, sim.machine(gpu="RTX 4090"), flags, routing=trace)
    doubts = [note for note in result._warnings if isinstance(note, notes.OtherNumberTraced)]
    assert doubts == ([] if traced == used else [notes.OtherNumberTraced(traced, used)])


def test_a_traces_hit_rate_stands_beside_the_vram_of_the_whole_experts_that_gave_it(tmp_path):
    rates = sim.routing(NAME, saved(tmp_path, experts=EXPERTS)).hit_rates
    vram = {one.share: one.vram_gib for one in rates}
    assert vram[0.1] == pytest.approx(vram[1] * 6 / 64)
