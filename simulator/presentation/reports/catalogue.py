"""Report a model's content, or a catalogue's."""

from collections.abc import Iterator
from typing import Any

from simulator.presentation.blocks import Block, Line, Notes, Table, figure, whole
from simulator.studies.inspect import Inspection, Listing

_ONLY_IN_JSON = ("repository", "shapes", "aliases", "published")


def inspection_report(model: Inspection) -> Iterator[Block]:
    experts = (
        f"{model.experts_used} of {model.experts} experts a token" if model.experts else "dense"
    )
    yield Line(f"{model.name}:{model.quant}", strong=True)
    yield Line(
        f"{model.architecture}, {model.blocks} blocks, {experts}, "
        f"trained for {model.training_context:,} tokens"
    )
    yield Line(
        f"{model.params / 1e9:.1f}B parameters, {model.active_params / 1e9:.1f}B active, "
        f"{model.file_gib:.2f} GiB, {model.bits_per_weight:.2f} bits a weight"
    )
    weights = [
        [g.role, str(g.tensors), whole(g.mib), figure(g.read_mib_per_token), " ".join(g.types)]
        for g in model.tensors
    ]
    yield Table("Weights", ["Role", "Tensors", "MiB", "MiB read a token", "Types"], weights)
    caches = []
    for c in model.caches:
        window, state = whole(c.window or None), figure(c.state_mib or None)
        caches.append([c.kind, whole(c.f16_bytes_per_token), window, state, c.blocks])
    yield Table("Caches", ["Kind", "F16 bytes a token", "Window", "State MiB", "Blocks"], caches)
    yield Notes("Assumed", model.assumptions)


def listing_report(listing: Listing) -> Iterator[Block]:
    def text(value: Any) -> str:
        if isinstance(value, list):
            return ", ".join(value)
        return f"{value:g}" if isinstance(value, float) else str(value or "")

    if not listing.entries:
        yield Line(f"Nothing among the {listing.catalogue} matches.")
        return
    columns = [name for name in listing.entries[0] if name not in _ONLY_IN_JSON]
    rows = [[text(entry[name]) for name in columns] for entry in listing.entries]
    yield Table("", columns, rows, is_listing=True)
