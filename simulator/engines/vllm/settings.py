"""vLLM's own settings."""

from typing import Annotated, Literal, Self

from pydantic import Field

from simulator.domain.machine import Machine
from simulator.domain.validation import LOWER_CASE, Count, Mebibytes, Positive, PositiveCount
from simulator.engines.servers.server import ServerSettings


class VllmSettings(ServerSettings):
    cpu_offload_gib: Mebibytes = 0
    offload_params: tuple[str, ...] = ()
    prefetch_params: tuple[str, ...] = ()
    offload_backend: Annotated[Literal["auto", "uva", "prefetch"], LOWER_CASE] = "auto"
    offload_group_size: Count = 0
    offload_num_in_group: PositiveCount = 1
    offload_prefetch_step: PositiveCount = 1
    pins_in_wsl: bool = False
    disables_pinning: bool = False
    disables_uva: bool = False

    gpu_memory_utilization: Annotated[Positive, Field(le=1)] = 0.92
    has_extensible_cache: bool = True
    cache_bytes: Annotated[int, Field(ge=0, le=2**50)] = 0  # on each card; 0 fills its share
    fits_context: bool = False  # --max-model-len auto

    dtype: str = "auto"
    quantization: str = ""
    expert_parallel: bool = False

    @property
    def prefetches(self) -> bool:
        return bool(self.offload_group_size) and self.offload_backend != "uva"

    def may_pin(self, machine: Machine) -> bool:
        return self.pins_in_wsl or machine.os != "wsl" or machine.backend != "cuda"

    def all_on_gpus(self) -> Self:
        return super().all_on_gpus().stating(cpu_offload_gib=0)
