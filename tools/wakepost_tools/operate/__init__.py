"""Implements the commands that operate a running gateway, all through its JSON API."""
