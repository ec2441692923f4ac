"""The studies share this part of their `help()`."""

from collections.abc import Callable
from inspect import cleandoc
from typing import TypeVar

Study = TypeVar("Study", bound=Callable[..., object])

_OPTIONS = """
Options (keywords; sizes are binary, so "32k" is 32,768 and "2GB" is 2,048 MiB):
    engine: Such as "llama-bench", "ollama", "vllm" or "mlx". llama-server by default.
    build: Such as "b9222" or "2026-05". A current one by default.
    workload: "chat", "agent" or "document", with any changes as in "agent:turns=5,reply=200".
        Its numbers are opening, turns, prompt and reply. Choices are then ranked by its time.
    users: So many people run the workload, or else a chat, at once.
    like: The catalogue model that a hypothetical one, such as "200B-A8B", is shaped like.
    depth: Tokens already in the cache. 0 by default, or a workload's usual depth.
    prompt: The prompt's length in tokens. 512 by default, or a workload's turn.
    parallel: Sequences decoded at once; speeds are their sum. 1 by default, or one for each user.
    calibration: A result of `calibrate`, or the path of one.
    rig: The calibration's entry to use.
    routing: How tokens choose experts: a trace (.npz), counts (an imatrix file or CSV), "uniform"
        or "zipf:S". The model's own figures by default.
    hot_experts: The share of each block's experts in RAM that lives in VRAM, as 0.25 or "25%".
    expert_policy: Which those are: "static" (the default), "lru", "lfu" or "oracle".
    expert_miss: Where any other expert is computed: "cpu" (the default), or "upload" to the GPU.
    prefetch: The share of those uploads that is known in time to be hidden. 0 by default.
    draft: A draft model to speculate with, or "mtp" for the model's own head.
    draft_tokens: Tokens drafted a step. 3 by default.
    acceptance: The chance that each drafted token stands. 0.7 by default.
    reported_acceptance: In its place, accepted over drafted tokens, as an engine's log has it.
    cache_bits: Bits for each cached value, in place of -ctk and -ctv.
    projector_mib: MiB of the first GPU for a vision projector.
    reserve_mib: MiB of the first GPU for other programs.
"""


def with_options_help(study: Study) -> Study:
    study.__doc__ = f"{cleandoc(study.__doc__ or '')}\n{_OPTIONS}"
    return study
