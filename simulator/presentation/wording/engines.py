"""The sentences about engines, their flags and the jobs made from them."""

from simulator.domain.names import suggestion
from simulator.engines import notes
from simulator.engines.shells import quote
from simulator.presentation.wording.phrase import Wording

_BASES = {
    "three runs": "llama.cpp's placement, which only three runs check",
    "one machine": "llama.cpp's placement, with the memory that one machine's runs took",
}
_NUMBERING = {
    "bus order": (
        "That needs CUDA_DEVICE_ORDER=PCI_BUS_ID, and the cards given in nvidia-smi's order"
    ),
    "number left out": "An integrated GPU is taken to have the number that is left out",
    "integrated gpu": "An integrated GPU can shift these numbers",
    "other order": "The engine may number them otherwise",
}


def _unknown(note: notes.Unknown) -> str:
    if note.name.startswith("-"):
        hint = suggestion(note.name, note.known, 1, cutoff=0.75)
        return f"Unknown flag {note.name} is taken to change nothing.{hint}"
    hint = suggestion(note.name, note.known, 1)
    return f"{note.name} changes nothing: llama.cpp is not known to read it.{hint}"


def _not_modelled(note: notes.NotModelled) -> str:
    if note.value:
        return f"{note.flag} {note.value} is not modelled."
    return f"{note.flag} changes speed or memory and is not modelled."


def _not_printed(note: notes.NotPrinted) -> str:
    why = "unknown" if note.name.startswith("-") else "secret or unknown"
    return f"Printed commands leave out {note.name}, whose value is {why}."


def _write(instead: tuple[str, ...]) -> str:
    if instead == ("-ot",):
        return "write it with -ot"
    if instead == ("-m",):
        return "download the file, and write -m"
    return f"write {' or '.join(instead)}"


def _refused(note: notes.RefusedSpelling) -> str:
    who = f"{note.program} refuses" if note.program else "Current builds refuse"
    return f"{who} {note.flag}; {_write(note.instead) if note.instead else 'leave it out'}."


def _newer(note: notes.NewerSpelling) -> str:
    remedy = _write(note.instead) if note.instead else "update it"
    return f"{note.flag} needs a build from about b{note.first_build}; {remedy}."


def spelled(note: notes.Arguments) -> str:
    if not note.has_parameters:
        return quote(note.words, note.shell)
    variables = [word for word in note.words if not word[0].islower()]
    parameters = [word for word in note.words if word[0].islower()]
    parts = []
    if variables:
        parts.append(f"{quote(variables, note.shell)} in the server's environment")
    if parameters:
        where = "as parameters (/set parameter, or a Modelfile)"
        parts.append(f"{quote(parameters, note.shell)} {where}")
    return ", and ".join(parts)


def _idle_override(note: notes.IdleOverride) -> str:
    rule = f"-ot {note.pattern!r}" if note.flag == "-ot" else note.flag
    if note.is_shadowed:
        return f"{rule} is shadowed by earlier rules and changes nothing."
    if " " in note.pattern:
        return f"{rule} matches no tensor (its spaces are part of the pattern)."
    return f"{rule} matches no tensor."


def _idle_hand_rule(note: notes.IdleHandRule) -> str:
    why = "is shadowed by earlier rules" if note.is_shadowed else "matches nothing in this model"
    return f"--place {note.rule} {why}, and changes nothing."


def _device_names(note: notes.DeviceNames) -> str:
    names = ", ".join(f"{name} is the {card}" for name, card in note.cards)
    return f"{names}. {_NUMBERING[note.doubt]}; check with llama.cpp's --list-devices."


def _parted_gate(note: notes.PartedGate) -> str:
    return (
        f"The flags part ffn_gate_exps from ffn_up_exps in {len(note.blocks)} block(s), "
        f"from block {note.blocks[0]}. {note.engine} then copies the gate on every step, "
        "which these speeds leave out; keep them together, or add -no-fmoe."
    )


def _slow_cache(note: notes.SlowCache) -> str:
    if "iq4_nl" in (note.key_type, note.value_type):
        return "CUDA has no flash attention for an iq4_nl cache, which is slow; write q4_0."
    return (
        f"CUDA converts a {note.key_type}/{note.value_type} cache to F16 on each use, which is "
        "slower at depth than predicted; write q8_0 or q4_0 for both."
    )


