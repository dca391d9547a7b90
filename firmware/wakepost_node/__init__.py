"""The firmware. `cycle.wake` is the way in, and `board` says what it runs over."""

VERSION = "0.1.0"
