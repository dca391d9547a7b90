"""How long to wait before trying again."""


def backoff_s(first_s: float, attempts: int, longest_s: float) -> float:
    """Doubles with each attempt, up to `longest_s`."""
    return min(first_s * 2.0 ** min(attempts, 16), longest_s)
