"""The sentences about plans."""

from simulator.presentation.wording.phrase import Wording
from simulator.presentation.wording.quality import points, what_is_lost
from simulator.studies.planning import notes

_HEAVY_LOSS, _NOTICED_LOSS = 2, 0.1  # points


def a_chance(chance: float) -> str:
    """No prediction is certain, so it stays within 1% and 99%."""
    percent = min(max(round(100 * chance), 1), 99)
    article = "an" if percent in (8, 11, 18) or 80 <= percent < 90 else "a"
    return f"{article} {percent}% chance"


def _least_loss(note: notes.LeastLoss) -> str:
    choice = f"{note.quant} with a {note.cache} cache" if note.cache else note.quant
    if note.is_reached:
        return f"Of all that reach {note.tok_s:g} tok/s, {choice} loses the least quality."
    return f"No quantisation reaches {note.tok_s:g} tok/s; {choice} comes closest."


def _quality_lost(note: notes.QualityLost) -> str:
    if note.quality.points_lost < _HEAVY_LOSS:
        return what_is_lost(note.quality)
    return f"{what_is_lost(note.quality)} A smaller model may be better: try `moesim recommend`."


def _sacrifice(note: notes.Sacrifice) -> str:
    if note.cost == "context":
        return f"{note.gain:+.0%} with half the context"
    return f"{note.gain:+.0%} with a q8_0 cache, which lowers quality by {points(note.points_lost)}"


def _nothing_fits(note: notes.NothingFits) -> str:
    missing = []
    if note.vram_short_mib > 0:
        missing.append(f"VRAM is {note.vram_short_mib:,.0f} MiB short")
    if note.ram_short_gib > 0:
        missing.append(f"RAM is {note.ram_short_gib:,.1f} GiB short")
    return f"Nothing fits with the margin: at best, {' and '.join(missing)} of it."


def _other_context(note: notes.OtherContext) -> str:
    if note.fits:
        return f"A context of {note.tokens} tokens would fit."
    return f"It takes a context of {note.tokens} tokens, for which memory is short."


def _untried(note: notes.Untried) -> str:
    if note.is_used:
        doubt = f"which few runs check ({a_chance(note.chance)} of being faster)"
        return f"{note.gain:+.0%} with {' and '.join(note.features)}, {doubt}"
    return f"{note.gain:+.0%} without {' or '.join(note.features)}, which few runs check"


def _other_engine(note: notes.OtherEngine) -> str:
    how = "fits" if note.gain is None else f"is {note.gain:+.0%} overall"
    text = f"{note.title} with {note.quant} {how}, and decodes {note.decode_tok_s:.0f} tok/s"
    if abs(lost := note.more_points_lost) >= _NOTICED_LOSS:
        text += f"; its quality is {'lower' if lost > 0 else 'higher'} by {points(abs(lost))}"
    return f"{text} (--engine {note.name})."


SENTENCES: Wording = {
    notes.OtherEngine: _other_engine,
    notes.PlannedContext: "No context was given: it is planned for {tokens} tokens (-c).",
    notes.Margin: "{mib:g} MiB of each card's free memory is left as a margin (--margin).",
    notes.FastestBackend: (
        "The backend is {backend}, which is predicted to be the fastest; use that build."
    ),
    notes.LittleRamLeft: "Only {gib:.1f} GiB of RAM is left for other programs.",
    notes.PlannedWithoutMtp: "{model} has no prediction head, so it is planned without MTP.",
    notes.FitLeftOut: "The plan leaves out {flags}, with which {engine} would not follow it.",
    notes.CardsUnused: "Left unused: {names}. No placement on more cards is surely faster.",
    notes.UseBackend: "Use a {backend} build.",
    notes.LeastLoss: _least_loss,
    notes.QualityLost: _quality_lost,
    notes.NothingFits: _nothing_fits,
    notes.WorkloadBeyondModel: (
        "The workload reaches {tokens:,} tokens, and {model} holds {training_context:,}. "
        "Shorten it, or take another model."
    ),
    notes.WorkloadBeyondContext: (
        "The context is too small for a workload that reaches {tokens:,} tokens."
    ),
    notes.OtherContext: _other_context,
    notes.SmallerQuant: "{quant} ({gib:.1f} GiB) would fit.",
    notes.NothingSmallerFits: "No smaller quantisation or context would fit either.",
    notes.RunnerUp: "{gain:+.1%}",
    notes.Untried: _untried,
    notes.FasterPrefill: (
        "{gain:+.0%} overall, but {prefill_gain:+.0%} prefill on a {prompt:,}-token prompt"
    ),
    notes.FasterWhenFull: (
        "{gain:+.0%} overall, but {decode_gain:+.0%} decode with the context full"
    ),
    notes.Sacrifice: _sacrifice,
}
BRIEFS: Wording = {
    notes.PlannedContext: "a context of {tokens}",
    notes.Margin: "a margin of {mib:g} MiB",
}
