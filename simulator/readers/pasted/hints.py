"""What a command's own surroundings show of its backend and of limits that are set around it."""

import re

from simulator.domain.notes import Note
from simulator.readers.pasted import notes
from simulator.readers.pasted.calls import Call

_AROUND_THE_ENGINE: dict[notes.Limit, str] = {
    "cpus": r"(?<!\S)(--)?(cpus|cpuset(-cpus)?)(?= )|\btaskset\b",
    "memory": r"--memory(?= )|\bmem_limit|\blimits\.memory",
    "variables": r"--env.file|\benv_file|\benvFrom|\bEnvironmentFile",
    "cards": r"--gpus\W+device=",
}
# A build's folder, an archive, an image's tag or a package. A user's or a model's name is no sign.
_BUILD = re.compile(
    r"(?:llama|build|bin|server|full|light|kobold)(?:[\w.:-]{0,40}[-_:]|[\w.-]{0,9}[/\\])"
    r"(vulkan|rocm|sycl|cuda)(?![a-z])|-DGGML_(vulkan|sycl|cuda)=(?:on|1)",
    re.IGNORECASE,
)
_FLAG = re.compile(r"(?:--use|ggml_)(vulkan)")
_VARIABLES = {"GGML_VK_": "vulkan", "GGML_SYCL_": "sycl", "HIP_": "rocm", "ROCR_": "rocm"}


def backend_of(call: Call) -> str | None:
    """The engine's own flag decides, then its build, then a variable that one backend reads."""
    flagged = {match[1] for match in map(_FLAG.fullmatch, call.words) if match}
    built = {(folder or option).lower() for folder, option in _BUILD.findall(call.launcher)}
    read = {
        backend
        for name, value in call.variables.items()
        for prefix, backend in _VARIABLES.items()
        if name.startswith(prefix) and value not in ("", "-1")
    }
    shown = flagged or built or read
    # Many scripts set ROCm's variables whatever the build, and CUDA is what a card implies anyway.
    is_weak = shown == {"cuda"} or (shown is read and shown == {"rocm"})
    return next(iter(shown)) if len(shown) == 1 and not is_weak else None


def limits_around(call: Call) -> list[Note]:
    found = ((re.search(sign, call.launcher), limit) for limit, sign in _AROUND_THE_ENGINE.items())
    return [notes.WrapperNotModelled(match[0], limit) for match, limit in found if match]
