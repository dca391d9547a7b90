"""Counts how long synced commits take, for the histogram in `/metrics`."""

import math
from bisect import bisect_left

BUCKETS_S = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, math.inf)


class CommitTimes:
    def __init__(self) -> None:
        self.counts = [0] * len(BUCKETS_S)  # Each commit counts in the first bucket that it does not exceed.
        self.total_s = 0.0

    def observe(self, seconds: float) -> None:
        self.counts[bisect_left(BUCKETS_S, seconds)] += 1
        self.total_s += seconds
