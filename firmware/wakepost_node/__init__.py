"""The firmware. `cycle.wake` is the way in, and `board` says what it runs over."""

VERSION = "0.1.0"

# For CPython's sake. MicroPython's compiler knows `const` by name: it inlines the value, drops the code
# that a false one guards, and keeps nothing of a name that starts with an underscore. That saves heap.
const = int
