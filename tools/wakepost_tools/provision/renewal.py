"""Renews the gateway's certificate. The authority stays the same, so no device needs to change."""

from pathlib import Path

from cryptography import x509

from wakepost_gateway.config.schema import Config, rsa_file_beside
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
    """Reissues each certificate that came from the site's authority, and returns them by path.

    Every old name stays, since a device may be using it. `more_hosts` go first, so that new devices use them.
    A listener's certificate gets an RSA one beside it, if it has none yet.
    """
    hosts = [check_host(host) for host in more_hosts]
    renewed = {}
    for cert, key in served_certificates(config).items():
        authority = Authority(cert.parent)
        if authority.has_issued(cert) if cert.exists() else authority.cert.exists():
            check_owner(cert.parent)
            renewed[cert] = authority.issue(
                cert, key, hosts + (hosts_of(cert) if cert.exists() else own_hosts())
            )
            if any(listener.cert == cert for listener in config.listeners):
                renewed[rsa_file_beside(cert)] = authority.issue_rsa_beside(cert, key)
    if not renewed:
        raise UserError(
            "No listener has a certificate from a ca.pem beside it, as `wakepost init` makes. "
            "Renew yours where you got it, and then send the gateway SIGHUP."
        )
    return renewed
