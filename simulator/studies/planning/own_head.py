"""Multi-token prediction in a plan, which only a file with the model's own head can do."""

from contextlib import suppress
from dataclasses import replace

from simulator.domain.derived import mtp_head
from simulator.engines.job import Job
from simulator.errors import InputError
from simulator.readers.model.load import load_model


def with_own_head(job: Job) -> Job | None:
    """The job drafting with that head, if there is one and the user left drafting open."""
    if job.draft or job.settings.states("spec_type", "draft_model") or not job.model.has_mtp_head:
        return None
    drafting = replace(job.stating(spec_type=("draft-mtp",)), draft=mtp_head(job.model))
    engine = job.engine
    can_draft = engine.has_command and engine.has_option_for("spec_type", drafting.settings)
    return drafting if can_draft and engine.runs_own_head(job.model, job.settings) else None


def with_real_head(job: Job) -> Job:
    """`predict` can ask what a missing head would give, but no command could use one."""
    is_missing = job.draft and job.draft.is_mtp_head and not job.model.has_mtp_head
    if not is_missing or job.settings.draft_model:  # or else the head is a file of its own
        return job
    if not job.model.location:
        with suppress(InputError):
            model = load_model(f"{job.model.name}-mtp", job.model.quant)
            if model.has_mtp_head:
                return replace(job, model=model, draft=mtp_head(model))
    warning = f"{job.model.label} has no prediction head, so it is planned without MTP."
    return replace(job.without({"spec_type"}), draft=None, warnings=(*job.warnings, warning))
