"""Board profiles, one TOML file each."""
