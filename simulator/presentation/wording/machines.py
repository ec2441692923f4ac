"""The sentences about machines."""

from simulator.presentation.wording.phrase import Wording
from simulator.readers.machine import notes

_SYSTEMS = {"macos": "macOS", "linux": "Linux"}
_PARTS = {"gpu": "GPU", "cpu": "CPU", "ram": "RAM", "os": "system", "backend": "backend"}
_CARD_FIGURES = {"desktop_mib": "free VRAM", "pcie": "link"}


def _shown_by_command(note: notes.ShownByCommand) -> str:
    value = note.value.title() if note.topic == "os" else note.value
    return f"The {_PARTS[note.topic]} is {value}, as the command shows."


def _gpu_share(note: notes.GpuShareAssumed) -> str:
    when = "if its limit is raised" if note.is_raised else "by default"
    return f"The GPU may take {note.share:.0%} of the memory {when} (gpu_share)."


def _typical_cpu(note: notes.TypicalCpu) -> str:
    why = f"CPU {note.typed!r} is not in the catalogue" if note.typed else "No CPU was named"
    return f"{why}: a typical {note.cores}-core {note.kind} CPU stands in."


def _shared_memory(note: notes.SharedMemoryAssumed) -> str:
    why = "is the most that is sold" if note.is_most_sold else "is taken"
    return f"Memory size was not given: {note.gib:g} GiB {why}."


def _ram_speed(note: notes.RamSpeedAssumed) -> str:
    why = "is what four modules are rated for" if note.has_four_modules else "is typical here"
    return f"RAM speed was not given: {note.type}-{note.mts:g} {why}."


def _disagreement(note: notes.FileDisagrees) -> str:
    in_file, given = note.in_file, note.given
    if note.part == "ram":
        in_file, given = f"{in_file:g} GiB", f"{given:g} GiB"
    used = in_file if note.is_file_used else given
    return f"The file's {_PARTS[note.part]} is {in_file}, not {given}; {used} is used."


def missing_part(note: notes.NotFound) -> str:
    """Name what `detect` could not find, to follow "Could not find"."""
    match note:
        case notes.GpuNotListed(name):
            return f"{name or 'a GPU'} in the catalogue"
        case notes.CpuNotListed(name):
            return f"the CPU {name!r} in the catalogue"
        case notes.CardFigureNotFound(card, figure):
            return f"the {_CARD_FIGURES[figure]} of {card}"
        case notes.ModulesNotFound():
            return "the RAM's type, speed and modules"
    return "a GPU"


def not_found(note: notes.NotFound) -> str:
    """Name the missing part, and say what that means for the machine file."""
    part = missing_part(note)
    if isinstance(note, notes.GpuNotListed):
        return f"{part}: add a [[gpu]] with its name, or its vram_gib and bandwidth_gbs"
    if isinstance(note, notes.CpuNotListed):
        return f"{part}: {note.relative or 'a typical one'} with its cores stands in"
    return part


SENTENCES: Wording = {
    notes.SystemAssumed: lambda note: f"The system is {_SYSTEMS[note.os]}.",
    notes.BackendAssumed: "The backend is {backend}.",
    notes.ShownByCommand: _shown_by_command,
    notes.CardSizeAssumed: "{typed} comes in several sizes: this is the {card}.",
    notes.GpuAmbiguous: lambda note: (
        f"{note.typed!r} may be {' or '.join(note.candidates)}: the first stands in."
    ),
    notes.GpuRelative: "GPU {typed!r} is not in the catalogue: its relative {relative} stands in.",
    notes.GpuComputeAssumed: (
        "{gpu} is not in the catalogue: {fp32_tflops:.0f} TFLOPS suits its bandwidth."
    ),
    notes.GpuShareAssumed: _gpu_share,
    notes.CpuRelative: (
        "CPU {typed!r} is not in the catalogue: its relative {relative} stands in, "
        "with {cores} cores."
    ),
    notes.TypicalCpu: _typical_cpu,
    notes.EnoughRamAssumed: "RAM size was not given: there is enough for the model.",
    notes.SharedMemoryAssumed: _shared_memory,
    notes.RamSpeedAssumed: _ram_speed,
    notes.ChannelsAssumed: "All {channels:g} memory channels are filled.",
    notes.DriveAssumed: "The drive is {name}, reading {read_gbs:g} GB/s.",
    notes.NvLinkAssumed: "NVLink joins the cards at {bandwidth_gbs:g} GB/s, as is usual for them.",
    notes.NvLinkUnused: lambda note: (
        "NVLink is left out: it counts only under CUDA on Linux."
        if note.is_for_software
        else "NVLink is left out: it needs two like cards that both have it."
    ),
    notes.CardLeftOut: "The {backend} backend cannot run the {gpu}, so it is left out.",
    notes.RocmUnofficial: "ROCm does not officially support the {gpu} on this system.",
    notes.OtherCpuLeftOut: (
        "The {chip} has its own CPU and kind of memory, so the {cpu} and any RAM speed are left "
        "out. Check the memory's size."
    ),
    notes.OtherRamGiven: (
        "The {chip} has {own_type}-{own_mts:g}; it is predicted with the "
        "{given_type}-{given_mts:g} that was given."
    ),
    notes.MacRunsMacos: "The {chip} is taken to run macOS, not Windows.",
    notes.FourModulesAboveRating: (
        "Four {type} modules are rated for {rated_mts:g} MT/s here; "
        "check that yours run at {mts:g}."
    ),
    notes.RamFasterThanSold: "{type}-{mts:g} is far faster than any that is sold.",
    notes.RamTypeNotTaken: lambda note: (
        f"{note.cpu} takes {' or '.join(note.taken)}, not {note.type}."
    ),
    notes.TooManyChannels: (
        "{cpu} has {channels_a_socket:g} memory channels a socket; the stated number is used."
    ),
    notes.FileDisagrees: _disagreement,
    notes.OwnHostUsed: "Its own CPU and memory are used too.",
    **dict.fromkeys(
        notes.NotFound.__subclasses__(), lambda note: f"Could not find {not_found(note)}."
    ),
}
BRIEFS: Wording = {
    notes.SystemAssumed: lambda note: _SYSTEMS[note.os],
    notes.BackendAssumed: "{backend}",
    notes.CardSizeAssumed: "the {card}",
    notes.NvLinkAssumed: "NVLink",
    notes.ChannelsAssumed: "{channels:g} memory channels",
}
