"""The calibration file: for each rig, how much slower than predicted each component is."""

import json
from typing import Annotated, Protocol, TypeAlias, runtime_checkable

from pydantic import Field

from simulator.errors import InputError
from simulator.inputs.files import PathLike, read_text, write_atomically
from simulator.inputs.machine.parts import Machine
from simulator.inputs.names import words
from simulator.inputs.validation import Count, Positive, Validated, check_version

Factor = Annotated[Positive, Field(ge=0.01, le=100)]


class GpuCorrection(Validated):
    decode: Factor | None = None
    attention: Factor | None = None
    prefill: Factor | None = None
    prefill_attention: Factor | None = None


class Corrections(Validated):
    """Factors on time: 2 is half the speed. One that is absent was not learnt, and counts as 1."""

    runs: Count = 0
    gpus: dict[str, GpuCorrection] = Field(default_factory=dict)  # by card
    cpu: str = ""  # the host that the other factors belong to; empty if it was not named
    host_memory: Factor | None = None
    host_prefill: Factor | None = None
    link: Factor | None = None
    overhead: Factor | None = None
    overflow: Factor | None = None

    def on(self, machine: Machine) -> "Corrections":
        """What carries over: a card's factors follow the card, the others stay with the CPU."""
        if not self.cpu or "cpu" in machine.assumed or words(self.cpu) == words(machine.cpu.name):
            return self
        return Corrections(runs=self.runs, gpus=self.gpus)


class Calibration(Validated):
    """Corrections by rig."""

    version: int = 1
    rigs: dict[str, Corrections]

    def save(self, path: PathLike) -> None:
        write_atomically(path, self.model_dump_json(indent=2, exclude_none=True) + "\n")


@runtime_checkable
class HasCalibration(Protocol):
    @property
    def calibration(self) -> Calibration: ...


CalibrationLike: TypeAlias = Calibration | HasCalibration | PathLike


def load_calibration(source: CalibrationLike) -> Calibration:
    if isinstance(source, HasCalibration):
        return source.calibration
    if isinstance(source, Calibration):
        return source
    try:
        data = json.loads(read_text(source))
    except (json.JSONDecodeError, RecursionError) as error:
        raise InputError(f"{source} is not a calibration file: {error}") from None
    if not isinstance(data, dict):
        raise InputError(f"{source} is not a calibration file: it must hold a JSON object")
    check_version(data, source)
    return Calibration.parse(data, str(source))


def load_corrections(
    source: CalibrationLike | None, rig: str | None, machine: Machine
) -> Corrections | None:
    """The entry that is named, or named like the machine, or the only one that suits it."""
    if source is None:
        if rig:
            raise InputError("a rig picks an entry of a calibration file; give that file too")
        return None
    rigs = load_calibration(source).rigs
    if (rig or machine.name) in rigs:
        return rigs[rig or machine.name]
    suiting = list(rigs.values())
    if len(suiting) > 1:
        suiting = [entry for entry in suiting if words(entry.cpu) == words(machine.cpu.name)]
    if rig or len(suiting) != 1:
        raise InputError(
            f"choose an entry of the calibration with --rig: {', '.join(rigs) or 'it has none'}"
        )
    return suiting[0]
