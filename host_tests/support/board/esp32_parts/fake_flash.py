"""Real littlefs, on a flash chip that is the file `world["littlefs"]`. The power can fail in any write or erase."""

import os

import vfs
import world

_BLOCK_BYTES = 4096


class Chip:
    """It counts its writes in `world["writes"]`. Write number `world["cut_at_write"]` is left half done."""

    def __init__(self, path):
        self._file = open(path, "r+b")  # noqa: SIM115 - it lasts as long as the process
        self._blocks = self._file.seek(0, 2) // _BLOCK_BYTES
        self.counts = True
        world.state["reads"] = 0

    def readblocks(self, block, buffer, offset):
        world.state["reads"] += 1
        self._file.seek(block * _BLOCK_BYTES + offset)
        self._file.readinto(buffer)

    def writeblocks(self, block, data, offset):
        world.state["writes"] = world.state.get("writes", 0) + self.counts
        is_cut = world.state["writes"] == world.state.get("cut_at_write")
        self._file.seek(block * _BLOCK_BYTES + offset)
        self._file.write(data[: len(data) // 2] if is_cut else data)
        if is_cut:
            world.end("power cut", reset_cause=1)

    def ioctl(self, request, block):
        if request == 6:
            self.writeblocks(block, b"\xff" * _BLOCK_BYTES, 0)
        return {4: self._blocks, 5: _BLOCK_BYTES}.get(request, 0)


def mount(folder):
    """A chip that has no file system yet gets one, with the folder's files."""
    chip = Chip(world.state["littlefs"])
    try:
        return vfs.VfsLfs2(chip)
    except OSError:
        chip.counts = False
        vfs.VfsLfs2.mkfs(chip)
        _copy(folder, files := vfs.VfsLfs2(chip), "")
        chip.counts = True
        return files


def _copy(folder, files, path):
    for name, kind, *_ in os.ilistdir(folder + path):
        if kind == 0x4000:
            files.mkdir(path + "/" + name)
            _copy(folder, files, path + "/" + name)
        else:
            with open(folder + path + "/" + name, "rb") as source:
                data = source.read()
            with files.open(path + "/" + name, "wb") as target:
                target.write(data)
