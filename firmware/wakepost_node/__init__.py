"""The firmware. `cycle.wake` runs one wake, on the hardware interface that `board` defines.

`storage` holds what outlasts a wake, `sensing` adds messages to it, and `reporting` sends them through `mqtt`.
"""

VERSION = "0.1.0"

# This definition is for CPython. MicroPython's compiler recognises `const` by name: it inlines the value, drops
# the code that a false one guards, and stores no name that starts with an underscore. That saves heap.
const = int
