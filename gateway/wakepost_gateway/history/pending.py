"""The inbox's messages, sorted by device in memory.

Adding to a device's block costs about the same for one reading as for a dozen. So each device's messages gather here,
and are added together. They are kept encoded, which halves their memory.
"""

from collections import defaultdict
from collections.abc import Iterable

from msgspec import msgpack

from wakepost_gateway.history.readings import Arrival
from wakepost_gateway.history.records import InboxPage

ENTRY_BYTES = 45  # What an entry costs in memory, beyond its length.

_ENTRY = msgpack.Decoder(tuple[int, list[Arrival]])  # A page's number, and one device's messages in it.


class Pending:
    def __init__(self, next_page: int) -> None:
        self.next_page = next_page  # The first page that it has not been given.
        self.size_bytes = 0
        self._entries: dict[str, list[bytes]] = {}  # By device, oldest first.

    def add(self, pages: Iterable[tuple[int, InboxPage]], next_page: int) -> None:
        """Skips any page that it has had before."""
        for number, page in [each for each in pages if each[0] >= self.next_page]:
            by_device = defaultdict(list)
            for topic, payload, at in page.messages:
                _, name, kind = topic.rsplit("/", 2)
                by_device[name].append(Arrival(kind, payload, at + page.unix_offset, page.time_source))
            for name, arrivals in by_device.items():
                self._entries.setdefault(name, []).append(entry := msgpack.encode((number, arrivals)))
                self.size_bytes += len(entry) + ENTRY_BYTES
        self.next_page = max(self.next_page, next_page)

    def take(self, name: str, first_page: int, max_bytes: int) -> tuple[list[Arrival], int]:
        """Removes a device's oldest messages. Returns those from `first_page` on, and the page after their last."""
        entries, arrivals = self._entries.get(name, []), list[Arrival]()
        count = size = 0
        while count < len(entries) and size < max_bytes:
            number, of_page = _ENTRY.decode(entries[count])
            if number >= first_page:
                arrivals += of_page
                first_page = number + 1
            count, size = count + 1, size + len(entries[count]) + ENTRY_BYTES
        del entries[:count]
        if not entries:
            self._entries.pop(name, None)
        self.size_bytes -= size
        return arrivals, first_page

    def has(self, name: str) -> bool:
        return name in self._entries

    def devices(self) -> list[str]:
        return list(self._entries)

    def first_page(self) -> int:
        """The first page that still has a message here."""
        return min((_ENTRY.decode(each[0])[0] for each in self._entries.values()), default=self.next_page)
