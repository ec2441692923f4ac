"""Every kind of note has a sentence, and no sentence asks for a fact that its note lacks."""

import pkgutil
from dataclasses import fields
from importlib import import_module
from string import Formatter

import simulator
from simulator.domain.notes import Note
from simulator.presentation.wording import BRIEFS, SENTENCES


def kinds_under(kind):
    for own in kind.__subclasses__():
        yield from kinds_under(own) if own.__subclasses__() else [own]


def test_every_kind_of_note_has_a_sentence():
    for module in pkgutil.walk_packages(simulator.__path__, "simulator."):
        if not module.name.endswith("__main__"):
            import_module(module.name)
    assert [kind for kind in kinds_under(Note) if kind not in SENTENCES] == []


def test_templates_name_only_fields_of_their_note():
    unknown = [
        (kind, name)
        for kind, phrase in [*SENTENCES.items(), *BRIEFS.items()]
        if isinstance(phrase, str)
        for _, name, _, _ in Formatter().parse(phrase)
        if name and name.split(".")[0] not in {field.name for field in fields(kind)}
    ]
    assert unknown == []
