"""The form in which notes are worded."""

from collections.abc import Callable
from typing import Any, TypeAlias

from simulator.domain.notes import Note

# In a template, a field that is a tuple is listed with commas, and one that is a note is worded.
Phrase: TypeAlias = str | Callable[[Any], str]
Wording: TypeAlias = dict[type[Note], Phrase]
