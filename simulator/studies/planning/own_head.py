"""Multi-token prediction in a plan, which only a file with the model's own head can do."""

from contextlib import suppress
from dataclasses import replace

from simulator.domain.derived import mtp_head, routed_like
from simulator.engines.job import Job
from simulator.engines.limits import runs_own_head
from simulator.errors import InputError
from simulator.readers.model.load import load_model
from simulator.studies.planning import notes


def with_own_head(job: Job) -> Job | None:
    """Let the job draft with that head, if there is one and the user left drafting open."""
    if job.draft or job.settings.states("spec_type", "draft_model") or not job.model.has_mtp_head:
        return None
    if not job.engine.about.program or not runs_own_head(job.engine, job.model, job.settings):
        return None
    return replace(job.stating(spec_type=("draft-mtp",)), draft=mtp_head(job.model))


def with_real_head(job: Job) -> Job:
    """`predict` can ask what a missing head would give, but no command could use one."""
    if not job.lacks_head or job.has_real_file:  # Such a file is refused later.
        return job
    if not job.model.location:
        with suppress(InputError):
            model = routed_like(load_model(f"{job.model.name}-mtp", job.model.quant), job.model)
            if model.has_mtp_head:
                return replace(job, model=model, draft=mtp_head(model))
    warning = notes.PlannedWithoutMtp(job.model.label)
    return replace(job.without({"spec_type"}), draft=None, warnings=(*job.warnings, warning))
