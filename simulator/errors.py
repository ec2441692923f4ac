"""The exceptions. Callers need to catch only InputError."""


class InputError(ValueError):
    """Input that cannot be used. The message names the cause and what would be accepted."""


class RefusedError(InputError):
    """The input is well formed, but the engine would not run this model or machine with it."""


class TooMuchWorkError(Exception):
    """Not an InputError, so that no search takes it for one bad candidate and goes on."""
