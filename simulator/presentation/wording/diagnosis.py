"""The sentences about diagnoses. Each fault has a name, its evidence, a check and a fix."""

from typing import NamedTuple

from simulator.presentation.wording.engines import spelled
from simulator.presentation.wording.phrase import Wording
from simulator.studies.diagnosis import notes

# How to look, by system.
_SEE_SPILL = {
    "windows": "In Task Manager, look at the GPU's shared memory while it decodes.",
    "linux": "Look at the card's memory and its GTT with `nvtop` while it decodes.",
}
_SEE_DRIVE = {
    "windows": "In Task Manager, the drive should be idle while it decodes.",
    "macos": "In Activity Monitor, the disk should be idle while it decodes.",
    "linux": "In `vmstat 1`, the column bi should stay near 0 while it decodes.",
}
_SEE_MODULES = {
    "windows": "Task Manager's memory page shows the speed and the slots in use.",
    "linux": "`sudo dmidecode -t memory` shows each slot and its configured speed.",
}
_SEE_CORES = {
    "windows": "In Task Manager, show the logical processors, and see which are busy.",
    "macos": "In Activity Monitor's CPU history, see which cores are busy.",
    "linux": "In `htop`, see which cores are busy.",
}
_SEE_NODES = {
    "windows": "In Task Manager, show the CPU's graph by NUMA node.",
    "linux": "`numastat -p` shows on which nodes its memory is.",
}
_SEE_LINK = {
    "windows": "GPU-Z shows the bus interface; look while it works.",
    "linux": "While it works, `sudo lspci -vv` shows the card's LnkSta.",
}
_SEE_POWER = {
    "windows": "Watch its clocks and power in GPU-Z while it works.",
    "macos": "Watch `sudo powermetrics --samplers gpu_power` while it works.",
    "linux": "Watch its clocks and power in `nvtop` while it works.",
}
_PIN = {"windows": "start it with `start /high /affinity`", "linux": "pin it with `taskset`"}
_BIND = {
    "windows": "Start it with `start /node 0`, or switch on node interleaving in the firmware.",
    "linux": "Empty the page cache, then start it with `numactl --interleave=all`, or with "
    "`numactl --cpunodebind=0 --membind=0` if it fits on one node.",
}
_SLOWER_CPU = "with the CPU's work {factor:g} times as slow"
_SLOWER_GPU = "with its work {factor:g} times as slow"
_SLOWER_UPLOADS = "with uploads {factor:g} times as slow"
_NOT_IN_RAM = "with {amount:.0%} of the host's weights not in RAM"


class _Words(NamedTuple):
    name: str
    fact: str
    check: str
    fix: str
    severity: str = ""  # a template over the evidence's `amount` and `factor`


def _on(os: str, texts: dict[str, str]) -> str:
    """WSL's hardware is looked at from Windows, and macOS has the tools of Unix."""
    return texts.get("windows" if os == "wsl" else os, texts["linux"])


def _out_of_memory(fault: notes.OutOfMemory) -> _Words:
    fact = f"the load failed on {fault.device}" if fault.device else "the load failed"
    if fault.asked_mib:
        fact += f", where {fault.asked_mib:,.0f} MiB was asked"
        if fault.card_gib:
            fact += f" of a {fault.card_gib:g} GiB card"
    check = "If the engine chose the placement, see what else uses that memory."
    if fault.is_predicted:
        check = "This setup is predicted not to fit."
    fix = "No placement fits; `moesim plan` says what would."
    if fault.flags is not None:
        fix = f"Run with {spelled(fault.flags)}."
    return _Words("out of memory", fact, check, fix)


