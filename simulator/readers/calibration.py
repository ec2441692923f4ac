"""The calibration file: for each rig, how much slower than predicted each component is."""

import json
from typing import Protocol, TypeAlias, runtime_checkable

from simulator.domain.corrections import Corrections
from simulator.domain.machine import Machine
from simulator.domain.names import words
from simulator.domain.validation import Validated, check_version, plain_key
from simulator.errors import InputError
from simulator.readers.files import PathLike, has_content, read_text, write_atomically

VERSION = 2
_FIRST_CONSTANTS = "version 1"


class Calibration(Validated):
    """Corrections by rig."""

    version: int = VERSION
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
    version = check_version(data, source, VERSION)
    rigs = Calibration.parse(
        {k: v for k, v in data.items() if plain_key(k) != "version"}, str(source)
    ).rigs
    if version == 1:  # it has only factors, on the first release's constants
        rigs = {
            n: one.model_copy(update={"constants": _FIRST_CONSTANTS}) for n, one in rigs.items()
        }
    return Calibration(rigs=rigs)


def rigs_to_keep(output: PathLike | None) -> dict[str, Corrections]:
    """Those of a file that is about to be written again. Any other kind of file is refused."""
    if output is None or not has_content(output):
        return {}
    try:
        return load_calibration(output).rigs
    except InputError as error:
        raise InputError(
            f"{output} exists and would be lost, since it cannot be added to: {error}"
        ) from None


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
