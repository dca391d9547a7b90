"""Decides who may use each listener, and merges the listeners' users into one set of accounts."""

from dataclasses import dataclass, field
from functools import cache

from msgspec import structs

from wakepost_gateway.config.rights import Rights, Rules
from wakepost_gateway.store.accounts import ANY_PASSWORD, NO_PASSWORD, User
from wakepost_tools.mosquitto.access_files import AclFile, read_password_file
from wakepost_tools.mosquitto.conf import MosquittoConf, Section
from wakepost_tools.mosquitto.lines import Notes

BRIDGE_STATE = "$SYS/broker/connection/+/state"


@dataclass
class Access:
    """Who could use one listener. `anonymous` and `guests` are as in `[[listeners]]`."""

    anonymous: bool | Rights = False
    guests: bool | Rights = False
    users: dict[str, User] = field(default_factory=dict)


class Logins:
    def __init__(self, conf: MosquittoConf, dollar_filters: list[str], notes: Notes) -> None:
        """With no ACL file, users get `#` and also `dollar_filters`, which `#` does not match."""
        self._conf = conf
        self._notes = notes
        self._read_acl = cache(AclFile)
        self._read_passwords = cache(read_password_file)
        everything = ("#", *dollar_filters)
        self._unlimited = Rights(
            read=(*everything, "$SYS/#"), write=(*everything, BRIDGE_STATE), patterns=Rules()
        )
        self.users: dict[str, User] = {}
        self.acl_filters: set[str] = set()

    def add_listener(self, name: str, listener: Section) -> Access:
        access = self._access_of(listener)
        for user_name, user in access.users.items():
            merged = _merge(self.users.get(user_name), user, name)
            if merged is not None:
                self.users[user_name] = merged
                continue
            access.guests = False  # Or the user would get in as one, without its own denials.
            self._notes.add(
                listener.heading,
                f"{user_name} has another password or other rights on an earlier listener, so it cannot log in on "
                "this one, nor can names without an account. Give it a second login with `wakepost user add`.",
            )
        return access

    def allow_everywhere(self, listener_count: int) -> None:
        """Lets the users whose password works on every listener also use the dashboard, and any new listener."""
        for name, user in self.users.items():
            if len(user.listeners) == listener_count and user.password_hash not in (
                ANY_PASSWORD,
                NO_PASSWORD,
            ):
                self.users[name] = structs.replace(user, listeners=())

    def _access_of(self, listener: Section) -> Access:
        conf, security = self._conf, self._conf.security_of(listener)
        acl_line, password_line = security.settings.get("acl_file"), security.settings.get("password_file")
        acl = self._read_acl(conf.file(acl_line)) if acl_line else None
        self.acl_filters.update(acl.filters if acl else ())
        name_is_client_id = listener.flag("use_username_as_clientid")
        allows_anonymous = listener.flag(
            "listener_allow_anonymous",
            security.flag("allow_anonymous", conf.is_local_only and not password_line),
        )

        def rights_of(name: str | None) -> Rights:
            return acl.rights_of(name, name_is_client_id) if acl else self._unlimited

        access, hashes = Access(), {}
        by_certificate = listener.flag("use_identity_as_username")
        if by_certificate or (allows_anonymous and not password_line):  # Mosquitto checked no password.
            access.guests = rights_of("") if acl else True
            hashes = dict.fromkeys(acl.users if acl else (), NO_PASSWORD if by_certificate else ANY_PASSWORD)
        elif password_line:
            hashes = self._read_passwords(conf.file(password_line), self._notes)
        elif "allow_anonymous" not in security.settings:
            self._notes.add(
                listener.heading,
                "with neither a password file nor allow_anonymous, Mosquitto 2 let nobody in, and 1.6 everybody. "
                "For the latter, add `allow_anonymous true` and import again.",
            )
        if allows_anonymous and not by_certificate and not name_is_client_id:
            access.anonymous = rights_of(None) if acl else True
        for name, hashed in hashes.items():
            rights = rights_of(name)
            access.users[name] = User(hashed, rights.read, rights.write, rights.deny, rights.patterns)
        return access


def _merge(old: User | None, new: User, listener: str) -> User | None:
    """The account that serves one more listener, or None if one account cannot serve both."""
    if old is None:
        return structs.replace(new, listeners=(listener,))
    hashes = {old.password_hash, new.password_hash} - {NO_PASSWORD} or {NO_PASSWORD}
    if len(hashes) > 1 or old.rights != new.rights:
        return None
    return structs.replace(old, password_hash=hashes.pop(), listeners=(*old.listeners, listener))
