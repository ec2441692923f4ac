"""llama.cpp builds, and the rules that changed between them."""

import datetime
import re
from functools import lru_cache
from typing import NamedTuple

import numpy as np

# Build numbers by date, as seen in measured runs. The two ends extend the trend.
_DATED_BUILDS = {
    "2023-03-15": 1, "2025-05-07": 5300, "2025-08-06": 6100, "2025-11-29": 7200,
    "2026-01-22": 7800, "2026-05-11": 9100, "2026-07-17": 10050, "2026-09-04": 10800,
    "2026-11-12": 12300, "2026-12-15": 13000,
}  # fmt: skip
_DAYS = [datetime.date.fromisoformat(day).toordinal() for day in _DATED_BUILDS]
_NUMBERS = list(_DATED_BUILDS.values())
CURRENT = _NUMBERS[-1]

# The first build of each rule. docs/engines.md says how well each is known.
FIRST_BUILD = {
    "window_cache": 5430,
    "cpu_moe_flags": 6090,
    "uploads_used_experts": 6200,
    "automatic_defaults": 6325,  # -fa auto, and all layers offloaded
    "prompt_cache": 6720,
    "server_has_four_sequences": 6930,
    "fit": 7410,
    "output_layer_first": 7470,
    "fused_recurrent": 8300,
    "spec_types": 9100,  # a draft model needs --spec-type
    "compact_buffers": 9500,  # F16 masks, one row of logits a sequence, -fa auto in llama-bench
    "load_mode": 10500,
    "n_cpu_ffn": 10600,
    "expert_cache": 11500,
    "tensor_split": 11500,  # from which a plan tries it
    "ignores_old_variables": 12300,
    "rotation_buffers": 12300,
    "refuses_row_split": 12300,
}


class Build(NamedTuple):
    number: int = CURRENT
    stated: bool = False

    def has(self, rule: str) -> bool:
        return self.number >= FIRST_BUILD[rule]

    @property
    def age_years(self) -> float:
        return _age_years(self.number)

    @property
    def date(self) -> str:
        return datetime.date.fromordinal(round(np.interp(self.number, _NUMBERS, _DAYS))).isoformat()


@lru_cache(maxsize=256)
def _age_years(number: int) -> float:
    return (_DAYS[-1] - float(np.interp(number, _NUMBERS, _DAYS))) / 365.25


def build_on(date: str) -> Build | None:
    """The build of a day or month, if the text starts with one."""
    match = re.match(r"(20\d\d)-(\d\d)(?:-(\d\d))?", date)
    try:
        day = match and datetime.date(int(match[1]), int(match[2]), int(match[3] or 15))
    except ValueError:
        return None
    return Build(round(np.interp(day.toordinal(), _DAYS, _NUMBERS)), True) if day else None


def numbered_build(text: str) -> Build | None:
    match = re.fullmatch(r"b([0-9]{1,6})", text)
    return Build(int(match[1]), True) if match else None
