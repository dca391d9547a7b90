"""The backlog and the files on real littlefs, in RAM. Only MicroPython runs these."""

from wakepost_node.storage import losses  # noqa: F401 - loaded now, since the tests unmount the folder that holds it
from wakepost_node.storage.store import Store

BODY = b'"humidity":48.21,"pressure":1006.53,"temperature":21.37'


class Chip:
    """A block device, which loses power during write number `writes_left` and ignores later ones."""

    def __init__(self, blocks):
        self.data, self.erases, self.writes_left = bytearray(b"\xff" * 4096 * blocks), 0, 10**9

    def readblocks(self, block, buffer, offset):
        buffer[:] = memoryview(self.data)[block * 4096 + offset :][: len(buffer)]

    def writeblocks(self, block, data, offset):
        self.writes_left -= 1
        if self.writes_left >= 0:
            size = len(data) if self.writes_left else len(data) // 2
            self.data[block * 4096 + offset : block * 4096 + offset + size] = data[:size]
        return 0 if self.writes_left > 0 else -5

    def ioctl(self, request, block):
        if request == 6:
            self.erases += 1
            return self.writeblocks(block, b"\xff" * 4096, 0)
        return {4: len(self.data) // 4096, 5: 4096}.get(request, 0)


class Disk:
    def __init__(self, chip, fresh=False):
        import os

        import vfs

        from wakepost_node.hw.host import Folder

        if fresh:
            vfs.VfsLfs2.mkfs(chip)
        vfs.umount("/")
        vfs.mount(vfs.VfsLfs2(chip), "/")
        if fresh:
            os.mkdir("/data")
        self.flash, self.settings, self.write_memory = Folder("/data"), self, None
        self.config, self.backlog = {}, 6000
        self.store = store = Store(self)
        self.files, self.backlog = store.files, store.telemetry
        expected, after_seq, until_seq = self.files.load("waiting.telemetry") or (0, 0, 0)
        store.recount(self.backlog, expected, after_seq, until_seq, after_seq)

    @property
    def dropped(self):
        return self.store.flash_state.dropped

    def read_memory(self):
        return b""

    def note(self, event, detail):
        pass

    def seqs(self):
        self.backlog.rewind()
        found = []
        while record := self.backlog.take():
            assert record[2] == BODY
            found.append(record[0])
        return found


def case_5000_readings_fit_in_640_kb_at_one_erase_for_nine():
    chip = Chip(160)
    disk = Disk(chip, fresh=True)
    for seq in range(1, 5001):
        disk.backlog.add(seq, 0, BODY)
    assert disk.seqs() == list(range(1, 5001))
    assert chip.erases < 5000 / 9, chip.erases


def case_a_full_chip_drops_the_oldest_readings_and_still_stores_documents():
    disk = Disk(Chip(16), fresh=True)
    for seq in range(1, 2001):
        disk.backlog.add(seq, 0, BODY)
        if seq % 100 == 0:
            disk.files.save("document", ["x" * 1000, seq])
    assert disk.dropped > 1000 and disk.seqs() == list(range(disk.dropped + 1, 2001))
    assert disk.files.load("document")[1] == 2000


def case_a_power_cut_inside_any_write_loses_nothing_that_was_written():
    for writes in range(1, 10000, 3):
        chip = Chip(12)
        disk = Disk(chip, fresh=True)
        chip.writes_left, stored = writes, 0
        try:
            for seq in range(1, 7):
                disk.backlog.add(disk.store.next_seq(), 0, BODY)
                disk.backlog.spill()
                disk.files.save("document", seq)
                stored = seq
            break
        except OSError:
            chip.writes_left = 10**9
        disk = Disk(chip)
        assert (disk.files.load("document") or 0) in (stored, stored + 1)
        assert disk.seqs() in (list(range(1, stored + 1)), list(range(1, stored + 2)))
        assert disk.dropped == 0
    assert writes > 20
