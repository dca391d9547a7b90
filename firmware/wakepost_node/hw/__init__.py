"""The real hosts: the ESP32 and unix MicroPython. Only these import `machine`, `network`, `socket` and `time`."""
