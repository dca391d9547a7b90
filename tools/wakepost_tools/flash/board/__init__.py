"""Talks to a board over its serial port: finds it, writes MicroPython, and copies files to it."""
