"""The age of an engine. Every engine's is counted in llama.cpp's build numbers."""

import datetime
import re
from typing import NamedTuple

import numpy as np

# Build numbers by date, as seen in measured runs. The two ends extend the trend.
_DATED_BUILDS = {
    "2023-03-15": 1, "2025-05-07": 5300, "2025-08-06": 6100, "2025-11-29": 7200,
    "2026-01-22": 7800, "2026-05-11": 9100, "2026-07-17": 10050, "2026-09-04": 10800,
    "2026-11-12": 12300, "2026-12-15": 13000,
}  # fmt: skip
_DAYS = np.array([datetime.date.fromisoformat(day).toordinal() for day in _DATED_BUILDS], float)
_NUMBERS = np.array(list(_DATED_BUILDS.values()), float)
CURRENT = max(_DATED_BUILDS.values())


class Build(NamedTuple):
    number: int = CURRENT
    stated: bool = False

    @property
    def _day(self) -> float:
        return float(np.interp(self.number, _NUMBERS, _DAYS))

    @property
    def age_years(self) -> float:
        return (float(_DAYS[-1]) - self._day) / 365.25

    @property
    def date(self) -> str:
        return datetime.date.fromordinal(round(self._day)).isoformat()


CURRENT_BUILD = Build()


def number_on(year: int, month: int, day: int = 15) -> int:
    return round(float(np.interp(datetime.date(year, month, day).toordinal(), _DAYS, _NUMBERS)))


def build_on(date: str) -> Build | None:
    """Return the build of a day or month, if the text starts with one."""
    match = re.match(r"(20\d\d)-(\d\d)(?:-(\d\d))?", date)
    if not match:
        return None
    try:
        return Build(number_on(*(int(part) for part in match.groups() if part)), stated=True)
    except ValueError:
        return None


def numbered_build(text: str) -> Build | None:
    match = re.fullmatch(r"b([0-9]{1,6})", text)
    return Build(int(match[1]), stated=True) if match else None
