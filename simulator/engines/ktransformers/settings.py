"""KTransformers' own settings."""

from typing import Annotated, Literal, Self

from pydantic import Field

from simulator.domain.model import Model
from simulator.domain.validation import Count, Positive, PositiveCount, Share
from simulator.engines.servers.server import ServerSettings


class KTransformersSettings(ServerSettings):
    checkpoint_path: str = ""  # of the GPU's weights
    expert_path: str = ""  # of the CPU's
    expert_method: str = ""
    thread_pools: PositiveCount | None = None  # one for each NUMA node in use

    gpu_experts: Count = 0  # of each block
    gpu_expert_ratio: Share | None = None
    expert_strategy: Literal["uniform", "random", "front-loading", "frequency"] = "uniform"
    expert_profile: str = ""  # the counts that "frequency" goes by
    deferred_experts: Count = 0
    gpu_prefill_tokens: Count = 0  # from which the GPU computes all of a chunk; 0 is never

    static_share: Annotated[Positive, Field(le=1)] | None = None  # for weights and cache
    cache_tokens: PositiveCount | None = None

    is_older: bool = False  # the program from before it moved to SGLang

    @property
    def picks_by_use(self) -> bool:
        return self.expert_strategy == "frequency" and self.expert_profile.endswith(".pt")

    def gpu_share(self, model: Model) -> float:
        """Give the share of the experts that the GPU holds. The ratio wins over the count."""
        if self.gpu_expert_ratio is not None:
            return self.gpu_expert_ratio
        return min(self.gpu_experts / max(model.n_experts, 1), 1)

    def all_on_gpus(self) -> Self:
        return super().all_on_gpus().stating(gpu_expert_ratio=1.0)


def own_settings(settings: object) -> KTransformersSettings:
    assert isinstance(settings, KTransformersSettings)
    return settings
