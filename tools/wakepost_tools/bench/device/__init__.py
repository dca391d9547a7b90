"""`wakepost bench device`: the firmware beside umqtt.simple, on real MicroPython."""
