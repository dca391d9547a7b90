"""A stand-in for an ESP32's serial bootloader that real esptool can talk to, and images for it to write."""

import hashlib
import struct
import zlib

FLASH_SIZE = 4 * 2**20
CHIP_IDS = {"esp32": 0, "esp32c3": 5}
REGISTERS = {
    0x40001000: 0x00F01D83,  # The magic value by which esptool recognises a classic ESP32.
    0x3FF40014: 347,  # The UART's divider, for a 40 MHz crystal.
    0x3FF42080: 0x1640EF,  # The JEDEC ID of a 4 MB flash chip, on ESP32.
    0x60002058: 0x1640EF,  # The same, on C3.
}
MAC_REGISTERS = (0x3FF5A004, 0x60008844)  # The eFuse word with the end of the MAC address, on ESP32 and C3.
C3_WATCHDOG_CONFIG = 0x60008090  # RTC_CNTL_WDTCONFIG0_REG, whose top bit starts the watchdog.
# The commands of esptool's serial protocol.
MEM_END, SYNC, WRITE_REG, READ_REG = 0x06, 0x08, 0x09, 0x0A
DEFLATE_BEGIN, DEFLATE_DATA, MD5, SECURITY_INFO, ERASE = 0x10, 0x11, 0x13, 0x14, 0xD0


class Bootloader:
    """Answers SLIP frames as the ROM does, and after MEM_END as the stub that esptool uploads."""

    def __init__(self, chip, flash, mac):
        self.chip, self.flash = chip, flash
        self._registers = REGISTERS | dict.fromkeys(MAC_REGISTERS, mac)
        self.erased = self.watchdog_started = False
        self._unread = b""

    def receive(self, data):
        *frames, self._unread = (self._unread + data).split(b"\xc0")
        requests = [
            frame.replace(b"\xdb\xdc", b"\xc0").replace(b"\xdb\xdd", b"\xdb") for frame in frames if frame
        ]
        answers = [answer for request in requests for answer in self._answer(request[1], request[8:])]
        escaped = [answer.replace(b"\xdb", b"\xdb\xdd").replace(b"\xc0", b"\xdb\xdc") for answer in answers]
        return b"".join(b"\xc0" + answer + b"\xc0" for answer in escaped)

    def _answer(self, command, data):
        def reply(body=b"", value=0, status=b"\0\0"):
            return struct.pack("<BBHI", 1, command, len(body) + 2, value) + body + status

        words = struct.unpack("<4I", data[:16].ljust(16, b"\0"))
        if command == SYNC:
            return [reply(value=0x20120707)] * 8
        if command == READ_REG:
            return [reply(value=self._registers.get(words[0], 0))]
        if command == MEM_END:
            return [reply(), b"OHAI"]
        if command == SECURITY_INFO:
            known = self.chip != "esp32"
            return [reply(struct.pack("<12xII", CHIP_IDS[self.chip], 0)) if known else reply(status=b"\1\5")]
        if command == MD5:
            return [reply(hashlib.md5(self.flash[words[0] : words[0] + words[1]]).digest())]
        if command == WRITE_REG:
            self.watchdog_started |= words[0] == C3_WATCHDOG_CONFIG and words[1] >= 2**31
        elif command == ERASE:
            self.flash[:], self.erased = b"\xff" * FLASH_SIZE, True
        elif command == DEFLATE_BEGIN:
            self._at, self._inflater = words[3], zlib.decompressobj()
        elif command == DEFLATE_DATA:
            block = self._inflater.decompress(data[16:])
            self.flash[self._at : self._at + len(block)] = block
            self._at += len(block)
        return [reply()]


def program_image(chip, content):
    """A bootloader or application with one segment, in ESP-IDF's image format."""
    content = content.ljust(-(-len(content) // 4) * 4, b"\0")
    header = struct.pack("<BBBBIB3xH9xB", 0xE9, 1, 2, 0x20, 0x40080000, 0xEE, CHIP_IDS[chip], 1)
    body = header + struct.pack("<II", 0x40080000, len(content)) + content
    checksum = 0xEF
    for byte in content:
        checksum ^= byte
    body += bytes(15 - len(body) % 16) + bytes([checksum])
    return body + hashlib.sha256(body).digest()


def micropython_image(chip):
    """Laid out as MicroPython's: bootloader, partition table, application."""
    table = struct.pack("<2sBBII16sI", b"\xaa\x50", 1, 2, 0x9000, 0x6000, b"nvs", 0)
    table += struct.pack("<2sBBII16sI", b"\xaa\x50", 0, 0, 0x10000, 0x1F0000, b"factory", 0)
    offset = 0x1000 if chip == "esp32" else 0
    image = program_image(chip, b"bootloader").ljust(0x8000 - offset, b"\xff") + table.ljust(0x8000, b"\xff")
    return image + program_image(chip, b"MicroPython" + bytes(range(256)) * 100)
