"""The speed and memory of `recommend`, and its picks against an exhaustive search.

    python benchmarks/recommend.py [speed | picks]

The picks take some minutes. It exits with 1 if a target is missed.
"""

import compileall
import random
import statistics
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import psutil

import simulator as sim
from run import MACHINE_FLAGS, MOESIM, peak_mb
from simulator.domain.quality import TASKS
from simulator.domain.tensors import Role
from simulator.studies.planning.goal import Goal
from simulator.studies.recommending.search import Finder
from simulator.studies.recommending.shelf import Shelf
from simulator.units import GIB

TIMED = {
    "RTX 3090 and 64 GB": MACHINE_FLAGS,
    "RTX 4060 and 16 GB": ["--gpu", "RTX 4060", "--cpu", "i5-13400", "--ram", "16GB"],
    "M4 Pro with 48 GB": ["--unified", "M4 Pro", "--ram", "48GB"],
    "EPYC with 256 GB, no GPU": ["--cpu", "EPYC 7532", "--ram", "256GB"],
    "The same with 4x RTX 3090": ["--gpu", "4x RTX 3090", "--cpu", "EPYC 7532", "--ram", "256GB"],
}
CARDS = [None, "RTX 3060", "RTX 4060", "RTX 4070", "RTX 3090", "RTX 5090", "RX 7900 XTX", "2x 3060"]
HOSTS = [
    ("i7-1165G7", "16GB"), ("5600X", "16GB"), ("5600X", "32GB"), ("7950X", "64GB"),
    ("9950X", "96GB"), ("14900K", "128GB"), ("EPYC 7532", "256GB"),
]  # fmt: skip
UNIFIED = [("M1", 8), ("M4", 16), ("M4 Pro", 48), ("M4 Max", 128), ("Strix Halo", 128)]
MACHINES = 50
_SOME_MODELS = """
import sys, time, simulator as sim
from simulator.readers.model.catalogue import model_names
start, step = map(int, sys.argv[1:])
recommend, pc = sim.recommend, sim.machine(gpu="RTX 3090", cpu="7950X", ram="64GB DDR5-6000")
recommend(pc, models=["llama-3-8b"])
before = time.process_time()
recommend(pc, models=model_names()[start::step])
print(time.process_time() - before)
"""
Row = tuple[str, float, float]  # what was measured, its value, and the most that it may be


def cpu_seconds(command: list[str]) -> float:
    def spent() -> float:
        times = psutil.Process().cpu_times()
        return times.children_user + times.children_system

    before = spent()
    subprocess.run(command, check=True, capture_output=True)
    return spent() - before


def search_seconds(start: int, step: int) -> float:
    command = [sys.executable, "-c", _SOME_MODELS, str(start), str(step)]
    return float(subprocess.run(command, check=True, capture_output=True).stdout)


def speed() -> Iterator[Row]:
    for name, flags in TIMED.items():
        plan, recommend = [*MOESIM, "plan", "gpt-oss-120b", *flags], [*MOESIM, "recommend", *flags]
        ratios = [cpu_seconds(recommend) / cpu_seconds(plan) for _ in range(3)]
        yield f"{name}: cold recommend / cold plan", statistics.median(ratios), 5
        yield f"{name}: peak MB", peak_mb(recommend), 500
    tenth = statistics.mean(search_seconds(start, 10) for start in range(10))
    yield "the catalogue / a tenth of it", search_seconds(0, 1) / tenth, 10


def drawn(seed: int) -> tuple[sim.Machine, str, float]:
    draw = random.Random(seed)
    if draw.random() < 0.2:
        name, gib = draw.choice(UNIFIED)
        machine = sim.machine(unified=name, ram=gib)
    else:
        cpu, ram = draw.choice(HOSTS)
        system = draw.choice(["linux", "windows"])
        machine = sim.machine(gpu=draw.choice(CARDS), cpu=cpu, ram=ram, os=system)
    return machine, draw.choice(TASKS), draw.choice([5, 10, 10, 20, 40])


def exhaustive(finder: Finder, tok_s: float) -> tuple[float | None, int]:
    """Plan every way that is no larger than the memory, the best first.

    One that comes within half of the speed gets a whole search. Also count the ways that pass
    their ceiling.
    """
    machine, passed = finder.machine, 0
    memory = GIB * (machine.ram.size_gib + sum(gpu.vram_gib for gpu in machine.gpus))
    ways = [(model, way) for model in finder.shelf.rated for way in model.ways]
    for model, way in sorted(ways, key=lambda pair: -pair[1].points):
        table = way.job.model.table
        if table.n_bytes[table.role != Role.LOOKUP].sum() > memory or not finder.lean(way):
            continue
        top = max(plan.user_decode for plan in (finder.rough(way), finder.lean(way)) if plan)
        if top >= tok_s / 2:
            top = max((plan.user_decode for plan in finder.plans(way)), default=0)
        passed += top > min(finder.ceiling_of_model(model), finder.ceiling_of_way(way))
        if top >= tok_s:
            return way.points, passed
    return None, passed


def picks() -> Iterator[Row]:
    differing = passed = 0
    shelves = {task: Shelf(None, task, drawn(0)[0], "", {}) for task in TASKS}
    for seed in range(MACHINES):
        machine, task, tok_s = drawn(seed)
        shelf = shelves[task]
        way = Finder(shelf, machine, Goal()).best_way(tok_s)
        points, own = exhaustive(Finder(shelf, machine, Goal()), tok_s)
        differs = points != (way.points if way else None)
        differing, passed = differing + differs, passed + own
        pick = way.job.model.label if way else "none"
        print(f"  {machine.label}, {task}, {tok_s:g} tok/s: {pick}{' DIFFERS' * differs}")
    yield f"picks that differ, of {MACHINES}", differing, 0
    yield "plans above their ceiling", passed, 0


def main() -> int:
    compileall.compile_dir(Path(sim.__file__).parent, quiet=1)  # as an installation does
    missed = 0
    for part in sys.argv[1:] or ["speed", "picks"]:
        for name, value, most in {"speed": speed, "picks": picks}[part]():
            missed += value > most
            print(f"{name:56} {value:7.1f}   at most {most:<4g} {'MISSED' * (value > most)}")
    return int(missed > 0)


if __name__ == "__main__":
    sys.exit(main())
