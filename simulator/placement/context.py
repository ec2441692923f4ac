"""The shape of the cache and of a micro-batch, as llama.cpp derives it from the flags."""

from typing import NamedTuple

from simulator.errors import InputError
from simulator.inputs.engine.settings import CACHE_BITS, Settings
from simulator.inputs.job import Job
from simulator.units import pad


class Context(NamedTuple):
    cells: int  # in each stream
    streams: int
    slots: int  # sequences that it is sized for
    ubatch: int
    key_bits: float
    value_bits: float
    flash_attn: bool
    swa_full: bool

    @property
    def n_ctx(self) -> int:
        return self.cells * self.streams


def context_of(job: Job, settings: Settings, flash_attn: bool) -> Context:
    asked = settings.ctx or job.model.training_context
    streams = settings.streams
    bits = job.workload.cache_bits
    if settings.flash_attn == "off" and CACHE_BITS[settings.cache_type_v] < 16:
        raise InputError(f"-ctv {settings.cache_type_v} needs flash attention; remove -fa off")
    return Context(
        cells=pad(max(pad(asked) // streams, 1)),
        streams=streams,
        slots=settings.parallel,
        ubatch=min(settings.ubatch, settings.batch, asked),
        key_bits=bits or CACHE_BITS[settings.cache_type_k],
        value_bits=bits or CACHE_BITS[settings.cache_type_v],
        flash_attn=flash_attn,
        swa_full=settings.swa_full,
    )
