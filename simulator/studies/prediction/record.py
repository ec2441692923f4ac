"""The result of `predict`."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from simulator.domain.notes import Note
from simulator.engines.loaded import Loaded
from simulator.engines.shells import quote
from simulator.fitting.fit_chance import MemoryVerdict, sureness_of
from simulator.fitting.fitted import fitted_for
from simulator.physics.timing.loading import loading_of
from simulator.studies.commands import flags_of
from simulator.studies.context_fit import needed_context
from simulator.studies.nearest import MeasuredRun, nearest_runs
from simulator.studies.prediction.assumptions import assumptions_of
from simulator.studies.prediction.memory import Memory, memory_of
from simulator.studies.prediction.speculation import Speculation, speculation_of
from simulator.studies.prediction.speed import Speed
from simulator.studies.prediction.warnings import prediction_warnings
from simulator.studies.result import Noted
from simulator.studies.waiting import Waiting, waiting_for


@dataclass(frozen=True, repr=False)
class Prediction(Noted):
    """The result of `predict`.

    Attributes:
        model, machine: Their names.
        outcome: "ok", "spill" (into shared memory), "paging" (from the drive) or "oom".
        tight: Whether the range of a device's total straddles its capacity, on either side.
        fit_chance: The chance, from 0 to 1, that it loads without spilling or paging.
        needed_context: The least context that would hold the depth, prompt and workload of every
            sequence, or None if this one does.
        verdict: Those in a word: "too_large", or else "short_context", "tight" or "fits".
        flags: What the engine ends up using, quoted for a POSIX shell.
        decode, prefill: Each a `Speed`, at the stated depth.
        decode_full, prefill_full: The same with the context full.
        first_token_s, first_token_full_s: Seconds for the prompt, in those two cases.
        load_s, load_cached_s: Seconds to load the weights from the drive, and from the page cache.
            The second is None if RAM cannot keep the file.
        memory: A `Memory`.
        expert_cache_hit_rate: From 0 to 1, or None without a hot set or an expert cache.
        what_if: Whether the engine has no flags for what `place` or a hot set asks. `flags` then
            comes nearest, and does not give these figures.
        speculation: Its `gain` and `gain_all_on_gpu` as factors, or None without a draft.
        workload: With one, the seconds of its `first_turn_s`, a cached `turn_s`, its last turn with
            nothing cached (`cache_miss_s`), and `total_s`, from `total_low_s` to `total_high_s`.
            With `users`, those are one user's, and it adds `users`, `slots`, `user_tok_s` (from
            `user_low` to `user_high`), `throughput_tok_s`, `evicted_turns`, and the waits for a
            first token: `wait_s`, `wait_p90_s` and `wait_longest_s`.
        assumptions, warnings: Sentences for people.
    """

    model: str
    machine: str
    outcome: str
    tight: bool
    fit_chance: float
    needed_context: int | None
    verdict: MemoryVerdict | Literal["short_context"]
    flags: str
    decode: Speed
    prefill: Speed
    decode_full: Speed
    prefill_full: Speed
    first_token_s: float
    first_token_full_s: float
    load_s: float
    load_cached_s: float | None
    memory: Memory
    expert_cache_hit_rate: float | None
    what_if: bool
    speculation: Speculation | None
    workload: Waiting | None
    _assumptions: list[Note]
    _warnings: list[Note]
    _loaded: Loaded

    @cached_property
    def nearest_runs(self) -> list[MeasuredRun]:
        """These are the shipped measurements that are most like this setup."""
        return nearest_runs(self._loaded)


def prediction_from(loaded: Loaded, speeds: Sequence[Speed]) -> Prediction:
    """Gather the answer. The speeds are those of `moments_of`, in its order."""
    job, workload = loaded.job, loaded.job.workload
    decode, prefill, decode_full, prefill_full = speeds
    sureness, needed = sureness_of(loaded), needed_context(loaded)
    constants = fitted_for(job.engine.about.speed_family)
    loading = loading_of(loaded.schedule, job.machine, loaded.footprint, constants)
    return Prediction(
        model=job.model.label,
        machine=job.machine.label,
        outcome=loaded.footprint.outcome,
        tight=sureness.tight,
        fit_chance=sureness.chance,
        needed_context=needed,
        verdict="short_context" if needed and sureness.verdict != "too_large" else sureness.verdict,
        flags=quote(flags_of(loaded)),
        decode=decode,
        prefill=prefill,
        decode_full=decode_full,
        prefill_full=prefill_full,
        first_token_s=workload.prompt / prefill.tok_s,
        first_token_full_s=workload.prompt / prefill_full.tok_s,
        load_s=loading.from_drive_s,
        load_cached_s=loading.from_cache_s,
        memory=memory_of(loaded, sureness.tight_devices),
        expert_cache_hit_rate=loaded.expert_hit_rate,
        what_if=loaded.is_what_if,
        speculation=speculation_of(loaded, decode.tok_s) if job.draft else None,
        workload=waiting_for(loaded, workload.conversation) if workload.conversation else None,
        _assumptions=assumptions_of(loaded),
        _warnings=prediction_warnings(loaded),
        _loaded=loaded,
    )
