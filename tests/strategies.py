"""Generated models, machines and placements."""

from typing import NamedTuple

from helpers import synthetic_model
from hypothesis import strategies as st

import simulator as sim
from simulator.readers.machine.figures import with_figures

CARDS = ["RTX 3060", "RTX 3090", "RTX 4090", "RTX 5060 Ti", "RTX 5090", "RX 7900 XTX", "Tesla P40"]
HOSTS = [
    ("Ryzen 5 5600X", "DDR4-3200"),
    ("7950X", "DDR5-6000"),
    ("Core i7-14700K", "DDR5-5600"),
    ("Core i7-7700", "DDR4-2133"),
]
# From the slowest to the fastest that people run models on.
RATES = {
    "vram_gbs": st.floats(150, 1800),
    "pcie_gbs": st.floats(1, 63),
    "shared_gbs": st.floats(2, 16),
    "ram_gbs": st.floats(20, 110),  # the hosts above are desktops
    "ram_mts": st.floats(2133, 8000),
    "nvme_gbs": st.floats(0.5, 14),
    "network_gbs": st.floats(0.1, 12),
}


def models(
    blocks=st.integers(2, 24), experts=st.sampled_from([0, 16, 64, 128]), tied=st.booleans()
):
    return st.builds(
        synthetic_model,
        blocks=blocks,
        width=st.sampled_from([2048, 3072, 4096]),
        experts=experts,
        used=st.sampled_from([4, 8]),
        inner=st.sampled_from([768, 1536]),
        vocab=st.sampled_from([32000, 150000]),
        kind=st.sampled_from(["Q4_K", "Q8_0", "IQ3_S"]),
        tied=tied,
        heads=st.just(32),
        head_size=st.just(128),
    )


def moe_models(**changes):
    return models(experts=st.sampled_from([32, 64, 128]), **changes)


@st.composite
def machines(
    draw,
    gpus=st.integers(0, 3),
    vram=st.sampled_from([2, 4, 8, 24]),
    ram=st.sampled_from([8, 16, 128]),
):
    cpu, memory = draw(st.sampled_from(HOSTS))
    cards = [
        {"like": draw(st.sampled_from(CARDS)), "vram_gib": draw(vram)} for _ in range(draw(gpus))
    ]
    return sim.machine(
        gpu=cards,
        cpu=cpu,
        ram=f"{draw(ram)}GB {memory}",
        os=draw(st.sampled_from(["linux", "windows"])),
    )


def roomy_machines(gpus=st.just(1)):
    return machines(gpus, st.just(1000), st.just(1000))


@st.composite
def placements(draw):
    """Flags that leave nothing to --fit."""
    optional = st.sampled_from(
        [
            "-ncmoe 3",
            "-cmoe",
            "-ot ffn_up=CPU",
            "-nkvo",
            "-fa off",
            "-ub 128",
            "--no-mmap",
            "-t 4",
            "--no-op-offload",
            "-np 2",
            "--moe-cache-mib 900",
        ]
    )
    layers, ctx = draw(st.sampled_from([0, 1, 5, 99, 99])), draw(st.sampled_from([2048, 32768]))
    return " ".join([f"-ngl {layers} -c {ctx}", *draw(st.lists(optional, max_size=3, unique=True))])


def tiers(n_gpus=1):
    return st.sampled_from([*(f"gpu{n}" for n in range(n_gpus)), "ram", "stream", "shared", "nvme"])


@st.composite
def rules(draw, model, n_gpus=1, parts=("experts", "ffn", "attention", "cache", "all", "/down/")):
    """Rules for --place, which together make any schedule of whole tensors."""
    blocks = st.lists(st.integers(0, model.n_blocks - 1), min_size=1, max_size=4, unique=True)
    in_blocks = st.builds(
        lambda part, listed: f"{part}:{','.join(map(str, listed))}", st.sampled_from(parts), blocks
    )
    what = in_blocks | st.sampled_from(["embeddings", "output", "experts"])
    return draw(st.lists(st.builds("{}={}".format, what, tiers(n_gpus)), max_size=4))


class Case(NamedTuple):
    model: object
    machine: object
    flags: str
    place: list

    def predict(self, first=(), more_flags="", **figures):
        machine, flags = with_figures(self.machine, figures), f"{self.flags} {more_flags}"
        return sim.predict(self.model, machine, flags, place=[*first, *self.place])


@st.composite
def schedules(
    draw, model=models(), gpus=st.integers(1, 3), splits=("", "", "-sm tensor", "--rpc a")
):
    """With room for everything, so that no move changes what overflows."""
    model, machine = draw(model), draw(roomy_machines(gpus))
    flags = f"-c 32768 {draw(st.sampled_from(splits))}"
    return Case(model, machine, flags, draw(rules(model, len(machine.gpus))))


def cases():
    """Flags on a machine that may overflow, or any schedule on one that has room."""
    return st.builds(Case, models(), machines(), placements(), st.just([])) | schedules()
