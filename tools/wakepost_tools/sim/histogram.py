"""Percentiles in constant memory."""

import math
from collections import Counter

BUCKETS_PER_E = 100  # Each is 1% wide.
SMALLEST = 0.001


class Histogram:
    def __init__(self) -> None:
        self._buckets: Counter[int] = Counter()
        self.count = 0
        self.largest = 0.0

    def add(self, value: float) -> None:
        self._buckets[round(math.log(max(value, SMALLEST)) * BUCKETS_PER_E)] += 1
        self.count += 1
        if value > self.largest:
            self.largest = value

    def percentile(self, percent: float) -> float:
        wanted = self.count * percent / 100
        for bucket in sorted(self._buckets):
            wanted -= self._buckets[bucket]
            if wanted <= 0:
                return min(math.exp(bucket / BUCKETS_PER_E), self.largest)
        return 0.0
