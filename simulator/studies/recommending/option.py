"""A model to download, with the way to run it."""

from dataclasses import dataclass, replace

from simulator.domain.quality import Quality
from simulator.readers.model.catalogue import release_of
from simulator.studies.commands import command_of
from simulator.studies.planning.plan import prediction_of
from simulator.studies.prediction.record import Prediction
from simulator.studies.recommending.search import Found
from simulator.studies.waiting import SharedWaiting
from simulator.units import GIB


@dataclass(frozen=True)
class ModelOption:
    model: str
    cache: str
    quality: float
    kld: float
    quality_parts: Quality
    download_gib: float
    repository: str  # its maker's
    user_tok_s: float
    command: str | None
    settings: dict[str, str]  # by their names in the engine's window, if it has one
    backend: str
    prediction: Prediction

    @property
    def user_speeds(self) -> tuple[float, float, float]:
        """Give each user's decode speed, and the two ends of its range."""
        decode, wait = self.prediction.decode, self.prediction.workload
        if isinstance(wait, SharedWaiting):
            return wait.user_tok_s, wait.user_low, wait.user_high
        share = self.user_tok_s / decode.tok_s
        return self.user_tok_s, decode.low * share, decode.high * share


def model_option(found: Found, shell: str) -> ModelOption:
    way, loaded = found.way, found.plan.loaded
    job = loaded.job
    return ModelOption(
        model=job.model.label,
        cache=loaded.settings.cache_type,
        quality=way.points,
        kld=way.quality.kld,
        quality_parts=way.quality,
        download_gib=job.model.file_bytes / GIB,
        repository=release_of(job.model.name).repository,
        user_tok_s=found.tok_s,
        command=command_of(loaded, shell),
        settings=job.engine.dialog(replace(job, settings=loaded.settings)),
        backend=job.machine.backend,
        prediction=prediction_of(found.plan),
    )
