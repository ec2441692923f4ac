"""Every note in words. Each module here holds the sentences for the notes of one part of moesim.

A sentence is a template over the note's fields, or a function of the note. A routine assumption
also has a brief form, so that many of them fit in one line.
"""

from simulator.domain.notes import Note
from simulator.presentation.wording import (
    buying,
    diagnosis,
    engines,
    machines,
    macs,
    measuring,
    models,
    pasted,
    plans,
    predictions,
    quality,
    recommending,
    runs,
    servers,
    what_ifs,
)
from simulator.presentation.wording.phrase import Phrase

_PARTS = (
    models,
    machines,
    engines,
    servers,
    macs,
    runs,
    pasted,
    measuring,
    predictions,
    plans,
    quality,
    recommending,
    what_ifs,
    buying,
    diagnosis,
)
SENTENCES = {kind: phrase for part in _PARTS for kind, phrase in part.SENTENCES.items()}
BRIEFS = {kind: phrase for part in _PARTS for kind, phrase in part.BRIEFS.items()}


def sentence(note: Note) -> str:
    return _filled(SENTENCES[type(note)], note)


def brief(note: Note) -> str | None:
    """Give the few words for a routine assumption. Any other note has none."""
    phrase = BRIEFS.get(type(note))
    return _filled(phrase, note) if phrase else None


def _filled(phrase: Phrase, note: Note) -> str:
    if not isinstance(phrase, str):
        return phrase(note)
    return phrase.format_map({name: _shown(value) for name, value in vars(note).items()})


def _shown(value: object) -> object:
    if isinstance(value, Note):
        return sentence(value)
    if type(value) is tuple:
        return ", ".join(str(_shown(item)) for item in value)
    return value
