"""Build one release of a catalogue model, as the file that its command names would be."""

from dataclasses import replace

from simulator.domain.derived import without_mtp_head
from simulator.domain.metadata import Metadata
from simulator.domain.model import Model
from simulator.readers.model.from_spec import build_model, default_quant_note
from simulator.readers.model.mixes import SIZE_TOLERANCE
from simulator.readers.model.releases import HubFile, Release, hub_file_of
from simulator.readers.model.spec import ModelSpec
from simulator.units import GIB

MTP_VARIANT = "mtp"  # a spec has it where only some publishers keep the head
_ROUNDING_GIB = 0.06  # most of the Hub's sizes are listed to a tenth


def build_release(
    spec: ModelSpec, release: Release, quant: str | None, file_gib: float | None
) -> Model:
    hub_file = hub_file_of(release.name, quant or spec.default_quant)
    if hub_file and file_gib and _has_size(hub_file, file_gib):
        quant = hub_file.label
    elif file_gib:
        hub_file = None
    context = release.context_length or spec.metadata["context_length"]
    is_head_optional = MTP_VARIANT in spec.variants
    variant = None
    if is_head_optional and release.keeps_mtp_head:
        variant = MTP_VARIANT
    elif is_head_optional and hub_file:
        variant = ""

    model = build_model(spec, quant, file_gib, variant)
    if hub_file and not file_gib and not _has_size(hub_file, model.file_bytes / GIB):
        model = _in_size_of(hub_file, spec, quant, variant)
    is_head_unproven = is_head_optional and not release.keeps_mtp_head and not file_gib
    if is_head_unproven or release.keeps_mtp_head is False:
        model = without_mtp_head(model)
    if context != model.training_context:
        model = replace(model, metadata=Metadata(model.metadata, context_length=context))
    return replace(
        model,
        published=hub_file.reference if hub_file else "",
        has_projector=release.has_projector,
        checkpoint_format=release.checkpoint_format,
        checkpoint_repository=release.checkpoint_repository,
        is_context_known=bool(release.context_length) or release.name == spec.name,
    )


def _in_size_of(file: HubFile, spec: ModelSpec, quant: str | None, variant: str | None) -> Model:
    model = build_model(spec, file.label, file.size_gib, variant)
    notes = [] if quant else [default_quant_note(spec)]
    return replace(
        model,
        assumptions=(*notes, *model.assumptions),
        has_default_quant=not quant,
        stated_gib=None,
    )


def _has_size(file: HubFile, size_gib: float) -> bool:
    return abs(size_gib - file.size_gib) <= max(SIZE_TOLERANCE * file.size_gib, _ROUNDING_GIB)
