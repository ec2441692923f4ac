"""Which kinds of card the shipped runs check, under which backend."""

from simulator.engines.loaded import Loaded

LEAST_RIGS = 3
# The architectures that so many rigs ran. A test holds this to the runs. Apple's count as one.
CHECKED = {
    "cuda": {"Pascal", "Turing", "Ampere", "Ada Lovelace", "Blackwell"},
    "rocm": {"RDNA 3", "RDNA 4"},
    "sycl": {"Battlemage"},
    "vulkan": {"Ampere", "Battlemage", "RDNA 2", "RDNA 3", "RDNA 3.5", "RDNA 4"},
}
_TITLES = {"cuda": "CUDA", "rocm": "ROCm", "sycl": "SYCL", "vulkan": "Vulkan"}


def unchecked_cards(loaded: Loaded) -> list[str]:
    """Name the cards in use whose constants come from other kinds of card."""
    machine, backend = loaded.job.machine, loaded.job.machine.backend
    if backend not in CHECKED:
        return []
    cards = (machine.all_gpus[gpu] for gpu in loaded.gpus)
    names = dict.fromkeys(card.name for card in cards if card.architecture not in CHECKED[backend])
    return [f"the {name} under {_TITLES[backend]}" for name in names]
