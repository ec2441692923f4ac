"""The files of a model that are worth trying."""

from collections.abc import Iterator

from simulator.domain.model import Model
from simulator.engines.base import Engine
from simulator.readers.model.catalogue import catalogue_model, release_of
from simulator.readers.model.labels import canonical
from simulator.readers.model.releases import hub_files_of
from simulator.studies.quality import quality_of

# From the smallest up. Each size is the last label, or a mix before it if only that is on the Hub.
# Below these, the evidence on quality is too weak to recommend a file.
_FEW_BITS = (
    ("UD-Q2_K_XL", "Q2_K_L", "Q2_K"),
    ("UD-IQ3_XXS", "IQ3_XXS"),
    ("UD-Q3_K_XL", "UD-Q3_K_M", "Q3_K_M"),
    ("UD-IQ4_XS", "IQ4_XS"),
)
_MANY_BITS = (
    ("UD-Q4_K_XL", "UD-Q4_K_M", "Q4_K_M"),
    ("UD-Q5_K_XL", "UD-Q5_K_M", "Q5_K_M"),
    ("UD-Q6_K", "UD-Q6_K_XL", "Q6_K"),
    ("UD-Q8_K_XL", "Q8_0"),
)
FEWEST_BITS = 2.5  # a weight, in any but the first of these
_UNNOTICED_POINTS = 0.1


def files_of(name: str, engine: Engine) -> Iterator[Model]:
    """Yield them from the smallest up, until one loses so little that a larger is only slower."""
    release = release_of(name)
    if not engine.takes.gguf or release.architecture == "gpt-oss":  # which has one useful size
        yield catalogue_model(name)
        return
    listed = hub_files_of(release.name)
    for labels in (*_FEW_BITS, *_MANY_BITS):
        standard = labels[-1]
        label = next((one for one in (standard, *labels) if canonical(one) in listed), standard)
        model = catalogue_model(name, label)
        yield model
        if labels in _MANY_BITS and quality_of(model).points_lost < _UNNOTICED_POINTS:
            return