def _catalogue_stands_in(note: notes.CatalogueStandsIn) -> str:
    cause = note.error.partition(". ")[0]
    return f"The catalogue's {note.model} stands in for {note.path}: {cause}."


SENTENCES: Wording = {
    notes.Basis: lambda note: _BASES[note.kind],
    notes.Unknown: _unknown,
    notes.NotModelled: _not_modelled,
    notes.NoSuchOption: "{flag} was skipped: {engine} has no such option.",
    notes.AnotherProgramsFlag: "{flag} is left out: {engine} is not known to have it.",
    notes.UnresolvedValue: "{flag} {value} holds an unresolved variable, so it is left unset.",
    notes.SkippedWords: "Skipped {words!r} after {flag}.",
    notes.NotPrinted: _not_printed,
    notes.IgnoredVariable: "Current builds ignore {name}; for what is predicted, set {instead}.",
    notes.VariableInBench: "llama-bench does not read {name}.",
    notes.RefusedSpelling: _refused,
    notes.BareFlashAttention: "Current builds refuse -fa without a value; write -fa on.",
    notes.NewerSpelling: _newer,
    notes.NowTheDefault: "{flag} is gone, and the default; leave it out.",
    notes.FirstValuesOnly: "Only the first value of {flags} is used.",
    notes.ContextInBench: "llama-bench sizes its own context; use --depth, not -c.",
    notes.Inexpressible: "{engine} has no option for {flags}, which is left out.",
    notes.IdleOverrideKv: (
        "--override-kv {text} does nothing; for this model it is "
        "{architecture}.expert_used_count=int:N."
    ),
    notes.Arguments: spelled,
    notes.IdleOverride: _idle_override,
    notes.IdleHandRule: _idle_hand_rule,
    notes.DeviceNames: _device_names,
    notes.CardsStandIn: (
        "CUDA_VISIBLE_DEVICES (or its like) names GPU {highest_named}, but the machine has "
        "{count}; its first {used} stand in."
    ),
    notes.OtherSplitMode: "-sm {mode} is predicted as {engine}'s -sm {own_mode}.",
    notes.DiscardedByFit: "With {fit_flags}, {engine} places the model and discards {flags}.",
    notes.LayersGuessed: (
        "Without --gpulayers, KoboldCpp guesses the layers from the file's size, and may offload "
        "few. These speeds are for all of them; add --gpulayers 999."
    ),
    notes.CpuUnlessTold: "{engine} runs on the CPU alone, as predicted, unless you add {flag}.",
    notes.SplitForSomeModels: (
        "Several cards need --layer-split, which TensorSharp takes for some architectures only."
    ),
    notes.NoLoader: (
        "As of {date}, {engine} could not load the architecture {architecture}; "
        "check that your build can."
    ),
    notes.PartedGate: _parted_gate,
    notes.LikeRemotes: "Each address of --rpc is another machine like this one ([[remote]]).",
    notes.TypicalNetwork: "The network is {name} (--network).",
    notes.UnusedRemotes: (
        "{count} [[remote]] computer(s) stay unused: each needs an address in --rpc."
    ),
    notes.WouldRefuse: "{error}.",
    notes.SlowCache: _slow_cache,
    notes.OneSequenceOnly: "Ollama runs {model} one sequence at a time, as predicted.",
    notes.CatalogueStandsIn: _catalogue_stands_in,
    notes.FetchedProjector: "-hf also loads a vision projector of {mib:,.0f} MiB (--no-mmproj).",
    notes.TypicalProjector: (
        "The vision projector is not on disk: it takes {mib} MiB (--projector-mib)."
    ),
    notes.NoMtpBlock: "{model} has no MTP block; these speeds need a file with one.",
    notes.UnknownDrafter: "The drafter {name} is unknown, so its memory is not counted.",
    notes.DraftNeedsType: (
        "The server drops a draft model that comes without --spec-type, so none is predicted; "
        "add --spec-type draft-simple."
    ),
    notes.DraftLeftOut: "The draft model is left out ({error}); name one with --draft.",
}
BRIEFS: Wording = {}
