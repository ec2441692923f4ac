"""The sentences about models."""

from simulator.domain import model_notes as notes
from simulator.presentation.wording.phrase import Wording


def _basis(note: notes.EstimatedMix) -> str:
    if note.size_gib:
        return f"its label and its size of {note.size_gib:.2f} GiB"
    return "its label alone"


def _borrowed_shapes(note: notes.BorrowedShapes) -> str:
    borrowed = "shapes" if note.has_own_context else "shapes and the context length"
    return f"{note.name} is given the {borrowed} of {note.entry}."


def _other_quant(note: notes.OtherQuantNamed) -> str:
    size = f" of {note.size_gib:.1f} GiB" if note.size_gib else ""
    return f"The file's quantisation is {note.quant}{size}, not {note.given}; {note.used} is used."


def _stated_skew(note: notes.StatedSkew) -> str:
    law = f"by Zipf's law with exponent {note.skew:g}" if note.skew else "uniformly"
    return (
        f"Tokens choose experts {law}, and independently. Real tokens also repeat recent "
        "choices, which helps a cache."
    )


def _counted(note: notes.CountedRouting) -> str:
    source = "other texts on this model" if note.has_own_locality else "other models (the default)"
    return (
        f"Popularity is from the counts in {note.file}, and a static set gains only on text of "
        f"that kind. Counts have no order in time, so the locality of {source} stands in."
    )


_GUESSES = {
    "gated": "feed-forward parts of three matrices",
    "ungated": "feed-forward parts of two matrices",
    "plain_attention": "attention without a gate",
    "head_size": "heads that divide the width",
    "kv_heads": "a KV head for each query head",
    "untied": "an output matrix of its own",
    "no_shared_expert": "no shared expert",
    "no_window": "no sliding window, since no key says which blocks have it",
}


def _from_config(note: notes.FromConfig) -> str:
    without = ", without its vision tower" if note.has_projector else ""
    weights = f" Its checkpoint is in {note.checkpoint_format}." if note.checkpoint_format else ""
    return (
        f"Its tensors are worked out from its config.json{without}.{weights} "
        "llama.cpp needs a GGUF file of it."
    )


def _hypothetical(note: notes.Hypothetical) -> str:
    experts = f"{note.experts_used} of {note.experts} experts a token"
    return (
        f"{note.name} is hypothetical: it is shaped like {note.like} (--like), with {note.blocks} "
        f"blocks and {experts if note.experts else 'no experts'}."
    )


def _guessed(note: notes.GuessedShapes) -> str:
    guesses = "; ".join(_GUESSES.get(guess, guess) for guess in note.guesses)
    return (
        f"{note.name} is an estimate: its model_type {note.model_type!r} is not known here, and "
        f"an engine may not run it. Guessed: {guesses}. Give its GGUF to be exact."
    )


SENTENCES: Wording = {
    notes.DefaultQuant: "Quantisation {quant}, since none was named.",
    notes.EstimatedMix: lambda note: (
        f"The {note.quant} mix is estimated from {_basis(note)}; give the GGUF to be exact."
    ),
    notes.Requantised: "{quant} is worked out from the tensor shapes of the {file_quant} file.",
    notes.UnknownTensorTypes: (
        "Tensors of unknown type [{type_ids}] are sized from their offsets and timed as K-quants."
    ),
    notes.BorrowedShapes: _borrowed_shapes,
    notes.FineTune: (
        "{name} is not in the catalogue: from its name, it is taken as a fine-tune shaped like "
        "{base}. Give its GGUF to be exact."
    ),
    notes.Pruned: (
        "{name} is not in the catalogue: from its name, it is shaped like {base} pruned to "
        "{experts} of its {base_experts} experts. Give its GGUF to be exact."
    ),
    notes.ShapedFromName: (
        "{name} is not in the catalogue: it is shaped like {like}, rescaled to the {sizes} in its "
        "name. Its cache may be far off; give its GGUF to be exact."
    ),
    notes.Hypothetical: _hypothetical,
    notes.FromConfig: _from_config,
    notes.GuessedShapes: _guessed,
    notes.IgnoredKeys: "These keys of its config are not known, and were ignored: {keys}.",
    notes.AbsentFile: "{path} is not on this disk: the catalogue's {label} stands in.",
    notes.RecognisedModel: "The file's {title} is taken as {label}.",
    notes.UnreadablePath: (
        "The path {path} holds a character that could not be read, so commands leave it out; "
        "save the file that names it as UTF-8."
    ),
    notes.OtherModelNamed: "The file's model is {named}, not {given}; {used} is used.",
    notes.OtherQuantNamed: _other_quant,
    notes.UncheckedArchitecture: (
        "Architecture {architecture!r} is unknown or unchecked: its cache layout is a best effort "
        "from the metadata."
    ),
    notes.NoContextLength: "It states no context_length, so {taken} is taken.",
    notes.WindowWithoutBlocks: (
        "The file names a sliding window but not the blocks that use it, so all are counted as "
        "full attention; the real cache may be smaller."
    ),
    notes.MtpBlockStandsIn: "This file has no MTP block: one like its last block stands in.",
    notes.TypicalRouting: (
        "No trace of this model's routing is known, so a default from other models stands in, "
        "and a static hot set does no better than chance. Give your own with --routing."
    ),
    notes.FittedRouting: (
        "Routing is fitted to other people's texts on this model, and a static hot set does no "
        "better than chance. Give your own with --routing."
    ),
    notes.StatedSkew: _stated_skew,
    notes.ReplayedTrace: (
        "Routing is replayed from the {tokens:,} tokens of {file}: each policy learns on the first "
        "half and is scored on the second. A static set gains only on text of that kind."
    ),
    notes.CountedRouting: _counted,
    notes.ShortTrace: (
        "The trace has only {tokens} tokens, which flatters a static set and leaves a large cache "
        "unfilled. Record a few thousand, over several prompts."
    ),
    notes.OtherNumberTraced: (
        "The trace has {traced} experts a token, and the model uses {used}. Hit rates are the "
        "trace's, and a cache hits less often the more experts a token takes."
    ),
    notes.HighExpertsUnused: (
        "The trace names no expert above {highest}, and the model has {experts}. "
        "Is it from another model?"
    ),
    notes.SomeBlocksCounted: (
        "The counts cover {counted} of {blocks} blocks. The others are taken to be as skewed as "
        "those are on average."
    ),
}
BRIEFS: Wording = {
    notes.DefaultQuant: "{quant}",
    notes.EstimatedMix: lambda note: f"a mix estimated from {_basis(note)}",
}
