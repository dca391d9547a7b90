"""How long the synced commits have taken, counted from the start for `/metrics`."""

from bisect import bisect_left

BOUNDS_S = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0)


class Latencies:
    def __init__(self) -> None:
        self.counts = [0] * (len(BOUNDS_S) + 1)  # The last is for those beyond every bound.
        self.total_s = 0.0

    def observe(self, seconds: float) -> None:
        self.counts[bisect_left(BOUNDS_S, seconds)] += 1
        self.total_s += seconds
