"""A point in a database's sequence of commits."""

from typing import NamedTuple


class Position(NamedTuple):
    """How much a database has been given in its whole life. Comparing two shows what is missing."""

    number: int = 0  # Rows of the commit log. A commit that is folded at once counts as one.
    messages: int = 0
