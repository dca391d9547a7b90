"""Renewing the gateway's certificate. The authority stays, so no device needs touching."""

from pathlib import Path

from cryptography import x509

from wakepost_gateway.config.schema import Config
from wakepost_gateway.errors import UserError
from wakepost_tools.provision.certificates import (
    Authority,
    check_host,
    hosts_of,
    own_hosts,
    served_certificates,
)
from wakepost_tools.provision.files import check_owner


def renew(config: Config, more_hosts: list[str]) -> dict[Path, x509.Certificate]:
    """Every old name stays, since some device may be using it. New ones go first, for new devices."""
    hosts = [check_host(host) for host in more_hosts]
    renewed = {}
    for cert, key in served_certificates(config).items():
        authority = Authority(cert.parent)
        if authority.has_issued(cert) if cert.exists() else authority.cert.exists():
            check_owner(cert.parent)
            renewed[cert] = authority.issue(
                cert, key, hosts + (hosts_of(cert) if cert.exists() else own_hosts())
            )
    if not renewed:
        raise UserError(
            "No listener has a certificate from a ca.pem beside it, as `wakepost init` makes. "
            "Renew yours where you got it, and then send the gateway SIGHUP."
        )
    return renewed
