"""Answer many run records, one result each."""

from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, Unpack

from simulator.errors import InputError
from simulator.readers.calibration import Calibration
from simulator.readers.jobs import ExpertOptions
from simulator.readers.runs.json_records import json_records
from simulator.readers.runs.record import Setup, job_of
from simulator.studies.predict import predict_job

MAX_RECORDS = 25_000


def batch(
    text: str,
    calibration: Calibration | None = None,
    place: Sequence[str] = (),
    folder: Path | None = None,
    **experts: Unpack[ExpertOptions],
) -> Iterator[dict[str, Any]]:
    """A record that cannot be answered gives an error, and the others still run.

    The rules of `place` come after a record's own, and `experts` fill what it leaves out.
    `folder` is that of the records' file.
    """
    records = list(islice(json_records(text), MAX_RECORDS + 1))
    if len(records) > MAX_RECORDS:
        raise InputError(
            f"there are more records than the limit of {MAX_RECORDS:,}; split the file"
        )
    for record in records:
        if isinstance(record, InputError):
            yield {"error": str(record)}
            continue
        try:
            setup = Setup.parse(record).completed(experts, folder)
            if place:
                own = [setup.place] if isinstance(setup.place, str) else setup.place
                rules = [rule for rule in own if rule] + list(place)
                setup = setup.model_copy(update={"place": rules})
            yield predict_job(job_of(setup, calibration=calibration)).to_dict()
        except InputError as error:
            yield {"error": str(error)}
