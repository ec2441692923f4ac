"""How a machine's devices are numbered."""

from typing import NamedTuple

# In place of a device: the whole group, each member with its share. As an index it is the last.
GROUP = -1


class Devices(NamedTuple):
    """Every GPU, then every computer's host, then the drive. This computer's come first."""

    computer: tuple[int, ...]  # that each device is in; 0 is this one
    n_gpus: int

    @classmethod
    def of(cls, gpus_by_computer: tuple[int, ...]) -> "Devices":
        gpus = [computer for computer, count in enumerate(gpus_by_computer) for _ in range(count)]
        return cls((*gpus, *range(len(gpus_by_computer)), 0), len(gpus))

    @property
    def size(self) -> int:
        return len(self.computer)

    @property
    def host(self) -> int:
        """This computer's CPU and RAM."""
        return self.n_gpus

    @property
    def drive(self) -> int:
        """The last device, and the only one that computes nothing."""
        return len(self.computer) - 1

    def gpus_in(self, computer: int) -> list[int]:
        return [gpu for gpu in range(self.n_gpus) if self.computer[gpu] == computer]

    def is_local_gpu(self, device: int) -> bool:
        return 0 <= device < self.n_gpus and not self.computer[device]
