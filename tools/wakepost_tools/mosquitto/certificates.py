"""Gathers the certificates and keys that Mosquitto's settings name, to be copied into the gateway's folder."""

import re

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding

from wakepost_tools.mosquitto.conf import MosquittoConf, Section
from wakepost_tools.mosquitto.lines import Line, Notes
from wakepost_tools.provision.files import read_bytes


class Certificates:
    def __init__(self, conf: MosquittoConf, notes: Notes) -> None:
        self._conf = conf
        self._notes = notes
        self.files: dict[str, bytes] = {}  # By their paths in the gateway's folder.

    def authorities(self, section: Section, prefix: str, target: str) -> str | None:
        """Joins `cafile` and `capath` into one file, and returns its path, if the section has either."""
        pem = b""
        if line := section.settings.get(f"{prefix}cafile"):
            pem += read_bytes(self._conf.file(line)) + b"\n"
        if line := section.settings.get(f"{prefix}capath"):
            for path in sorted(self._conf.file(line).iterdir()):
                if re.fullmatch(r"[0-9a-f]{8}\.\d+", path.name):  # OpenSSL trusts only these names.
                    pem += read_bytes(path) + b"\n"
        return self._add(target, pem) if pem else None

    def pair(self, cert: Line, key: Line, target: str, authorities: str | None = None) -> dict[str, str]:
        """Returns the settings `cert` and `key`. `target` is the path for the copies, without a suffix."""
        cert_path, key_path = self._conf.file(cert), self._conf.file(key)
        full_chain = cert_path.with_name("fullchain.pem")
        if cert_path.is_symlink() and full_chain.exists():  # certbot renews these in place.
            return {"cert": str(full_chain.absolute()), "key": str(key_path.absolute())}
        pem = read_bytes(cert_path)
        try:
            chain = x509.load_pem_x509_certificates(pem)
            if authorities is not None and len(chain) == 1:
                pem += _intermediates(chain[0], x509.load_pem_x509_certificates(self.files[authorities]))
        except ValueError:
            raise cert.error("this certificate, or its authority's, is not in PEM form") from None
        self._notes.add(
            cert, f"this is copied to {target}.pem, with its key. When you renew it, replace the copies."
        )
        return {
            "cert": self._add(f"{target}.pem", pem),
            "key": self._add(f"{target}.key", read_bytes(key_path)),
        }

    def _add(self, path: str, content: bytes) -> str:
        self.files[path] = content
        return path


def _intermediates(certificate: x509.Certificate, authorities: list[x509.Certificate]) -> bytes:
    """Mosquitto completes a lone certificate's chain from its `cafile`, and clients rely on that."""
    by_subject = {each.subject: each for each in authorities if each.subject != each.issuer}
    pem = b""
    while (issuer := by_subject.pop(certificate.issuer, None)) is not None:
        pem += b"\n" + issuer.public_bytes(Encoding.PEM)
        certificate = issuer
    return pem
