"""A machine's devices and links: what can hold tensors, and what joins those things."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from simulator.units import Ints, Mask, Quantity

# In a layout, this marks what is cut over the whole group. It is the index of no device,
# and lies beyond every array so that using it as one fails.
GROUP = 1_000_000


class DeviceKind(StrEnum):
    GPU = "gpu"
    HOST = "host"  # a computer's CPU and RAM
    TIER = "tier"  # more memory, which this computer's CPU computes from
    DRIVE = "drive"  # what it holds is read into RAM whenever it is used


class LinkKind(StrEnum):
    PCIE = "pcie"
    UNIFIED = "unified"  # an integrated GPU shares the host's memory
    NETWORK = "network"


class Link(NamedTuple):
    name: str
    kind: LinkKind
    bandwidth_gbs: Quantity  # in one direction
    latency_us: float = 0  # of a round trip, where it belongs to the link and not to a driver


@dataclass(frozen=True)
class Place:
    """All that a layout knows of a device, so that machines with other rates can share layouts."""

    index: int  # its row in every array by device, and a GPU's number
    kind: DeviceKind
    computer: int  # 0 is this one
    nvlinked: tuple[int, ...] = field(default=(), kw_only=True)  # the cards it reaches, itself too


@dataclass(frozen=True)
class Device(Place):
    name: str
    capacity_gib: float | None  # None: as much as is needed
    bandwidth_gbs: Quantity  # the peak of its own memory
    link: Link | None = None  # a GPU's to its host, or another computer's to this one
    latency_us: Quantity = 0  # of a read from a tier


Member = TypeVar("Member", bound=Place, covariant=True)


class Devices(Generic[Member]):
    """The devices by index. The attributes give the indices of each kind."""

    def __init__(self, members: Iterable[Member]):
        self._members = tuple(members)
        self._form = tuple((one.kind, one.computer, one.nvlinked) for one in self._members)
        self.size = len(self._members)
        self.gpus = self._of_kind(DeviceKind.GPU)
        self.hosts = self._of_kind(DeviceKind.HOST)
        self.tiers = self._of_kind(DeviceKind.TIER)
        self.drives = self._of_kind(DeviceKind.DRIVE)
        self.storage = self.tiers + self.drives  # which compute nothing
        self.host = next(host for host in self.hosts if self[host].computer == 0)
        self.remote_hosts = [host for host in self.hosts if host != self.host]
        self.drive = self.drives[0]  # which holds the model's file

    def _of_kind(self, kind: DeviceKind) -> list[int]:
        return [member.index for member in self._members if member.kind is kind]

    def __getitem__(self, index: int) -> Member:
        return self._members[index]

    def __iter__(self) -> Iterator[Member]:
        return iter(self._members)

    def __eq__(self, other: object) -> bool:
        """Compare their places alone, as a layout does."""
        return isinstance(other, Devices) and self._form == other._form

    def __hash__(self) -> int:
        return hash(self._form)

    def gpus_in(self, computer: int) -> list[int]:
        return [gpu for gpu in self.gpus if self[gpu].computer == computer]

    def is_local_gpu(self, index: int) -> bool:
        return index in self.gpus and self[index].computer == 0

    def share_nvlink(self, indices: Sequence[int]) -> bool:
        return set(indices) <= set(self[indices[0]].nvlinked)

    def are(self, kind: DeviceKind, indices: Ints) -> Mask:
        """Tell for each index whether it is a device of this kind. GROUP is of no kind."""
        return np.asarray(np.equal.outer(indices, self._of_kind(kind)).any(axis=-1))
