"""A real gateway that listens on all four transports, and certificates for its clients."""

import re
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from host_tests.support.programs.paho import Paho
from host_tests.support.programs.processes import eventually, gateway_server
from wakepost_tools.provision.certificates import Authority, read_certificate

SCHEMES = ["mqtt", "mqtts", "ws", "wss"]


class AllTransportsGateway:
    """A context manager that runs the gateway. `server` is its process, and `urls` maps each scheme to a listener."""

    def __init__(self, folder, settings="", anonymous=True, origins=()):
        self.authority = Authority(folder)
        self.authority.create("tests")
        self.authority.issue(folder / "server.pem", folder / "server.key", [])
        tls = 'cert = "server.pem"\nkey = "server.key"\nclient_ca = "ca.pem"\n'
        listeners = [
            f'[[listeners]]\nurl = "{scheme}://127.0.0.1:0"\nanonymous = {str(anonymous).lower()}\n{more}'
            for scheme, more in [("mqtts", tls), ("ws", f"origins = {list(origins)}\n"), ("wss", tls)]
        ]
        self.server = gateway_server(folder, "".join(listeners) + settings, anonymous=anonymous)

    def __enter__(self):
        self.server.start()
        eventually(lambda: "listening on wss" in self.server.log)
        self.urls = {
            scheme: url for url, scheme in re.findall(r"listening on ((\w+)://\S+)", self.server.log)
        }
        return self

    def __exit__(self, *error):
        self.server.kill()

    def port(self, scheme):
        return int(self.urls[scheme].rpartition(":")[2])

    def paho(self, scheme, *arguments, **options):
        return Paho(self.urls[scheme], *arguments, ca=str(self.authority.cert), **options)


def client_certificate(authority, name):
    """Returns the paths of a new certificate and its key."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    certificate = x509.CertificateBuilder(
        issuer_name=read_certificate(authority.cert).subject,
        subject_name=x509.Name.from_rfc4514_string(f"CN={name}"),
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=now - timedelta(days=1),
        not_valid_after=now + timedelta(days=1),
    ).sign(serialization.load_pem_private_key(authority.key.read_bytes(), None), hashes.SHA256())
    paths, pem = (
        (authority.folder / f"{name}.pem", authority.folder / f"{name}.key"),
        serialization.Encoding.PEM,
    )
    paths[0].write_bytes(certificate.public_bytes(pem))
    paths[1].write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    return tuple(map(str, paths))
