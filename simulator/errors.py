"""The one exception that callers need to catch."""


class InputError(ValueError):
    """Input that cannot be used. The message names the cause and what would be accepted."""


class RefusedError(InputError):
    """The input is well formed, but the engine would not run this model or machine with it."""
