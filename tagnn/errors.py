"""The one exception that commands report without a trace."""


class UserError(Exception):
    """A mistake that the user can mend. The message names the cause and the fix."""
