"""What an engine cannot be asked for, by its own account of what it takes."""

from simulator.domain.model import Model
from simulator.engines.base import Engine
from simulator.engines.settings import HOT_SETTINGS, Settings
from simulator.errors import RefusedError


def check_supported(engine: Engine, model: Model, settings: Settings) -> None:
    """Refuse what the engine has no way to run, even if a record says that it did."""
    title, takes = engine.about.title, engine.takes
    if settings.rpc and not takes.rpc:
        raise RefusedError(f"--rpc is modelled for llama.cpp's programs, not for {title}")
    if not settings.splits_tensors:
        return
    if not takes.tensor_split_mode:
        raise RefusedError(f"tensor parallelism is not modelled for {title}; use -sm layer")
    if model.architecture in takes.uncut_architectures:
        raise RefusedError(
            f"{title} refuses -sm tensor for {model.name}, whose architecture is "
            f"{model.architecture}; use -sm layer"
        )
    if settings.moe_cache_mib and takes.expert_cache:
        raise RefusedError(f"{title}'s expert cache refuses -sm tensor; leave one of them out")


def runs_own_head(engine: Engine, model: Model, settings: Settings) -> bool:
    """Tell whether its command can draft with an MTP head of this model's architecture."""
    if model.has_mtp_head and model.architecture not in engine.takes.mtp_architectures:
        return False
    return engine.has_option_for("spec_type", settings.stating(spec_type=("draft-mtp",)))


def inexpressible(engine: Engine, settings: Settings) -> set[str]:
    """Return the stated settings that change something, and that it has no option for."""
    stated = settings.model_fields_set - HOT_SETTINGS
    lacking = {name for name in stated if not engine.has_option_for(name, settings)}
    if not lacking:
        return lacking
    plain = engine.apply_defaults(settings.only_stating(()))
    return {name for name in lacking if getattr(settings, name) != getattr(plain, name)}
