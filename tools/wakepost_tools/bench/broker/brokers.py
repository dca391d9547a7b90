"""Starts each broker with the settings for a workload."""

import ssl
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from argon2 import PasswordHasher

from wakepost_gateway.store.accounts import Device, User, digest
from wakepost_gateway.store.folder import DataFolder
from wakepost_tools.bench import servers
from wakepost_tools.bench.broker.load import SECRET
from wakepost_tools.bench.broker.workloads import SITE, Workload, device_name
from wakepost_tools.bench.servers import Server
from wakepost_tools.programs import find_program
from wakepost_tools.provision.certificates import Authority


@contextmanager
def wakepost(folder: Path, workload: Workload, wrapper: Sequence[str] = ()) -> Iterator[Server]:
    """Runs the gateway with its default settings."""
    port, tls = servers.free_port(), _set_up_tls(folder, workload)
    settings = f'site = "{SITE}"\n[[listeners]]\nurl = "{workload.scheme}://127.0.0.1:{port}"\n'
    settings += 'cert = "server.pem"\nkey = "server.key"\n' if tls else ""
    if workload.login:
        with DataFolder(folder / "data").edit_accounts() as accounts:
            accounts.devices = {device_name(n): Device(digest(SECRET)) for n in range(workload.devices)}
            accounts.users["subscriber-0"] = User(PasswordHasher().hash(SECRET), ("#",))
    else:
        settings += "anonymous = true\n"
    with servers.gateway(folder, port, settings, wrapper) as server:
        yield replace(server, tls=tls)


@contextmanager
def mosquitto(folder: Path, workload: Workload) -> Iterator[Server]:
    """Runs Mosquitto, tuned for speed and with no persistence."""
    port, tls = servers.free_port(), _set_up_tls(folder, workload)
    settings = f"listener {port} 127.0.0.1\n"
    settings += "certfile server.pem\nkeyfile server.key\n" if tls else ""
    settings += "protocol websockets\n" if workload.scheme == "ws" else ""
    if workload.login:
        names = ["subscriber-0", *map(device_name, range(workload.devices))]
        settings += write_mosquitto_passwords(folder, names)
    else:
        settings += "allow_anonymous true\n"
    with servers.mosquitto(folder, port, settings) as server:
        yield replace(server, tls=tls)


def write_mosquitto_passwords(folder: Path, names: list[str]) -> str:
    """Gives each name the password `SECRET`, and returns the setting that names the file."""
    (folder / "passwords").write_text("".join(f"{name}:{SECRET.decode()}\n" for name in names))
    hasher = find_program("mosquitto_passwd", "It comes with Mosquitto.")
    subprocess.run([hasher, "-U", "passwords"], cwd=folder, check=True, capture_output=True)
    return "password_file passwords\n"


def _set_up_tls(folder: Path, workload: Workload) -> ssl.SSLContext | None:
    """For a TLS workload, writes the broker's certificate and returns a client context that trusts it."""
    if workload.scheme != "mqtts":
        return None
    authority = Authority(folder)
    authority.create(SITE)
    authority.issue(folder / "server.pem", folder / "server.key", [])
    return ssl.create_default_context(cafile=authority.cert)