def _spill(fault: notes.Spill, os: str) -> _Words:
    is_over = fault.spare_mib < 0
    fact = f"{abs(fault.spare_mib):,.0f} MiB of VRAM is predicted "
    fact += "over" if is_over else "to spare"
    if fault.flags is None:
        fix = "Use a shorter context or a smaller quantisation."
    elif is_over:
        fix = f"Run with {spelled(fault.flags)}."
    else:
        fix = f"Close other programs that use the GPU, or run with {spelled(fault.flags)}."
    severity = (
        "with the busiest weights moved" if is_over else "with {amount:,} MiB more of it taken"
    )
    return _Words("spill", fact, _on(os, _SEE_SPILL), fix, severity)


def _of_memory(fault: notes.Fault, os: str) -> _Words | None:
    match fault:
        case notes.OutOfMemory():
            return _out_of_memory(fault)
        case notes.Spill():
            return _spill(fault, os)
        case notes.Paging(short_gib, needed_gib):
            fact = f"{short_gib:.1f} GiB of RAM is predicted short"
            fix = f"Use a smaller quantisation, or have {needed_gib} GiB of RAM."
            return _Words("paging", fact, _on(os, _SEE_DRIVE), fix, _NOT_IN_RAM)
        case notes.TightRam(spare_gib):
            fact = "RAM may be short"
            if spare_gib is not None:
                fact = f"{spare_gib:.1f} GiB of RAM is predicted to spare"
            fix = "Close other programs, or use a smaller quantisation."
            return _Words("paging", fact, _on(os, _SEE_DRIVE), fix, _NOT_IN_RAM)
        case notes.ColdStart():
            fact = "mapped weights are read from the drive on first use"
            check = "Send a second request, and time that."
            return _Words("a cold start", fact, check, "It passes by itself.", _NOT_IN_RAM)
        case notes.OneChannel(channels):
            fact = f"the prediction takes {channels:g} channels"
            fix = "Put a module on each channel, in the slots that the board's manual names."
            return _Words(
                "memory on one channel", fact, _on(os, _SEE_MODULES), fix, "on {amount:g}"
            )
        case notes.SlowModules(mts, usual_mts):
            fact = f"the prediction takes {mts:g} MT/s"
            if usual_mts:
                fact = f"{mts:g} MT/s is far below the usual {usual_mts:g}"
            check, fix = _on(os, _SEE_MODULES), "Switch on XMP or EXPO in the firmware."
            return _Words("memory below its rated speed", fact, check, fix, "at {amount}")
    return None


def _of_cpu(fault: notes.Fault, os: str) -> _Words | None:
    match fault:
        case notes.TooManyThreads(threads, cores, fewer_flags, flags):
            fact = f"{threads} threads on {cores} cores"
            check = f"Try {spelled(fewer_flags)}, which should not be faster."
            return _Words(
                "too many threads", fact, check, f"Use {spelled(flags)} or fewer.", _SLOWER_CPU
            )
        case notes.CpuQuota(flags):
            fact = "containers and rented machines often get fewer CPUs than they see"
            check = "Read /sys/fs/cgroup/cpu.max, and run `nproc`."
            fix = f"Stay well below that, as with {spelled(flags)}."
            return _Words("a CPU quota", fact, check, fix, _SLOWER_CPU)
        case notes.EfficiencyCores(fast, cores, flags):
            fact = f"only {fast} of {cores} cores are fast ones"
            fix = f"Use {spelled(flags)}, and {_on(os, _PIN)} on the fast cores."
            return _Words("efficiency cores", fact, _on(os, _SEE_CORES), fix, _SLOWER_CPU)
        case notes.Numa(sockets):
            fact = f"{sockets} sockets" if sockets > 1 else "the firmware can split it into nodes"
            return _Words("NUMA", fact, _on(os, _SEE_NODES), _on(os, _BIND), _SLOWER_CPU)
    return None


