"""Reads `mosquitto.conf` and its included folders, and sorts each setting into its listener or bridge."""

from dataclasses import dataclass, field
from pathlib import Path

from wakepost_gateway.config.mistakes import suggest
from wakepost_tools.mosquitto.lines import Line, Notes, read_lines
from wakepost_tools.mosquitto.settings import BRIDGE_KEYS, KNOWN_KEYS, LISTENER_KEYS, SECURITY_KEYS

# Mosquitto 2.1 offers its password and ACL files as plugins too. Their options mean what the plain settings do.
_FILE_OPTIONS = {"plugin_opt_password_file": "password_file", "plugin_opt_acl_file": "acl_file"}


@dataclass
class Section:
    """The settings of one listener, one bridge or the whole broker. Of a repeated setting, the last applies."""

    heading: Line | None = None
    settings: dict[str, Line] = field(default_factory=dict)
    lines: list[Line] = field(default_factory=list)

    def add(self, line: Line) -> None:
        key = _FILE_OPTIONS.get(line.key, line.key)
        if key in ("password_file", "acl_file") and key in self.settings:
            raise line.error(f"{key} is already set in {self.settings[key].place}. Keep one of the two")
        self.settings[key] = line
        self.lines.append(line)

    def flag(self, key: str, default: bool = False) -> bool:
        return self.settings[key].flag() if key in self.settings else default

    def word(self, key: str, default: str = "") -> str:
        return self.settings[key].word if key in self.settings else default

    def every(self, *keys: str) -> list[Line]:
        return [line for line in self.lines if line.key in keys]


class MosquittoConf:
    def __init__(self, path: Path, notes: Notes) -> None:
        self.path = path
        self._notes = notes
        self.general = Section()
        self.listeners: list[Section] = []
        self.bridges: list[Section] = []
        self.lines: list[Line] = []
        self._default = Section()  # The listener that settings belong to until a file names one.
        self._global_plugins = Section()
        self._named_plugins: dict[str, Section] = {}
        self._read(path, True)
        if not self.lines:
            notes.add(None, f"{path} has no settings, so Mosquitto's defaults apply. Is it the right file?")
        # With no listener at all, Mosquitto 2 serves this machine alone.
        self.is_local_only = not self.listeners and not self._has_default_listener()
        if self.is_local_only or self._has_default_listener():
            self.listeners.insert(0, self._default)
        else:
            for line in self._default.lines:
                notes.add(line, f"{line.key} comes before any listener in its file, so it applied to none.")

    def security_of(self, listener: Section) -> Section:
        """The password file, ACL file and plugins that apply to a listener, wherever they are set."""
        sections = [self._security_scope(listener), self._global_plugins]
        for line in listener.every("plugin_use"):
            if line.word not in self._named_plugins:
                raise line.error("no plugin_load line has this name")
            sections.append(self._named_plugins[line.word])
        security = Section()
        for line in [line for section in sections for line in section.lines]:
            security.add(line)
        return security

    def file(self, line: Line) -> Path:
        """The file or folder that a setting names.

        Mosquitto starts a relative path from its working folder, which is usually that of its configuration. A path
        in a container, such as /mosquitto/config/passwd, is looked for there too.
        """
        folder = self.path.parent
        texts = [line.value, line.value.split(" #")[0].rstrip(), line.value.strip('"')]
        for path in [base / text for text in texts for base in (folder, Path())]:
            if path.exists():
                return path
        parts = Path(line.value).parts
        for path in [folder.joinpath(*parts[start:]) for start in range(1, len(parts))]:
            if path.exists():
                self._notes.add(
                    line, f"{line.value} is not on this machine, so {path} was used in its place."
                )
                return path
        raise line.error(f"there is no {line.value}. Copy it here, or correct the path")

    def _read(self, path: Path, is_main: bool) -> None:
        listener, bridge, plugin = self._default, None, None
        for line in read_lines(path):
            key = line.key
            _check_key(line)
            self.lines.append(line)
            if key == "include_dir":
                self._include(line, is_main)
            elif key == "listener":
                self.listeners.append(listener := Section(line))
            elif key == "connection":
                self.bridges.append(bridge := Section(line))
            elif key in BRIDGE_KEYS:
                if bridge is None:
                    raise line.error(f"{key} belongs to a bridge, so it must follow a `connection` line")
                bridge.add(line)
            elif key in ("port", "bind_address"):
                self._default.add(line)
            elif key in LISTENER_KEYS:
                listener.add(line)
            elif key == "plugin_load":
                plugin = self._named_plugins[line.word] = Section()
                plugin.add(line)
            elif key in ("plugin", "auth_plugin", "global_plugin"):
                plugin = self._global_plugins if key == "global_plugin" else self._security_scope(listener)
                plugin.add(line)
            elif key in _FILE_OPTIONS:
                if plugin is None:
                    raise line.error(f"{key} must follow the line that loads its plugin")
                plugin.add(line)
            elif key in SECURITY_KEYS:
                self._security_scope(listener).add(line)
            elif (
                key == "per_listener_settings"
                and line.flag()
                and self.general.settings.keys() & SECURITY_KEYS
            ):
                raise line.error("per_listener_settings must come before the settings that it applies to")
            else:
                self.general.add(line)

    def _security_scope(self, listener: Section) -> Section:
        return listener if self.general.flag("per_listener_settings") else self.general

    def _include(self, line: Line, is_main: bool) -> None:
        if not is_main:
            self._notes.add(line, "Mosquitto ignores include_dir in an included file, and so did the import.")
            return
        files = [path for path in self.file(line).iterdir() if path.suffix == ".conf" and path.is_file()]
        for path in sorted(files, key=lambda path: (path.name.lower(), path.name)):
            self._read(path, False)

    def _has_default_listener(self) -> bool:
        settings = self._default.settings
        if "port" in settings or "bind_address" in settings:
            return True
        port_is_taken = any(each.heading and each.heading.word == "1883" for each in self.listeners)
        return not port_is_taken and bool(settings.keys() & {"certfile", "password_file", "protocol"})


def _check_key(line: Line) -> None:
    """Mosquitto refuses an unknown setting too. It may be a misspelt one that was meant to restrict access."""
    if line.key not in KNOWN_KEYS and not line.key.startswith(("plugin_opt_", "auth_opt_")):
        advice = suggest(line.key[:100], KNOWN_KEYS)
        if not advice.endswith("?"):
            raise line.error(
                "this is not a setting of Mosquitto 1.6 to 2.1. Correct it, or put a # before it"
            )
        raise line.error(f"this is not a setting of Mosquitto 1.6 to 2.1. {advice}")
