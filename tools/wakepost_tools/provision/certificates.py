"""The site's certificate authority, and the gateway's certificate. Devices trust only that authority."""

import re
import socket
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    load_pem_private_key,
)
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from wakepost_gateway.config.schema import Config, Listener, rsa_file_beside
from wakepost_gateway.config.web import WebSettings
from wakepost_gateway.errors import UserError
from wakepost_tools.provision.files import read_bytes, write_private

VALID_FROM = datetime(1970, 1, 1, tzinfo=UTC)  # After a power cut, a board's clock says 2000.
NO_EXPIRY = datetime(9999, 12, 31, 23, 59, 59, tzinfo=UTC)  # RFC 5280, 4.1.2.5.
EARLIEST_PLAUSIBLE_TIME = datetime(2027, 1, 1, tzinfo=UTC)  # A clock that reads earlier has not been set yet.
SERVER_VALIDITY = timedelta(days=3650)
LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")

Key = ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey


@dataclass(frozen=True)
class Authority:
    """A certificate authority, stored as `ca.pem` and `ca.key` in the folder of the certificates it issues."""

    folder: Path

    @property
    def cert(self) -> Path:
        return self.folder / "ca.pem"

    @property
    def key(self) -> Path:
        return self.folder / "ca.key"

    def create(self, site: str) -> None:
        key = _new_key(self.key)
        name = _name(f"Wakepost {site}")
        builder = (
            _builder(name, key, NO_EXPIRY, signs_certificates=True)
            .issuer_name(name)
            .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        )
        write_private(self.cert, builder.sign(key, hashes.SHA256()).public_bytes(Encoding.PEM))

    def create_with_server(self, site: str, hosts: list[str]) -> None:
        """Writes all that a new gateway needs: the authority, and `server.pem` in EC and in RSA."""
        self.create(site)
        cert, key = self.folder / "server.pem", self.folder / "server.key"
        self.issue(cert, key, hosts)
        self.issue_rsa_beside(cert, key)

    def issue(self, cert: Path, key: Path, hosts: list[str]) -> x509.Certificate:
        """Writes a server certificate for `hosts`. An existing key is reused, so a renewal replaces one file."""
        authority, signer = read_certificate(self.cert), _read_key(self.key)
        if signer.public_key() != authority.public_key():
            raise UserError(f"{self.key} is not the key of {self.cert}. Restore the two from a backup.")
        names = x509.SubjectAlternativeName(map(_general_name, dict.fromkeys([*hosts, *LOOPBACK_NAMES])))
        expiry = max(datetime.now(UTC), EARLIEST_PLAUSIBLE_TIME) + SERVER_VALIDITY
        issued = (
            _builder(_name("gateway"), _read_key(key) if key.exists() else _new_key(key), expiry)
            .issuer_name(authority.subject)
            .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
            .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
            .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), False)
            .add_extension(names, critical=False)
            .sign(signer, hashes.SHA256())
        )
        write_private(cert, issued.public_bytes(Encoding.PEM))
        return issued

    def issue_rsa_beside(self, cert: Path, key: Path) -> x509.Certificate:
        """Writes an RSA certificate for the same hosts as `cert`, for clients that know no other kind."""
        if not rsa_file_beside(key).exists():
            _write_key(rsa_file_beside(key), rsa.generate_private_key(public_exponent=65537, key_size=2048))
        return self.issue(rsa_file_beside(cert), rsa_file_beside(key), hosts_of(cert))

    def has_issued(self, cert: Path) -> bool:
        if not self.cert.exists():
            return False
        try:
            read_certificate(cert).verify_directly_issued_by(read_certificate(self.cert))
        except (ValueError, InvalidSignature):
            return False
        return True


def served_certificates(config: Config) -> dict[Path, Path]:
    """Each certificate that the configuration names for the gateway to present, with its key."""
    servers: list[Listener | WebSettings] = [*config.listeners, *([config.web] if config.web else [])]
    return {server.cert: server.key for server in servers if server.cert and server.key}


def read_certificate(path: Path) -> x509.Certificate:
    """The first certificate in a PEM file."""
    try:
        return x509.load_pem_x509_certificate(read_bytes(path))
    except ValueError:
        raise UserError(f"{path} is not a certificate in PEM form (-----BEGIN CERTIFICATE-----).") from None


def hosts_of(cert: Path) -> list[str]:
    """The names and addresses that a certificate is valid for. New devices connect to the first."""
    try:
        names = read_certificate(cert).extensions.get_extension_for_class(x509.SubjectAlternativeName)
    except x509.ExtensionNotFound:
        return []
    return [str(name.value) for name in names.value]


def own_hosts() -> list[str]:
    """This machine's mDNS name, which still resolves if its address changes, and its bare host name."""
    name = socket.gethostname().lower().partition(".")[0]
    return [f"{name}.local", name]


def check_host(host: str) -> str:
    """Validates a host name or address, and returns it in the normal form that a certificate holds."""
    try:
        return str(ip_address(host))
    except ValueError:
        if len(host) > 253 or not re.fullmatch(r"[\w-]{1,63}(\.[\w-]{1,63})*", host, re.ASCII):
            raise UserError(f"{host!r} is not a host name. Write it like pi.local, with no port.") from None
        return host.lower()


def _general_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _builder(
    subject: x509.Name, key: Key, expiry: datetime, signs_certificates: bool = False
) -> x509.CertificateBuilder:
    """Starts a certificate, with the key usage and key identifier that strict verifiers (Python 3.13) require."""
    usage = x509.KeyUsage(
        digital_signature=not signs_certificates,
        key_cert_sign=signs_certificates,
        crl_sign=signs_certificates,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(VALID_FROM)
        .not_valid_after(expiry)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )


def _name(text: str) -> x509.Name:
    truncated = text.encode()[:64].decode(errors="ignore")
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, truncated)])


def _new_key(path: Path) -> Key:
    return _write_key(path, ec.generate_private_key(ec.SECP256R1()))


def _write_key(path: Path, key: Key) -> Key:
    write_private(path, key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
    return key


def _read_key(path: Path) -> Key:
    try:
        if isinstance(key := load_pem_private_key(read_bytes(path), password=None), Key):
            return key
    except (ValueError, TypeError):
        pass
    raise UserError(f"{path} is not an unencrypted elliptic-curve or RSA key. Restore it from a backup.")
