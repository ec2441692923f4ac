"""The other computers of a machine file, and the network between them."""

import re
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import Field

from simulator.domain.machine import MAX_REMOTES, Network
from simulator.domain.validation import Positive, PositiveCount, Validated
from simulator.errors import InputError
from simulator.readers.machine.description import MachineDescription, Microseconds, with_file_keys

# Every USB4 or Thunderbolt port carries 20 Gbit/s; some carry more.
_NAMED_GBITS = {"usb4": 20, "thunderbolt": 20, "gigabit": 1, "gbe": 1}


class _NetworkDescription(Validated):
    name: str = ""
    bandwidth_gbs: Positive | None = None
    latency_us: Microseconds | None = None


class _Several(Validated):
    count: Annotated[PositiveCount, Field(le=MAX_REMOTES)] = 1


def read_network(stated: Any) -> Network:
    """Read a name such as '10GbE', or a table whose figures override those of its name."""
    data = stated if isinstance(stated, Mapping) else {"name": str(stated)}
    described = _NetworkDescription.parse(data, "network")
    bandwidth_gbs = described.bandwidth_gbs or _gigabits(described.name) / 8
    network = Network(described.name or f"{bandwidth_gbs:g} GB/s", bandwidth_gbs)
    if described.latency_us is None:
        return network
    return network._replace(latency_us=described.latency_us)


def _gigabits(name: str) -> float:
    plain = re.sub(r"[\s_-]|ethernet", "", name.lower())
    rate = re.fullmatch(r"(\d{1,4}(?:[.,]\d)?)([gm])(?:b?e|ige|bit(?:/s)?|bps|)", plain, re.ASCII)
    if rate and (number := float(rate[1].replace(",", "."))):
        return number / 1000 if rate[2] == "m" else number
    family = re.sub(r"(?<=thunderbolt)[345]$", "", plain)
    if family in _NAMED_GBITS:
        return _NAMED_GBITS[family]
    raise InputError(
        f"unknown network {name!r}; write it like 10GbE, 2.5GbE or USB4, or give its bandwidth_gbs"
    )


def read_remote(stated: Any) -> tuple[MachineDescription, int]:
    """Read a table like a machine file, with a `count` of such computers, or else a GPU's name."""
    data = with_file_keys(stated if isinstance(stated, Mapping) else {"gpu": str(stated)})
    count = _Several.parse({"count": data.pop("count", None)}).count
    if data.keys() & {"remote", "network"}:
        raise InputError("`remote` and `network` go at the top of the file, before any [table]")
    if "tier" in data:
        raise InputError("only your own computer can have a tier; write it as [[tier]]")
    described = MachineDescription.parse(data)
    if not data.keys() & {"gpu", "cpu", "ram", "unified"}:
        raise InputError("it describes no hardware; it needs a gpu, cpu, ram or unified key")
    return described, count
