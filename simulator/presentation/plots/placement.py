"""Draw a map of where each tensor and cache lives."""

from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np
import plotly.graph_objects as go

from simulator.domain.devices import GROUP, DeviceKind
from simulator.domain.tensors import Role
from simulator.engines.loaded import Loaded
from simulator.presentation.plots import style
from simulator.presentation.plots.style import BLUE, GREEN, GREY, SKY, styled, text

_CARD_COLOURS = (BLUE, GREEN, SKY, GREY, "#003F5C", style.MINT, style.VIOLET, "#4D4D4D")
_STREAM_COLOUR = "#F0E442"
_ROW_NAMES = {Role.MIXER: "attention or recurrent", Role.LOOKUP: "look-up table"}


class _Look(NamedTuple):
    order: float
    label: str
    colour: str


def placement_map(loaded: Loaded) -> go.Figure:
    """A cell whose tensors are in several places shows where most of its bytes are."""
    model, layout, table = loaded.job.model, loaded.schedule.layout, loaded.job.model.table
    held: dict[tuple[str, int], Counter[_Look]] = defaultdict(Counter)
    for block in sorted({block for blocks in model.caches.values() for block in blocks}):
        where = (layout.stored.caches[block], layout.computed.caches[block])
        held["cache", block][_look(loaded, *where, layout.caches_in_place[block])] = 1
    for row in np.flatnonzero(table.is_matrix | (table.layer < 0)):
        role, stem = Role(table.role[row]), table.stems[table.stem[row]]
        name = _ROW_NAMES.get(role, role.name.lower().replace("_", " "))
        name = stem.removesuffix(".weight") if role == Role.EXPERT else name
        where = (layout.stored.tensors[row], layout.computed.tensors[row])
        is_copied = bool(layout.cut and layout.cut.tensors[:, row].sum() > 1.5)
        look = _look(loaded, *where, layout.tensors_in_place[row], is_copied)
        held[name, int(table.layer[row])][look] += int(table.n_bytes[row])
    cells = {cell: looks.most_common(1)[0][0] for cell, looks in held.items()}

    names, layers = list(dict.fromkeys(name for name, _ in cells)), range(-1, model.n_blocks + 1)
    figure = go.Figure()
    for look in sorted(set(cells.values())):
        marks = [[1 if cells.get((name, n)) == look else None for n in layers] for name in names]
        figure.add_heatmap(
            x=list(layers),
            y=[text(name) for name in names],
            z=marks,
            name=text(look.label),
            colorscale=[look.colour, look.colour],
            showscale=False,
            showlegend=True,
            xgap=1,
            ygap=2,
            hoverongaps=False,
            hoverinfo="x+y+name",
        )
    figure.update_xaxes(title="block (inputs first, output last)", showgrid=False, zeroline=False)
    figure.update_yaxes(autorange="reversed", showgrid=False)
    return styled(figure, "Where each tensor lives", 150 + 26 * max(len(names), len(figure.data)))


def _look(
    loaded: Loaded, stored: int, computed: int, in_place: bool, is_copied: bool = False
) -> _Look:
    if stored == GROUP and is_copied:
        return _Look(-1, "copied to each card", SKY)
    if stored == GROUP:
        return _Look(-2, "cut over the cards", BLUE)
    device = loaded.job.machine.devices[stored]
    remote = f", remote {device.computer}" if device.computer else ""
    if device.kind is DeviceKind.GPU:
        colours = _CARD_COLOURS[3:] if loaded.schedule.layout.cut else _CARD_COLOURS
        label = f"GPU {stored}: {device.name}{remote}"
        return _Look(stored, label, colours[stored % len(colours)])
    if device.kind is DeviceKind.TIER:
        return _Look(stored, device.name, style.CRIMSON)
    if device.kind is DeviceKind.DRIVE:
        return _Look(stored, "nvme: on the drive", style.PURPLE)
    if remote:
        return _Look(stored, f"RAM{remote}", style.BROWN)
    if computed == stored:
        return _Look(stored, "ram: computed by the CPU", style.ORANGE)
    if in_place:
        return _Look(stored + 0.2, "shared: the GPU reads RAM", style.RED)
    return _Look(stored + 0.1, "stream: uploaded from RAM", _STREAM_COLOUR)
