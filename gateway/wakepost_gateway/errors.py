"""The one kind of error that is meant for a person to read."""


class UserError(Exception):
    """Names the thing, the cause and the way out. The command line prints it without a traceback."""
