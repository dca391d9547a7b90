"""`wakepost init`: creates a new gateway's configuration, certificates and first login."""

import secrets
from dataclasses import dataclass
from pathlib import Path
from textwrap import indent

import tomlkit

from wakepost_gateway.config.bridge import MIN_BUDGET
from wakepost_gateway.config.reader import read_table
from wakepost_gateway.config.schema import Config
from wakepost_gateway.config.units import parse_size
from wakepost_gateway.errors import UserError
from wakepost_gateway.store.accounts import User
from wakepost_gateway.store.folder import DataFolder
from wakepost_tools.provision.accounts import hash_password
from wakepost_tools.provision.certificates import Authority, check_host, own_hosts
from wakepost_tools.provision.files import read_bytes, refuse_to_overwrite, write_private

FIRST_USER = "admin"
PASSWORD_FILE = "admin.password"
CLOUD_PASSWORD_FILE = "cloud.password"

_TEMPLATE = """\
# Wakepost's gateway. Paths start from this file's folder. After a change, run `wakepost gateway --check`.
site = {site}  # Topics are <site>/<device>/<type>.
data_dir = "data"

# For the network: TLS, and every client logs in.
[[listeners]]
url = "mqtts://0.0.0.0:8883"
cert = "certs/server.pem"
key = "certs/server.key"

# For programs on this machine. They log in too, unless you add anonymous = true.
[[listeners]]
url = "mqtt://127.0.0.1:1883"

# The dashboard. For the network, use "https://0.0.0.0:8443" with the cert and key above.
[web]
url = "http://127.0.0.1:8080"

# Who is told of alarms and faults, by any Apprise URL. Try it with `wakepost notify test`.
# [[notify]]
# url = "ntfys://a-topic-that-nobody-can-guess"

# The cloud broker. Readings wait on disk while it is out of reach.
{bridge}"""
_NO_BRIDGE = """\
# [bridge]
# urls = ["mqtts://broker.example.com:8883"]
# username = "gateway"
# password_file = "cloud.password"
"""


@dataclass
class CloudOptions:
    """How to reach the cloud broker, as the user gave it. With no URLs there is no bridge."""

    urls: list[str]
    username: str | None
    password: str | None
    files: dict[str, Path | None]  # By their keys in [bridge]: ca, cert and key.
    budget: str | None = None
    budget_day: int | None = None


def check_unused(config_path: Path, command: str = "init") -> None:
    """Raises `UserError` if any file that `initialise` would write exists."""
    folder = config_path.parent
    advice = f"Run `wakepost {command}` in another folder, or move this out of the way."
    for path in (
        config_path,
        folder / "certs",
        folder / "data",
        folder / PASSWORD_FILE,
        folder / CLOUD_PASSWORD_FILE,
    ):
        refuse_to_overwrite(path, advice)


def new_admin() -> tuple[User, bytes]:
    """The first login, and the contents of its password file."""
    password = secrets.token_urlsafe(15)
    return User(hash_password(password), ("#", "$SYS/#"), ("#",)), f"{password}\n".encode()


def initialise(config_path: Path, site: str, hosts: list[str], cloud: CloudOptions) -> Config:
    """Writes the gateway's folder, after checking all the arguments."""
    folder = config_path.absolute().parent
    bridge, files = _bridge(cloud)
    text = _TEMPLATE.format(site=tomlkit.item(site).as_string(), bridge=bridge)
    config = read_table(tomlkit.loads(text).unwrap(), Config, "Nothing was written", folder)
    hosts = [check_host(host) for host in hosts] + own_hosts()
    check_unused(config_path)

    Authority(folder / "certs").create_with_server(site, hosts)
    with DataFolder(config.data_dir).edit_accounts() as accounts:
        accounts.users[FIRST_USER], files[PASSWORD_FILE] = new_admin()
    files[config_path.name] = text.encode()
    for name, content in files.items():
        write_private(folder / name, content)
    return config


def _bridge(cloud: CloudOptions) -> tuple[str, dict[str, bytes]]:
    """The text of the `[bridge]` table, and the files that it names. They are copied so that backups hold them."""
    table: dict[str, object] = {"username": cloud.username} if cloud.username else {}
    files = {}
    if cloud.password:
        table["password_file"] = name = CLOUD_PASSWORD_FILE
        files[name] = f"{cloud.password}\n".encode()
    for key, path in cloud.files.items():
        if path:
            table[key] = name = f"certs/cloud-{key}.pem"
            files[name] = read_bytes(path)
    budget = _budget(cloud)
    if cloud.urls:
        return tomlkit.dumps({"bridge": {"urls": cloud.urls, **table}}) + budget, files
    if table:
        raise UserError("The cloud's credentials need its address too. Add --cloud URL.")
    return _NO_BRIDGE + indent(budget, "# "), {}


def _budget(cloud: CloudOptions) -> str:
    """The lines of `[bridge]` that set the budget, if there is one."""
    if cloud.budget is None:
        if cloud.budget_day is not None:
            raise UserError('--budget-day needs a budget. Add one, such as --budget "50 MB".')
        return ""
    try:
        if parse_size(cloud.budget) < MIN_BUDGET:
            raise ValueError(f'{cloud.budget!r} is under 1 kB. Give its unit, as in "50 MB"')
    except ValueError as error:
        raise UserError(f"--budget: {error}.") from None
    return (
        f'budget = "{" ".join(cloud.budget.split())}"  # A month, as the carrier bills it. Alarms are never held.\n'
        f"budget_day = {cloud.budget_day or 1}  # When the billing month begins, in UTC.\n"
    )
