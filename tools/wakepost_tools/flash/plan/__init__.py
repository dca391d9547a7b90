"""Turns the user's options and device file into the files that a board should hold. Needs no board."""
