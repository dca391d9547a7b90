"""The systemd unit that runs a gateway, and the one that runs `unpack`."""

import getpass
import sys
from pathlib import Path

from wakepost_gateway.config.schema import load_config
from wakepost_gateway.errors import UserError
from wakepost_tools.provision.certificates import Authority, served_certificates
from wakepost_tools.provision.files import read_bytes, refuse_to_overwrite, write_private

_WRITTEN_BY = "# Written by `wakepost systemd`"
_HARDENING = """\
PrivateTmp=yes
PrivateDevices=yes
ProtectProc=invisible
ProtectHostname=yes
ProtectControlGroups=yes
ProtectKernelLogs=yes
ProtectKernelModules=yes
ProtectKernelTunables=yes

NoNewPrivileges=yes
CapabilityBoundingSet={capabilities}
AmbientCapabilities={capabilities}
LockPersonality=yes
RestrictNamespaces=yes
RestrictRealtime=yes
RestrictSUIDSGID=yes
RestrictAddressFamilies=AF_INET AF_INET6 AF_UNIX AF_NETLINK
"""
_UNIT = """\
{written_by}, which replaces it. Make your changes with `systemctl edit wakepost`.
[Unit]
Description=Wakepost gateway
Wants=network-online.target
After=network-online.target
RequiresMountsFor={data}
StartLimitIntervalSec=0

[Service]
Type=notify
ExecStart={python} -P -m wakepost_tools gateway --config {config}
ExecReload=/bin/kill -HUP $MAINPID
SyslogIdentifier=wakepost
Restart=always
RestartSec=5
TimeoutStartSec=10min
WatchdogSec=60
LimitNOFILE={files}
User={user}
UMask=0077

# It can write only its data folder, and cannot read the authority's key.
ProtectSystem=strict
ProtectHome=read-only
ReadWritePaths={data}
InaccessiblePaths={hidden}
{hardening}
# The gateway asks adjtimex whether the clock is synchronised, which ProtectClock would forbid.
# With no CAP_SYS_TIME it cannot set the clock.
SystemCallArchitectures=native
SystemCallFilter=@system-service adjtimex clock_adjtime clock_adjtime64
SystemCallErrorNumber=EPERM

[Install]
WantedBy=multi-user.target
"""
_UNPACK_UNIT = """\
{written_by}, which replaces it. Make your changes with `systemctl edit wakepost-unpack`.
[Unit]
Description=Wakepost unpack
Wants=network-online.target
After=network-online.target
StartLimitIntervalSec=0

[Service]
ExecStart={python} -P -m wakepost_tools unpack {arguments}
SyslogIdentifier=wakepost-unpack
Restart=always
RestartSec=5
User={user}
UMask=0077

# It can write only its state folder.
ProtectSystem=strict
ProtectHome=read-only
{state}
{hardening}
ProtectClock=yes
SystemCallArchitectures=native
SystemCallFilter=@system-service
SystemCallErrorNumber=EPERM

[Install]
WantedBy=multi-user.target
"""
UNPACK_STATE = Path("/var/lib/wakepost-unpack")


def unit_for(config_path: Path) -> str:
    """The unit's text. The gateway runs as its configuration file's owner, so that user's commands need no sudo."""
    config = load_config(config_path)
    if not config.data_dir.is_dir():
        raise UserError(f"The data folder {config.data_dir} must exist first. Run `wakepost gateway` once.")
    ports = [listener.address.port for listener in config.listeners]
    ports += [config.web.address.port] if config.web else []
    keys = {Authority(cert.parent).key for cert in served_certificates(config)}
    return _UNIT.format(
        written_by=_WRITTEN_BY,
        python=_quoted(sys.executable),
        config=_quoted(config_path.absolute()).replace("$", "$$"),
        data=_quoted(config.data_dir.resolve()),
        hidden=" ".join(_quoted(f"-{key.resolve()}") for key in sorted(keys)),
        user=config_path.owner(),
        files=config.limits.connections + 10_000,
        hardening=_hardening(ports),
    )


def unpack_unit_for(options: list[tuple[str, object]], state: Path | None, ports: list[int]) -> str:
    """The unit's text. `unpack` runs as this user, who can read the files that `options` name."""
    options = [*options, ("--state", state or UNPACK_STATE)]
    arguments = [
        f"{name} {_quoted(value.absolute() if isinstance(value, Path) else str(value))}"
        for name, value in options
    ]
    if state is not None and not state.is_dir():
        raise UserError(
            f"The state folder {state} must exist first. Or leave out --state, to use {UNPACK_STATE}."
        )
    return _UNPACK_UNIT.format(
        written_by=_WRITTEN_BY,
        python=_quoted(sys.executable),
        arguments=" ".join(arguments).replace("$", "$$"),
        user=getpass.getuser(),
        state=f"ReadWritePaths={_quoted(state.resolve())}"
        if state
        else f"StateDirectory={UNPACK_STATE.name}",
        hardening=_hardening(ports),
    )


def write_unit(text: str, target: Path) -> None:
    """Writes the unit. It overwrites only a unit that an earlier run wrote."""
    if not (target.is_file() and read_bytes(target).startswith(_WRITTEN_BY.encode())):
        refuse_to_overwrite(target, "Choose another name with --output.")
    write_private(target, text.encode())
    target.chmod(0o644)


def _hardening(ports: list[int]) -> str:
    return _HARDENING.format(capabilities="CAP_NET_BIND_SERVICE" * any(port < 1024 for port in ports))


def _quoted(path: Path | str) -> str:
    """Quotes a path or an argument as systemd.syntax(7) requires, and escapes the % specifiers of systemd.unit(5)."""
    text = str(path)
    if not text.isprintable() or "\\" in text or '"' in text:
        raise UserError(
            f"A unit cannot hold {text!r}. Use a name with no backslash, double quote or control character."
        )
    return '"' + text.replace("%", "%%") + '"'