def _of_gpus(fault: notes.Fault, os: str) -> _Words | None:
    match fault:
        case notes.NarrowLink(link, vendor):
            check = _on(os, _SEE_LINK)
            if vendor == "NVIDIA":
                check = "While it works, run `nvidia-smi -q`, and look under GPU Link Info."
            fix = "Put the first GPU in the board's widest slot, without a riser."
            return _Words(
                "a narrow link", f"the prediction takes {link}", check, fix, "on {amount}"
            )
        case notes.Throttled(vendor, is_mobile):
            fact = "a power limit, heat or a battery lowers its clocks"
            check, fix = _on(os, _SEE_POWER), "Lift its power limit."
            if vendor == "NVIDIA":
                check = "While it works, run `nvidia-smi -q -d PERFORMANCE`."
            if vendor == "Intel":
                fix = "Update its driver, and try both a SYCL and a Vulkan build."
            if is_mobile:
                fix = "Plug it in and choose the fastest power mode."
            return _Words("a throttled GPU or a slow backend", fact, check, fix, _SLOWER_GPU)
        case notes.UnsuitableBackend(backend, native):
            check, fix = f"Run the same with a {native} build.", f"Use a {native} build."
            return _Words("an unsuitable backend", f"it runs on {backend}", check, fix, _SLOWER_GPU)
        case notes.GpuNotInUse(native):
            fact = "a build without the GPU's backend runs all the same"
            check = "The card's memory should fill when the model loads."
            fix = f"Install a {native} build, and the card's driver."
            return _Words("the GPU not in use", fact, check, fix, "on the CPU alone")
        case notes.LayersLeft(engine, status_command, flags):
            fact = f"{engine} chooses how many layers go to the GPU, and is cautious"
            fix = f"Shorten the context, use llama.cpp, or set {spelled(flags)}."
            check = "Its log says how many layers were offloaded."
            if status_command:
                check = f"`{status_command}` shows the CPU's share."
            return _Words("layers left on the CPU", fact, check, fix, "with {amount} on the GPU")
        case notes.SlowNetwork(network, latency_us):
            fact = (
                f"the prediction takes {network}, with a round trip of {latency_us:g} microseconds"
            )
            check, fix = "Measure it with `ping` and `iperf3`.", "Use a cable in place of Wi-Fi."
            severity = "with the network {factor:g} times as slow"
            return _Words("a slow network", fact, check, fix, severity)
        case notes.SlowExchanges():
            fact = "the cards sum their partial results twice a block"
            check = "On NVIDIA cards, look for NCCL in the build."
            fix = "Compare with a split by layers."
            severity = "with the exchanges {factor:g} times as slow"
            return _Words("slow exchanges between cards", fact, check, fix, severity)
    return None


