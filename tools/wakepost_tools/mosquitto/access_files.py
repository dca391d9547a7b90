"""Reads Mosquitto's password file and ACL file."""

from collections import defaultdict
from pathlib import Path

from wakepost_gateway.broker.auth.rules import literal
from wakepost_gateway.config.rights import Rights, Rules
from wakepost_gateway.mqtt.reasons import ProtocolError
from wakepost_gateway.mqtt.topics import check_filter
from wakepost_gateway.net.passwords import is_password_hash
from wakepost_tools.mosquitto.lines import Line, Notes, read_lines

_ACCESS = {"read": ["read"], "write": ["write"], "readwrite": ["read", "write"], "deny": ["deny"]}

_Filters = dict[str, list[str]]  # By "read", "write" and "deny".


def read_password_file(path: Path, notes: Notes) -> dict[str, str]:
    """Returns each user's hash. Like Mosquitto, it leaves out a line that it cannot use."""
    hashes: dict[str, str] = {}
    for line in read_lines(path):
        name, _, hashed = (part.strip() for part in line.text.partition(":"))
        if not name or not is_password_hash(hashed):
            advice = "`mosquitto_passwd -U` hashes plain passwords, and `wakepost user add` adds a login"
            notes.add(line, f"this is not NAME:HASH, so nobody could log in with it. {advice}.")
        elif name in hashes:
            notes.add(line, f"{name} is already in this file, and keeps the first password.")
        else:
            hashes[name] = hashed
    return hashes


class AclFile:
    def __init__(self, path: Path) -> None:
        self._by_user: dict[str | None, _Filters] = {}  # Under None, the lines for anonymous clients.
        self._patterns: _Filters = defaultdict(list)
        self.filters: list[str] = []
        user = None
        for line in read_lines(path):
            if line.key == "user":
                user = line.value
            elif line.key in ("topic", "pattern"):
                kinds, topic_filter = _access_and_filter(line)
                self.filters.append(topic_filter)
                for kind in kinds:
                    if line.key == "pattern":
                        self._patterns[kind].append(topic_filter)
                    else:
                        self._by_user.setdefault(user, defaultdict(list))[kind].append(literal(topic_filter))
            else:
                raise line.error("a line of an ACL file must start with user, topic or pattern")

    @property
    def users(self) -> list[str]:
        return [name for name in self._by_user if name is not None]

    def rights_of(self, user: str | None, name_is_client_id: bool) -> Rights:
        """None is a client that gives no name. A name with no lines of its own has the patterns alone."""
        patterns = {
            kind: tuple(each.replace("%c", "%u") if name_is_client_id else each for each in filters)
            for kind, filters in self._patterns.items()
        }
        own = {kind: tuple(filters) for kind, filters in self._by_user.get(user, {}).items()}
        return Rights(**own, patterns=Rules(**patterns))


def _access_and_filter(line: Line) -> tuple[list[str], str]:
    *access, topic_filter = line.value.split(maxsplit=1)
    if access and access[0] not in _ACCESS:
        raise line.error(f"the access must be read, write, readwrite or deny, and not {access[0]!r}")
    try:
        check_filter(topic_filter)
    except ProtocolError as error:
        raise line.error(error.detail) from None
    return _ACCESS[access[0] if access else "readwrite"], topic_filter
