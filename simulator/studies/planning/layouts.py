"""The placements worth timing, for one choice of micro-batch. Only memory is looked at here."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import TypeAlias

from simulator.inputs.engine.settings import ALL_LAYERS, AUTO, Override, Settings
from simulator.inputs.job import Job
from simulator.inputs.model.tensors import DENSE_FFN_PATTERN
from simulator.memory.capacity import Capacity
from simulator.placement.assign import device_name, gpus_in_use
from simulator.placement.layouts import largest, part_of_block, with_slots
from simulator.studies.pipeline import measure
from simulator.units import GIB, Floats

# Buffer sizes already worked out for one model and workload. Most machines can share them.
Sizes: TypeAlias = dict[object, Floats]
_TAKE_PATTERNS = ("llama.cpp", "ik_llama.cpp", "koboldcpp")
_EXPERT_PARTS = ("gate_up", "gate", "up", "down")  # in the order of their use


class Layouts:
    """N is the number of leading blocks whose experts (or dense FFN) stay on the host."""

    def __init__(
        self, job: Job, base: Settings, capacity: Capacity, margin_bytes: float, sizes: Sizes
    ):
        self.sizes = sizes
        self.job, self.model, self.base, self.capacity = job, job.model, base, capacity
        self.gpus = list(gpus_in_use(job, base))
        self.target = capacity.free - margin_bytes
        self.n_slots = job.model.n_blocks + 1
        stated, engine = job.settings, job.engine
        self.takes_patterns = engine.name in _TAKE_PATTERNS
        self.may_set_layers = (
            not stated.states("n_gpu_layers", "gpu_ratio") or stated.n_gpu_layers == AUTO
        )
        self.may_set_layers &= stated.gpu_ratio is None and engine.name != "ktransformers"
        self.may_split = (
            len(self.gpus) > 1 and not stated.states("tensor_split") and engine.name != "lmstudio"
        )
        self.may_set_n = (
            all(rule.flag == "-ot" for rule in base.overrides)
            and (self.takes_patterns or bool(self.model.n_experts))
            and (engine.name != "ollama" or engine.has("ollama_uses_fit"))
        )

    def room(self, settings: Settings) -> Floats:
        """Bytes to spare on each device, the host last."""
        machine = self.job.machine
        is_split_by_memory = len(self.gpus) > 1 and not (settings.tensor_split or settings.devices)
        split = tuple(self.capacity.free[:-1]) if is_split_by_memory else None
        key = (settings, machine.backend, tuple(gpu.integrated for gpu in machine.gpus), split)
        if key not in self.sizes:
            self.sizes[key] = measure(self.job, self.capacity, settings)
        return self.target - self.sizes[key]

    def fits(self, settings: Settings) -> bool:
        return bool((self.room(settings)[list(gpus_in_use(self.job, settings))] >= 0).all())

    def lean(self, n: int, base: Settings | None = None) -> Settings:
        base = base or self.base
        if not n:
            return base
        rule = (
            Override.cpu_moe(n)
            if self.model.n_experts
            else Override(DENSE_FFN_PATTERN, "CPU", "-ot", n)
        )
        return base.stating(overrides=(*base.overrides, rule))

    def fewest_lean(self, base: Settings) -> int:
        """N = 0 is tried apart, since it alone needs no room for uploads."""
        if not self.may_set_n or self.fits(base):
            return 0
        most = self.model.n_running_blocks
        return most - largest(0, most - 1, lambda whole: self.fits(self.lean(most - whole, base)))

    def whole_layers(self, base: Settings | None = None) -> Settings:
        base = base or self.base
        count = largest(0, self.n_slots, lambda n: self.fits(base.stating(n_gpu_layers=n)))
        return base.stating(n_gpu_layers=ALL_LAYERS if count == self.n_slots else count)

    def likely(self) -> Iterator[Settings]:
        """The few placements among which the best nearly always is."""
        if self.job.engine.placement == "vllm":
            yield from self._offload_budgets()
            return
        yield self.base
        if not self.gpus or (len(self.gpus) == 1 and self.fits(self.base)):
            return
        bases = [self.base]
        if (
            self.may_split
            and not self.job.settings.states("devices", "split_mode")
            and self.takes_patterns
        ):
            bases += [
                self.base.stating(devices=(device_name(self.job, self.base, gpu),))
                for gpu in self._distinct()
            ]
        for base in bases:
            n = self.fewest_lean(base)
            yield from self._topped_up(self.lean(n, base), n)
        if self.may_split and self.may_set_layers:
            yield from self._packed()

    def layer_splits(self) -> Iterator[Settings]:
        """For when even the lean blocks do not all fit, or the GPU is hardly faster."""
        if self.gpus and self.may_set_layers and self.job.engine.placement != "vllm":
            yield self.whole_layers()
            if self.may_set_n:
                yield self.whole_layers(self.lean(self.model.n_running_blocks))

    def all_plain(self) -> Iterator[Settings]:
        """Every N, and for every -ngl the least N that fits, and the most."""
        if not self.gpus or self.job.engine.placement == "vllm":
            return
        most = self.model.n_running_blocks if self.may_set_n else 0
        least = self.fewest_lean(self.base)
        yield from (self.lean(n) for n in range(least, most + 1))
        n = max(least, 1)
        for layers in reversed(range(self.n_slots)) if self.may_set_layers else ():
            base = self.base.stating(n_gpu_layers=layers)
            on_host = self.n_slots - layers - 1  # up to here, N changes nothing
            n = max(n, on_host)
            while n > on_host and most and self.fits(self.lean(n - 1, base)):
                n -= 1
            yield base if n <= on_host or not most else self.lean(min(n, most), base)
            if most and layers % 8 == 0:
                yield self.lean(most, base)

    def _distinct(self) -> list[int]:
        return list({self.job.machine.gpus[gpu].name: gpu for gpu in reversed(self.gpus)}.values())

    def _packed(self) -> Iterator[Settings]:
        """-ncmoe empties only the first card, so give that one more slots with -ts."""
        most = self.model.n_running_blocks if self.may_set_n else 0
        backwards = list(reversed(range(len(self.gpus))))

        def packed(n: int) -> Settings:
            return self._pack(self.lean(n), backwards)

        n = most - largest(0, most, lambda whole: self.fits(packed(most - whole)))
        yield from self._topped_up(packed(n), n)
        speeds = [self.job.machine.gpus[gpu].bandwidth_gbs for gpu in self.gpus]
        if n == 0 and len(set(speeds)) > 1:
            yield self._pack(self.base, sorted(backwards, key=lambda device: -speeds[device]))

    def _pack(self, base: Settings, order: Sequence[int]) -> Settings:
        """Fill the devices in that order. The last of them takes what is left."""
        *filled, sink = order
        slots = [self.n_slots * (device == sink) for device in range(len(self.gpus))]

        def moved(device: int, count: int) -> list[int]:
            return [n + count * ((i == device) - (i == sink)) for i, n in enumerate(slots)]

        def fits(device: int, count: int) -> bool:
            return bool(
                self.room(with_slots(base, moved(device, count), base.overrides))[self.gpus[device]]
                >= 0
            )

        for device in filled:
            slots = moved(device, largest(0, slots[sink], partial(fits, device)))
        return with_slots(base, slots, base.overrides)

    def _topped_up(self, settings: Settings, n: int) -> Iterator[Settings]:
        """Then use what is left on each card for single expert tensors of the last lean blocks."""
        yield settings
        if not n or not self.takes_patterns or not self.model.n_experts:
            return
        parts = [
            (block, part)
            for block in reversed(range(n))
            for part in _EXPERT_PARTS
            if f"ffn_{part}_exps.weight" in self.model.stems.get(block, ())
        ]
        for gpu in gpus_in_use(self.job, settings):
            before = settings
            while parts:
                block, part = parts[0]
                rule = part_of_block(
                    block, rf"\.ffn_{part}_exps", device_name(self.job, settings, gpu)
                )
                trial = settings.stating(
                    overrides=(*settings.overrides[:-1], rule, settings.overrides[-1])
                )
                if not self.fits(trial):
                    break
                settings = trial
                del parts[0]
            if settings is not before:
                yield settings

    def _offload_budgets(self) -> Iterator[Settings]:
        """The least offload that fits in vLLM's share, of experts alone if it may choose."""
        if self.job.settings.states("cpu_offload_gib", "offload_group_size"):
            yield self.base
            return
        only_experts = self.model.n_experts and not self.base.offload_params
        base = self.base.stating(offload_params=("experts",)) if only_experts else self.base
        most = int(self.model.file_bytes / GIB) + 1
        share = self.capacity.size * base.gpu_memory_utilization - self.capacity.overhead

        def fits(spared: int) -> bool:
            trial = base.stating(cpu_offload_gib=most - spared)
            room = share - measure(self.job, self.capacity, trial)
            return self.fits(trial) and bool((room[self.gpus] > GIB / 8).all())

        budget = most - largest(0, most, fits)
        yield base.stating(cpu_offload_gib=budget) if budget else self.base
