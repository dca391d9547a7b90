"""The gateway's configuration, and the reading of every TOML file that users type."""
