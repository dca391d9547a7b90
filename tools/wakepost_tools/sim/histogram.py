"""A histogram that gives percentiles to within 1%, in memory that does not grow with the number of values."""

import math
from typing import Final

BUCKETS_PER_E: Final = 100  # Buckets are logarithmic. With 100 for each factor of e, each is 1% wide.
MIN_VALUE: Final = 0.001


class Histogram:
    def __init__(self) -> None:
        self._buckets: dict[int, int] = {}
        self.count = 0
        self.maximum = 0.0

    def add(self, value: float) -> None:
        bucket = round(math.log(max(value, MIN_VALUE)) * BUCKETS_PER_E)
        self._buckets[bucket] = self._buckets.get(bucket, 0) + 1
        self.count += 1
        if value > self.maximum:
            self.maximum = value

    def percentile(self, percent: float) -> float:
        remaining = self.count * percent / 100
        for bucket in sorted(self._buckets):
            remaining -= self._buckets[bucket]
            if remaining <= 0:
                return min(math.exp(bucket / BUCKETS_PER_E), self.maximum)
        return 0.0
