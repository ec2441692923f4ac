"""The placements worth timing, for one choice of micro-batch. Only memory is looked at here."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from simulator.domain.tensors import DENSE_FFN_PATTERN, Role
from simulator.engines.devices import buffer_name, group_of
from simulator.engines.job import Job
from simulator.engines.placements import experts_on_host, largest, part_of_block, with_layers
from simulator.engines.scheduling import schedule_of
from simulator.engines.settings import ALL_LAYERS, Override, Settings
from simulator.fitting.memory_errors import memory_errors
from simulator.physics.memory.buffers import buffers_of
from simulator.physics.memory.capacity import Capacity
from simulator.physics.memory.compute import scratch_bytes
from simulator.units import Floats

# What moves together, in the order of use, and the tensor that shows that a block has it.
_EXPERT_PARTS = {"gate_up": "gate_up", "gate": "gate", "up": "up", "down": "down"}
# One operation computes gate and up, and would copy the gate on every step if they were apart.
_FUSED_STEPS = {"gate_up": "gate_up", "(gate|up)": "up", "down": "down"}
_BLENDS = 5  # the shares tried for a tensor split, from those by bandwidth to those by memory
_PARTS = (8, 16, 32)  # which they are rounded to; the coarser tend to fall on whole heads


class Layouts:
    """N is the number of leading blocks whose experts (or dense FFN) stay on the host."""

    def __init__(self, job: Job, base: Settings, capacity: Capacity, margin_bytes: float):
        self.job, self.model, self.base, self.capacity = job, job.model, base, capacity
        self.group = list(group_of(job.machine, base))
        self.target = capacity.free - margin_bytes
        self.n_layers = job.model.n_blocks + 1
        self.takes = job.engine.takes
        self.may_set_layers = job.may_set_layers
        is_open = (
            len(self.group) > 1 and not job.settings.states("tensor_split") and self.takes.split
        )
        self.may_split = is_open and not base.splits_tensors
        self.uneven = self._uneven_cuts() if is_open and base.splits_tensors else []
        self.may_set_n = (
            all(rule.flag == "-ot" for rule in base.overrides)
            and (self.takes.patterns or bool(self.model.n_experts))
            and self.takes.overrides
        )

    def room(self, settings: Settings) -> Floats:
        """Return the bytes to spare on each device."""
        schedule, machine = schedule_of(self.job, settings), self.job.machine
        usable = self.capacity.size * (schedule.runtime.claimed_share or 1)
        buffers = buffers_of(schedule, machine)
        kept = self.capacity.overhead + memory_errors(self.job, buffers).reach
        sure_limit = usable - kept - scratch_bytes(schedule, machine.backend)
        return np.minimum(self.target, sure_limit) - buffers.total

    def fits(self, settings: Settings) -> bool:
        return bool((self.room(settings)[list(group_of(self.job.machine, settings))] >= 0).all())

    def lean(self, n: int, base: Settings | None = None) -> Settings:
        base = base or self.base
        if not n:
            return base
        if not self.model.n_experts:
            rule = Override(DENSE_FFN_PATTERN, "CPU", "-ot", n)
        elif self.takes.counts_from_first_block:
            rule = Override.cpu_moe(n)
        else:  # its -ncmoe has meant two things, and a pattern only one
            [rule] = experts_on_host(0, n)
        return base.stating(overrides=(*base.overrides, rule))

    def fewest_lean(self, base: Settings) -> int:
        """N = 0 is tried apart, since it alone needs no room for uploads."""
        if not self.may_set_n or self.fits(base):
            return 0
        most = self.model.n_running_blocks

        def fits_with_whole(blocks: int) -> bool:
            return self.fits(self.lean(most - blocks, base))

        guess = most - self._fewest_lean_by_weight(base)
        whole = _largest_near(min(guess, most - 1), most - 1, fits_with_whole)
        if len(self.group) > 1 and not self.may_split and not fits_with_whole(whole):
            # A larger N relieves the later cards and can burden the first, so a few between fit.
            whole = next(filter(fits_with_whole, reversed(range(most))), whole)
        return most - whole

    def whole_layers(self, base: Settings | None = None) -> Settings:
        base = base or self.base
        count = largest(0, self.n_layers, lambda n: self.fits(base.stating(n_gpu_layers=n)))
        return base.stating(n_gpu_layers=ALL_LAYERS if count == self.n_layers else count)

    def likely(self) -> Iterator[Settings]:
        """Yield the few placements among which the best nearly always is."""
        own = self.job.engine.placements(replace(self.job, settings=self.base), self.fits)
        if own:
            yield from own
            return
        yield self.base
        if not self.group or (len(self.group) == 1 and self.fits(self.base)):
            return
        if self.may_split and self.may_set_layers:
            yield from self._packed()
            return
        for base in (self.base, *self.uneven):
            yield self.lean(self.fewest_lean(base), base)

    def layer_splits(self) -> Iterator[Settings]:
        """Yield whole layers, for when the lean blocks do not fit or the GPU is hardly faster."""
        if self.group and self.may_set_layers:
            for base in (self.base, *self.uneven):
                yield self.whole_layers(base)
                if self.may_set_n:
                    yield self.whole_layers(self.lean(self.model.n_running_blocks, base))

    def corners(self) -> Iterator[Settings]:
        """Yield the extremes of what -ngl and N can do. Time changes evenly between them."""
        if not self.group:
            return
        yield from self.layer_splits()
        if self.may_set_n:
            yield self.lean(self.fewest_lean(self.base))
            yield self.lean(self.model.n_running_blocks)
        if self.may_set_layers:
            yield self.base.stating(n_gpu_layers=0)
            yield self.base.stating(n_gpu_layers=1)  # the output layer alone

    def layers_traded_for_experts(self) -> Iterator[Settings]:
        """On one card, yield each smaller N that fits once the first blocks have left it."""
        if len(self.group) != 1 or not (self.may_set_n and self.may_set_layers):
            return
        n, layers, step = self.fewest_lean(self.base), self.n_layers - 1, 0

        def fits_with(layers: int) -> bool:
            return self.fits(self.lean(n, self.base.stating(n_gpu_layers=layers)))

        while n > 1:
            n -= 1
            most = _largest_near(max(layers - step, 0), layers, fits_with)
            if most < self.n_layers - n:  # N would then change nothing
                return
            layers, step = most, layers - most
            yield self.lean(n, self.base.stating(n_gpu_layers=layers))

    def _bandwidths(self) -> list[float]:
        return [float(self.job.machine.devices[device].bandwidth_gbs) for device in self.group]

    def _uneven_cuts(self) -> list[Settings]:
        """Blend shares by bandwidth, which finish together, and by memory, which hold most."""
        speeds, room = np.array(self._bandwidths()), np.maximum(self.target[self.group], 1)
        if np.isinf(room).any():
            room = speeds
        blends = np.linspace(speeds / speeds.sum(), room / room.sum(), _BLENDS)
        shares = []
        for parts in _PARTS:
            for row in np.round(blends * parts).clip(1).astype(int):
                in_lowest_terms = row // np.gcd.reduce(row)
                shares.append(tuple(map(float, in_lowest_terms)))
        uneven = [one for one in dict.fromkeys(shares) if len(set(one)) > 1]
        return [self.base.stating(tensor_split=one) for one in uneven]

    def _packed(self) -> Iterator[Settings]:
        """-ncmoe empties only the first card, so give that one more layers with -ts."""
        most = self.model.n_running_blocks if self.may_set_n else 0
        backwards = list(reversed(range(len(self.group))))

        def packed(n: int) -> Settings:
            return self._pack(self.lean(n), backwards)

        # The cards cannot hold more than one card of their total size, so start from that N.
        least = n = min(self._fewest_lean_by_weight(self.base), most)
        while n < most and not self.fits(packed(n)):
            n = min(n + max(n - least, 1), most)
        while n > least + 2 and self.fits(packed(n - 1)):
            n -= 1
        yield packed(n)
        speeds = self._bandwidths()
        if n == 0 and len(set(speeds)) > 1:
            yield self._pack(self.base, sorted(backwards, key=lambda device: -speeds[device]))

    def _fewest_lean_by_weight(self, base: Settings) -> int:
        short = -self.room(base)[self.group].sum()
        table, most = self.model.table, self.model.n_running_blocks
        moved = table.is_expert if self.model.n_experts else table.role == Role.DENSE_FFN
        by_block = np.bincount(table.layer[moved], table.n_bytes[moved])
        return min(int(np.searchsorted(by_block.cumsum(), short)) + 1, most) if short > 0 else 0

    def _pack(self, base: Settings, order: Sequence[int]) -> Settings:
        """Fill the devices in that order. The last of them takes what is left."""
        *filled, sink = order
        layers = [0] * len(self.group)
        layers[sink] = self.n_layers

        def moved(device: int, count: int) -> list[int]:
            trial = list(layers)
            trial[device] += count
            trial[sink] -= count
            return trial

        def fits(device: int, count: int) -> bool:
            room = self.room(with_layers(base, moved(device, count), base.overrides))
            return bool(room[self.group[device]] >= 0)

        for device in filled:
            layers = moved(device, largest(0, layers[sink], partial(fits, device)))
        return with_layers(base, layers, base.overrides)

    def topped_up(self, settings: Settings) -> Iterator[Settings]:
        """Use what is left on each card for single expert tensors of the last lean blocks."""
        is_lean = len(settings.overrides) > len(self.base.overrides)
        n = settings.overrides[-1].end_block if is_lean else None
        if not n or not self.takes.patterns or not self.model.n_experts or settings.splits_tensors:
            return
        steps = _FUSED_STEPS if settings.fused_moe else _EXPERT_PARTS
        parts = [
            (block, part)
            for block in reversed(range(n))
            for part, present in steps.items()
            if f"ffn_{present}_exps.weight" in self.model.stems.get(block, ())
        ]
        for gpu in group_of(self.job.machine, settings):
            before = settings
            while parts:
                block, part = parts[0]
                rule = part_of_block(
                    block, rf"\.ffn_{part}_exps", buffer_name(self.job.machine, settings, gpu)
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


def _largest_near(guess: int, most: int, holds: Callable[[int], bool]) -> int:
    """Look beside the guess first. Counts far from it can fit or fail again, and mislead."""
    if guess and not holds(guess):
        return guess - 1 if holds(guess - 1) else largest(0, guess - 2, holds)
    if guess == most or not holds(guess + 1):
        return guess
    return largest(guess + 1, most, holds)
