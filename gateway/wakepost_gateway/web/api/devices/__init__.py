"""The endpoints for devices: their list, their commands, their settings and their updates."""
