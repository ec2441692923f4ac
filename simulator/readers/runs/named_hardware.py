"""The cards and the backend that llama.cpp's own output names."""

import re
from typing import Any

_BACKENDS = {
    "cuda": "cuda",
    "rocm": "rocm",
    "hip": "rocm",
    "vulkan": "vulkan",
    "sycl": "sycl",
    "metal": "metal",
    "mtl": "metal",
    "cpu": "cpu",
}
_IN_USE = re.compile(
    r"using device [A-Za-z]+(\d*) \((.{1,120}?)\)(?: \([^()]*\))? - (\d+) MiB free"
)
_LISTED = re.compile(
    r"- (?:CUDA|ROCm|Vulkan|SYCL|MTL)(\d+) *: (.{1,120}?) \(\d+ MiB, (\d+) MiB free\)"
)
_FOUND = re.compile(r"(?:Device |ggml_vulkan: )(\d+)(?::| =) ([^,|\n]{1,120})()")


def backend_named(text: str) -> str | None:
    return next((backend for word, backend in _BACKENDS.items() if word in text.lower()), None)


def cards_named(log: str) -> list[dict[str, Any]]:
    found = _IN_USE.findall(log) or _LISTED.findall(log) or _FOUND.findall(log)
    by_number = {number: (name, free) for number, name, free in found}
    return [
        {"name": re.sub(r"\((?!R\)|TM\)).*", "", name).strip(), "free_mib": free or None}
        for name, free in by_number.values()
    ]
