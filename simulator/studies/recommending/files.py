"""The files of a model that are worth trying."""

from collections.abc import Iterator
from contextlib import suppress

from simulator.domain.model import Model
from simulator.engines.base import Engine
from simulator.errors import InputError
from simulator.readers.model.catalogue import catalogue_model
from simulator.readers.model.labels import parse_label
from simulator.readers.model.releases import Release, hub_files_of
from simulator.studies.quality import quality_of

# Each size is a usual quantisation, and those that may stand in for it. Below the first, the
# evidence on quality is too weak to recommend a file.
_FEW_BITS = (
    ("Q2_K", "Q2_K_S"),
    ("IQ3_XXS", "IQ3_XS", "IQ3_S"),
    ("Q3_K_M", "Q3_K_S"),
    ("IQ4_XS", "IQ4_NL"),
)
_MANY_BITS = (("Q4_K_M", "Q4_K_S"), ("Q5_K_M", "Q5_K_S"), ("Q6_K",), ("Q8_0",))
FEWEST_BITS = 2.5  # for a weight, in any size but the first
_UNNOTICED_POINTS = 0.3  # a tenth of what ratings can tell apart


def files_of(release: Release, engine: Engine) -> Iterator[Model]:
    """Yield them from the smallest up, until one loses so little that a larger is only slower."""
    takes = engine.takes
    if takes.architectures and release.architecture not in takes.architectures:
        return
    if not (takes.gguf or takes.quants) or release.architecture == "gpt-oss":  # one useful size
        yield catalogue_model(release.name)
        return
    for size in [(quant,) for quant in reversed(takes.quants)] or (*_FEW_BITS, *_MANY_BITS):
        model = catalogue_model(release.name, _label_of(release, size))
        yield model
        if size not in _FEW_BITS and quality_of(model).points_lost < _UNNOTICED_POINTS:
            return


def _label_of(release: Release, size: tuple[str, ...]) -> str:
    """A file that is known to be on the Hub comes first, since its command can be pasted."""
    usual, listed = size[0], []
    for label in hub_files_of(release.name):
        with suppress(InputError):  # A publisher's label need not tell its size.
            if parse_label(label).recipe in size:
                listed.append(label)
    return min(listed, key=lambda one: (one != usual, not one.startswith("UD-")), default=usual)
