"""The one exception that callers need to catch."""


class InputError(ValueError):
    """Input that cannot be used. The message names the cause and what would be accepted."""
