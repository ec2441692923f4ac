"""The calibration file: for each rig, how much slower than predicted each component is."""

import json
import re
from typing import Protocol, TypeAlias, runtime_checkable

from simulator.domain.corrections import Corrections
from simulator.domain.machine import Machine
from simulator.domain.names import words
from simulator.domain.validation import Validated, check_version, plain_key
from simulator.errors import InputError
from simulator.readers.files import PathLike, has_content, read_text
from simulator.readers.outputs import CALIBRATION, check_output

VERSION = 3
DEFAULT_RIG = "my-machine"
_FIRST_CONSTANTS = "version 1"


class Calibration(Validated):
    """A calibration holds the corrections of each rig."""

    version: int = VERSION
    rigs: dict[str, Corrections]

    def named(self, rig: str) -> list[str]:
        """Where several machines came under one name, their entries are NAME, NAME~2 and so on."""
        return [name for name in self.rigs if re.fullmatch(rf"{re.escape(rig)}(~\d+)?", name)]

    def entry_for(self, rig: str, machine: Machine) -> Corrections | None:
        """Of the entries under this name, pick the one that suits the machine best."""
        entries = [self.rigs[name] for name in self.named(rig)]
        return max(entries, key=lambda entry: _likeness(entry, machine), default=None)


def _likeness(entry: Corrections, machine: Machine) -> tuple[bool, ...]:
    return (
        machine.label in entry.machines,
        words(entry.cpu) == words(machine.cpu.name),
        any(gpu.name in entry.gpus for gpu in machine.gpus),
        bool(entry.measured),
    )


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
    version = check_version(data, source, VERSION)
    rigs = Calibration.parse(
        {k: v for k, v in data.items() if plain_key(k) != "version"}, str(source)
    ).rigs
    # Version 2 lacks only `effects` and `covariance`. Its runs give them when it is used, since no
    # fingerprint of that time is today's.
    if version == 1:  # it has only factors, on the first release's constants
        rigs = {
            n: one.model_copy(update={"constants": _FIRST_CONSTANTS}) for n, one in rigs.items()
        }
    return Calibration(rigs=rigs)


def calibration_to_add_to(output: PathLike | None) -> Calibration:
    """Read a file that is about to be written again. Any other kind of file is refused."""
    if output:
        check_output(output, CALIBRATION)
    return load_calibration(output) if output and has_content(output) else Calibration(rigs={})


def load_corrections(
    source: CalibrationLike | None, rig: str | None, machine: Machine
) -> Corrections | None:
    """Pick the entry that is named, or named like the machine, or the one that suits it best."""
    if source is None:
        if rig:
            raise InputError("a rig picks an entry of a calibration file; give that file too")
        return None
    calibration = load_calibration(source)
    rigs = calibration.rigs
    if rig in rigs:
        return rigs[rig]
    if not rig and (entry := _suiting(calibration, machine)):
        return entry
    raise InputError(
        f"choose an entry of the calibration with --rig: {', '.join(rigs) or 'it has none'}"
    )


def _suiting(calibration: Calibration, machine: Machine) -> Corrections | None:
    own = calibration.entry_for(machine.name or DEFAULT_RIG, machine)
    if own and (machine.name or machine.label in own.machines):
        return own
    entries = list(calibration.rigs.values())
    if len(entries) > 1:
        alike = [entry for entry in entries if words(entry.cpu) == words(machine.cpu.name)]
        best = max((_likeness(entry, machine) for entry in alike), default=None)
        entries = [entry for entry in alike if _likeness(entry, machine) == best]
    return entries[0] if len(entries) == 1 else None
