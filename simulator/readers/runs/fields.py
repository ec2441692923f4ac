"""What every part of a run record has in common."""

from typing import Any

from pydantic import ConfigDict, field_validator

from simulator.domain.validation import Validated
from simulator.engines.secrets import without_secrets, words_without_secrets

_FREE_TEXT = ("flags", "command", "note", "name", "path", "url", "title")


class RecordPart(Validated):
    """Records come from many tools, so unknown fields are ignored. Secrets are taken out."""

    model_config = ConfigDict(extra="ignore", coerce_numbers_to_str=True)

    @field_validator(*_FREE_TEXT, mode="before", check_fields=False)
    @classmethod
    def _without_secrets(cls, value: Any) -> Any:
        if isinstance(value, list):
            return words_without_secrets([str(word) for word in value])
        return without_secrets(value) if isinstance(value, str) else value
