"""The exceptions that commands report without a trace."""


class UserError(Exception):
    """A mistake that the user can mend. The message names the cause and the fix."""


class DamageError(UserError):
    """A stored file is not as tagnn wrote it."""
