"""The one kind of error that is meant for a person to read."""


class UserError(Exception):
    """Its message says what failed, why, and what to do. The command line prints it without a traceback."""
