"""Adding and removing devices, groups and users. Each change reaches a running gateway at once."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager

from wakepost_gateway.config.mistakes import suggest
from wakepost_gateway.config.schema import Config
from wakepost_gateway.errors import UserError
from wakepost_gateway.fleet.selector import Selector
from wakepost_gateway.store.accounts import Accounts, Device, User, digest
from wakepost_gateway.store.folder import DataFolder
from wakepost_tools.api import NO_LIMIT, Api, NotRunning, reload_gateway
from wakepost_tools.provision.files import check_owner
from wakepost_tools.provision.provisioning import check_name

MIN_PASSWORD_LENGTH = 8
MAX_GROUPS = 500
MAX_NAMES_SUGGESTED = 10

_FIXED_ADVICE = "For a login that a device cannot change, add --fixed."


@contextmanager
def editing(config: Config) -> Iterator[Accounts]:
    """Yields the accounts to change. Afterwards it saves them, and makes a running gateway reload them."""
    check_owner(config.data_dir)
    with DataFolder(config.data_dir).edit_accounts() as accounts:
        yield accounts
    reload_gateway(config)


def read_accounts(config: Config) -> Accounts:
    return DataFolder(config.data_dir).read_accounts()


def check_device(accounts: Accounts, name: str, secret: str, replace: bool) -> None:
    """Raises `UserError` if the name is a user's, or is another device's and `replace` is not set."""
    if name in accounts.users:
        raise UserError(f"{name} is the name of a user. Choose another for the device.")
    if accounts.devices.get(name) not in (None, _device(secret)) and not replace:
        raise UserError(
            f"There is already a device called {name}. Choose another name, "
            "or add --replace to give it a new secret, which locks out the board that has the old one."
        )


def add_device(accounts: Accounts, name: str, secret: str, replace: bool) -> None:
    check_device(accounts, name, secret, replace)
    accounts.devices[name] = _device(secret)


def remove_devices(config: Config, names: list[str], purge: bool = False) -> list[str]:
    """Decommissions devices, whether or not the gateway runs. Returns those that it knew of."""
    try:
        return list(Api(config).post("devices/remove", names=names, purge=purge)["known"])
    except NotRunning:
        return remove_while_stopped(config, names, purge)


def remove_while_stopped(config: Config, names: list[str], purge: bool) -> list[str]:
    import asyncio

    from wakepost_gateway.process.app import open_gateway

    async def remove() -> list[str]:
        async with open_gateway(config) as gateway:
            return await gateway.remove_devices(names, purge)

    return asyncio.run(remove())


def join_groups(accounts: Accounts, devices: Collection[str], groups: Iterable[str]) -> None:
    for group in groups:
        check_name(group, "group")
        if devices:
            accounts.groups.setdefault(group, set()).update(devices)
    if len(accounts.groups) > MAX_GROUPS:
        raise UserError(f"There may be at most {MAX_GROUPS} groups.")


def select(config: Config, selector: Selector) -> set[str]:
    """The selected devices. If the gateway is stopped, only those that have a credential or a group are known."""
    try:
        _, devices = Api(config).get_list("devices", limit=NO_LIMIT, fresh=True, **selector.as_arguments())
        return {each["name"] for each in devices}
    except NotRunning:
        accounts = read_accounts(config)
        return selector.pick(set(accounts.devices).union(*accounts.groups.values()), accounts.groups)


def check_user_name(name: str) -> None:
    """The rule for a name that can be chosen freely."""
    check_name(name, "user", _FIXED_ADVICE)


def check_user(accounts: Accounts, name: str, user: User, replace: bool) -> None:
    if not name or not name.isprintable():
        raise UserError(f"{name!r} cannot be a user's name: it is empty, or holds a control character.")
    try:
        user.rights.check()
    except ValueError as error:
        raise UserError(f"{error}.") from None
    if name in accounts.devices:
        raise UserError(f"{name} is the name of a device. Choose another for the user.")
    if name in accounts.users and not replace:
        raise UserError(
            f"There is already a user called {name}. Add --replace to set its password and rights."
        )


def hash_password(password: str, fixed: bool = False) -> str:
    """A `fixed` password is built into a device, so it is taken however short it is."""
    from argon2 import PasswordHasher

    if len(password) < MIN_PASSWORD_LENGTH and not fixed:
        raise UserError(f"A password needs at least {MIN_PASSWORD_LENGTH} characters. {_FIXED_ADVICE}")
    # A check then takes 19 MB, where the library's default of 64 MB is too much for a busy gateway of 256 MB.
    return PasswordHasher(time_cost=4, memory_cost=19_456, parallelism=1).hash(password)


def add_user(accounts: Accounts, name: str, user: User, replace: bool) -> None:
    check_user(accounts, name, user, replace)
    accounts.users[name] = user


def no_such_account(kind: str, name: str, names: list[str]) -> UserError:
    """The error for a name that does not exist, with a suggestion. `kind` is "device", "group" or "user"."""
    advice = suggest(name, names)
    if not names or (len(names) > MAX_NAMES_SUGGESTED and not advice.endswith("?")):
        advice = f"`wakepost {kind} list` shows them all."
    return UserError(f"There is no {kind} called {name!r}. {advice}")


def _device(secret: str) -> Device:
    return Device(digest(secret.encode()))
