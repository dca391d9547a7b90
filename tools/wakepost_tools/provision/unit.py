"""The systemd unit that runs a gateway."""

import sys
from pathlib import Path

from wakepost_gateway.config.schema import load_config
from wakepost_gateway.errors import UserError
from wakepost_tools.provision.certificates import Authority, served_certificates
from wakepost_tools.provision.files import read_bytes, refuse_to_overwrite, write_private

_HEADING = (
    "# Written by `wakepost systemd`, which replaces it. Make your changes with `systemctl edit wakepost`.\n"
)
_UNIT = """\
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

# The gateway asks adjtimex whether the clock is synchronised, which ProtectClock would forbid.
# With no CAP_SYS_TIME it cannot set the clock.
SystemCallArchitectures=native
SystemCallFilter=@system-service adjtimex clock_adjtime clock_adjtime64
SystemCallErrorNumber=EPERM

[Install]
WantedBy=multi-user.target
"""


def unit_for(config_path: Path) -> str:
    """The unit's text. The gateway runs as its configuration file's owner, so that user's commands need no sudo."""
    config = load_config(config_path)
    if not config.data_dir.is_dir():
        raise UserError(f"The data folder {config.data_dir} must exist first. Run `wakepost gateway` once.")
    ports = [listener.address.port for listener in config.listeners]
    ports += [config.web.address.port] if config.web else []
    keys = {Authority(cert.parent).key for cert in served_certificates(config)}
    return _HEADING + _UNIT.format(
        python=_quoted(sys.executable),
        config=_quoted(config_path.absolute()).replace("$", "$$"),
        data=_quoted(config.data_dir.resolve()),
        hidden=" ".join(_quoted(f"-{key.resolve()}") for key in sorted(keys)),
        user=config_path.owner(),
        files=config.limits.connections + 10_000,
        capabilities="CAP_NET_BIND_SERVICE" if min(ports) < 1024 else "",
    )


def write_unit(config_path: Path, target: Path) -> None:
    """Writes the unit. It overwrites only a unit that an earlier run wrote."""
    if not (target.is_file() and read_bytes(target).startswith(_HEADING.encode())):
        refuse_to_overwrite(target, "Choose another name with --output.")
    write_private(target, unit_for(config_path).encode())
    target.chmod(0o644)


def _quoted(path: Path | str) -> str:
    """Quotes a path as systemd.syntax(7) requires, and escapes the % specifiers of systemd.unit(5)."""
    text = str(path)
    if not text.isprintable() or "\\" in text or '"' in text:
        raise UserError(f"systemd cannot use the path {text!r}. Move the folder to one with a plainer name.")
    return '"' + text.replace("%", "%%") + '"'
