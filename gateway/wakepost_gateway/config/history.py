"""The `[history]` table, which bounds the stored readings."""

from wakepost_gateway.config.reader import Table
from wakepost_gateway.config.units import Duration, Size

MIN_KEEP_S = 3600
MIN_SIZE_BYTES = 100_000


class HistorySettings(Table):
    enabled: bool = True
    keep: Duration = Duration(400 * 86_400)
    size: Size = Size(1_000_000_000)

    def __post_init__(self) -> None:
        advice = "To keep no history, write enabled = false"
        if self.keep < MIN_KEEP_S:
            raise ValueError(f'keep must be at least 1h. Give its unit, as in "400d". {advice}')
        if self.size < MIN_SIZE_BYTES:
            raise ValueError(f'size must be at least 100 kB. Give its unit, as in "1 GB". {advice}')
