"""One wake on unix MicroPython: `micropython -m wakepost_node.hw.unix FOLDER [SKIP_MS]`.

FOLDER is the board's file system. Its file `rtc` stands for RTC memory and the clock, so deleting it is a
power cut. SKIP_MS moves the clock on first, in place of a sleep. Each event is a line of JSON on standard
output, and the last line is `["sleep", milliseconds]`.
"""
