"""What a user may say about a machine, in a TOML file, in Python or on the command line."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any, Literal, Self

from pydantic import Field, InstanceOf, field_validator, model_validator

from simulator.domain import quantities
from simulator.domain.machine import (
    CARD_PLACE,
    MAX_DRIVES,
    MAX_GPUS,
    MAX_TIERS,
    PLACES,
    Cpu,
    Gpu,
    Pcie,
)
from simulator.domain.validation import (
    LOWER_CASE,
    Gibibytes,
    Mebibytes,
    Positive,
    PositiveCount,
    Share,
    Validated,
    from_text,
    plain_key,
)
from simulator.errors import InputError
from simulator.readers.machine.typed import (
    parse_cards,
    parse_cpu,
    parse_drives,
    parse_link,
    parse_ram,
)

_OS_NAMES = {"mac": "macos", "darwin": "macos", "osx": "macos", "wsl2": "wsl", "ubuntu": "linux"}
DriveCount = Annotated[PositiveCount, Field(le=MAX_DRIVES)]
Microseconds = Annotated[float, Field(ge=0, le=1e7), from_text(quantities.number)]


def _os_name(text: str) -> str:
    plain = text.strip().lower()
    return "windows" if plain.startswith("win") else _OS_NAMES.get(plain, plain)


class _Description(Validated):
    def changed(self, **parts: Any) -> Self:
        return self.model_copy(update=parts)


class _Named(_Description):
    """Such a part can be given by its name alone."""

    name: str = ""

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, data: Any) -> Any:
        return {"name": str(data)} if isinstance(data, str | int) else data


class GpuDescription(_Named):
    like: str = ""  # the catalogue card that supplies what is not stated
    count: Annotated[PositiveCount, Field(le=MAX_GPUS)] = 1
    vram_gib: Gibibytes | None = None
    bandwidth_gbs: Positive | None = None
    fp32_tflops: Positive | None = None
    matrix_tflops: Positive | None = None
    pcie: Annotated[InstanceOf[Pcie], from_text(parse_link)] | None = None
    pcie_gbs: Positive | None = None
    shared_gbs: Positive | None = None
    nvlink: bool | None = None
    nvlink_gbs: Positive | None = None
    free_mib: Mebibytes | None = None
    desktop_mib: Mebibytes | None = None

    def applied_to(self, gpu: Gpu) -> Gpu:
        settled_apart = {"name", "like", "count", "pcie", "nvlink", "nvlink_gbs"}
        figures = self.model_dump(exclude=settled_apart, exclude_none=True)
        return replace(gpu, slot=self.pcie, **figures)


class CpuDescription(_Named):
    like: str = ""
    sockets: Annotated[PositiveCount, Field(le=16)] | None = None
    cores: Annotated[PositiveCount, Field(le=4096)] | None = None
    performance_cores: Annotated[PositiveCount, Field(le=4096)] | None = None
    ghz: Annotated[Positive, Field(le=20)] | None = None
    isa: Annotated[Literal["sse4", "neon", "avx2", "avx512", "amx"], LOWER_CASE] | None = None
    quota: Positive | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, data: Any) -> Any:
        return parse_cpu(str(data)) if isinstance(data, str | int) else data

    def applied_to(self, cpu: Cpu) -> Cpu:
        cores = self.cores or cpu.cores
        usual_fast = cores if cpu.performance_cores == cpu.cores else cpu.performance_cores
        return replace(
            cpu,
            cores=cores,
            performance_cores=min(self.performance_cores or usual_fast, cores),
            threads=cpu.threads * cores // cpu.cores,
            ghz=self.ghz or cpu.ghz,
            isa=self.isa or cpu.isa,
            sockets=self.sockets or 1,
            quota=self.quota,
        )


class RamDescription(_Description):
    size_gib: Gibibytes | None = None
    type: Annotated[str, from_text(lambda text: text.strip().upper())] | None = None
    mts: Annotated[Positive, Field(ge=100)] | None = None
    channels: Positive | None = None
    modules: PositiveCount | None = None
    measured_gbs: Positive | None = None
    reserve_gib: Annotated[float, Field(ge=0), from_text(quantities.number)] | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, data: Any) -> Any:
        if isinstance(data, int | float):
            return {"size_gib": data}
        return parse_ram(data) if isinstance(data, str) else data


class DriveDescription(_Named):
    read_gbs: Positive | None = None  # of each
    count: DriveCount | None = None

    def counted(self) -> "DriveDescription":
        """Take a count out of the name. A rate beside such a name is that of them all."""
        if self.read_gbs:
            return self
        name, count = parse_drives(self.name)
        if count and self.count not in (None, count):
            raise InputError(f"the drive {self.name!r} has count = {self.count}; give one count")
        return self.parse({"name": name, "count": self.count if count is None else count}, "drive")


class TierDescription(_Description):
    name: Annotated[str, from_text(lambda text: " ".join(text.split()))]
    capacity_gib: Gibibytes
    bandwidth_gbs: Positive
    latency_us: Microseconds = 0

    @field_validator("name")
    @classmethod
    def _can_be_placed_on(cls, name: str) -> str:
        if not re.fullmatch(r"\w[\w .+-]{0,39}", name):
            raise ValueError(
                f"{name[:60]!r} cannot name a tier; use up to 40 letters, digits, spaces and ._+-"
            )
        if name.casefold() in PLACES or CARD_PLACE.fullmatch(name.casefold()):
            raise ValueError(f"--place already has a place {name!r}; give the tier another name")
        return name


class MachineDescription(_Description):
    version: int = 1
    name: str = ""
    gpu: Annotated[list[GpuDescription], Field(max_length=MAX_GPUS)] = Field(default_factory=list)
    unified: GpuDescription | None = None
    nvlink: bool | None = None  # for every card that can have it
    gpu_share: Annotated[Share, Field(gt=0)] | None = None
    cpu: CpuDescription = Field(default_factory=CpuDescription)
    ram: RamDescription = Field(default_factory=RamDescription)
    drive: DriveDescription = Field(default_factory=DriveDescription)
    tier: Annotated[list[TierDescription], Field(max_length=MAX_TIERS)] = Field(
        default_factory=list
    )
    os: Annotated[Literal["linux", "windows", "wsl", "macos"], from_text(_os_name)] | None = None
    backend: (
        Annotated[Literal["cuda", "rocm", "vulkan", "metal", "sycl", "cpu"], LOWER_CASE] | None
    ) = None
    # `cluster` checks these, since a remote may also be a finished Machine.
    remote: Any = ()
    network: Any = None

    @field_validator("gpu", mode="before")
    @classmethod
    def _as_list(cls, value: Any) -> Any:
        cards: list[Any] = []
        for card in value if isinstance(value, list | tuple) else [value]:
            if str(card).lower() != "none":
                cards += parse_cards(card) if isinstance(card, str) else [card]
        return cards

    @field_validator("tier", mode="before")
    @classmethod
    def _one_or_several(cls, value: Any) -> Any:
        return [value] if isinstance(value, Mapping) else value

    @field_validator("tier")
    @classmethod
    def _named_apart(cls, tiers: list[TierDescription]) -> list[TierDescription]:
        names = [tier.name.casefold() for tier in tiers]
        for tier in tiers:
            if names.count(tier.name.casefold()) > 1:
                raise ValueError(f"two tiers are named {tier.name!r}, in some letter case")
        return tiers


def with_file_keys(data: Mapping[str, Any]) -> dict[str, Any]:
    """Bring keys to one spelling, also those that people write in the plural."""
    tidy = {plain_key(key): value for key, value in data.items()}
    for key in ("gpu", "remote", "tier", "drive"):
        if f"{key}s" in tidy and key not in tidy:
            tidy[key] = tidy.pop(f"{key}s")
    return tidy
