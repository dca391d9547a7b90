"""Rewrites the firmware before it is compiled, so that it takes less of a board's heap."""