def _of_engine(fault: notes.Fault) -> _Words:
    match fault:
        case notes.DeepContext():
            fact = "no depth was given, and each token in the context costs time"
            check = "Time the first reply of a new conversation, or give --depth."
            fix = "Keep conversations shorter, and their attention on the GPU."
            return _Words("a deep context", fact, check, fix, "at {amount:,}")
        case notes.Reprocessing(is_logged):
            fact = "the log says so" if is_logged else "this model's cache cannot be rolled back"
            check = "Look for 'full prompt re-processing' in the log."
            fix = "Keep the start of the prompt unchanged from turn to turn."
            severity = "if {factor} times as many tokens were read"
            return _Words("a prompt being reprocessed", fact, check, fix, severity)
        case notes.OldBuild(engine, months):
            fact = "the prediction takes a current one"
            if months is not None:
                fact = f"it is {months:.0f} months old"
            check = f"See which version of {engine} it is."
            severity = "with each step {factor:g} times as slow"
            return _Words("an old build", fact, check, "Update it.", severity)
        case notes.WholeLayers(engine, flags):
            fact = f"this {engine} cannot keep only the experts there"
            check = "Time the same request with the fix."
            fix = f"Run llama-server with {spelled(flags)}."
            return _Words("whole layers on the CPU", fact, check, fix)
        case notes.CacheOffGpu():
            fact, check = "the cache is kept off the GPU", "Look for a CPU KV buffer in the log."
            return _Words("attention on the CPU", fact, check, "Let the GPU hold the cache.")
        case notes.CacheWithoutKernel(keys, values, flags):
            fact = f"the usual builds have no GPU kernel for a {keys} and {values} cache"
            check = "The CPU is then busy and the GPU nearly idle, more so as the context grows."
            severity = "at a depth of {amount:,}"
            return _Words("attention on the CPU", fact, check, f"Use {spelled(flags)}.", severity)
        case notes.PoorSpeculation(accepted, is_measured):
            were = "were" if is_measured else "are assumed to be"
            fact = f"{accepted:.0%} of the drafted tokens {were} accepted"
            check, fix = "Time the same request without the draft.", "Draft fewer tokens, or none."
            severity = "with drafting {factor:g} times as slow"
            return _Words("poor speculation", fact, check, fix, severity)
        case notes.MappedUploads(flags):
            fact = "a prompt uploads the host's experts, which is slower from a mapped file"
            check, fix = "Time the same prompt with the fix.", f"Use {spelled(flags)}."
            return _Words("uploads from mapped memory", fact, check, fix, _SLOWER_UPLOADS)
        case notes.SmallMicroBatch(ubatch, flags, short_prompt_flags):
            fact = f"the host's experts are uploaded again for every {ubatch} tokens"
            check, fix = (
                "Time a prompt of a few thousand tokens with the fix.",
                f"Use {spelled(flags)}.",
            )
            if short_prompt_flags:
                fix = f"Use {spelled(flags)}, or {spelled(short_prompt_flags)} for short prompts."
            return _Words("a small micro-batch", fact, check, fix, _SLOWER_UPLOADS)
    raise TypeError(f"{fault!r} has no words")


def _words(fault: notes.Fault, os: str = "linux") -> _Words:
    return _of_memory(fault, os) or _of_cpu(fault, os) or _of_gpus(fault, os) or _of_engine(fault)


def _evidence(note: notes.Evidence) -> str:
    words = _words(note.fault)
    if note.tok_s is None:
        return words.fact
    severity = words.severity.format(amount=note.amount, factor=note.factor)
    # Two faults have a second kind of severity.
    if isinstance(note.fault, notes.Spill) and note.amount and note.factor > 1:
        severity += " and the busiest weights moved"
    if isinstance(note.fault, notes.PoorSpeculation) and note.amount:
        severity = f"if a drafted token stands {note.amount:.0%} of the time"
    digits = 1 if note.tok_s < 100 else 0
    return f"{words.fact}; {severity}, {note.phase} would be {note.tok_s:,.{digits}f} tok/s"


SENTENCES: Wording = {
    **dict.fromkeys(notes.Fault.__subclasses__(), lambda fault: _words(fault).name),
    notes.BelowPrediction: "{phase} reaches {share:.0%} of its prediction",
    notes.SlowerThanNoDraft: "{phase} reaches {share:.0%} of its prediction without the draft",
    notes.BehindLikeMachines: "{phase} reaches {share:.0%} of its prediction, where {rigs} "
    "published machines like it reach {their_share:.0%}",
    notes.BehindOtherRuns: "{phase} reaches {share:.0%} of its prediction, where this machine's "
    "other runs reach {their_share:.0%}",
    notes.BehindOtherPhase: "{phase} reaches {share:.0%} of its prediction, where the other phase "
    "reaches {its_share:.0%}",
    notes.Evidence: _evidence,
    notes.Check: lambda note: _words(note.fault, note.os).check,
    notes.Fix: lambda note: _words(note.fault, note.os).fix,
    notes.FarTooFast: "A run is far faster than this setup allows: check the model, machine and "
    "flags, and whether it used speculation or several sequences.",
    notes.ShouldNotFit: "A run should not fit as described, and is compared with what enough "
    "memory would give: either it spilled, or the model, machine or flags are not the ones that "
    "ran.",
}
BRIEFS: Wording = {}
