"""Loads a listener's certificates."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from wakepost_gateway.config.schema import rsa_file_beside
from wakepost_gateway.errors import UserError
from wakepost_gateway.net.tls.openssl import Context, TlsError

_CAUSES = {
    "key values mismatch": "they do not match",
    "no certificate assigned": "they do not match",
    "ee key too small": "the key is too short; RSA needs 2,048 bits",
    "ca md too weak": "it is signed with a hash that is too weak",
}


class ListenerCertificates:
    """The context for a listener's new connections.

    If a file is bad, `reload` raises `UserError` and the previous context stays in use.
    """

    def __init__(self, cert: Path, key: Path, client_ca: Path | None) -> None:
        self._files = cert, key, client_ca
        self.reload()

    def reload(self) -> None:
        cert, key, client_ca = self._files
        context = Context()
        # The configured certificate comes last, so that it replaces the other if both are RSA.
        pairs = [(rsa_file_beside(cert), rsa_file_beside(key))] if rsa_file_beside(cert).exists() else []
        for each_cert, each_key in [*pairs, (cert, key)]:
            with _loading(f"the certificate {each_cert} with the key {each_key}", each_cert, each_key):
                context.add_certificate(each_cert, each_key)
        if client_ca is not None:
            with _loading(f"the authority {client_ca}", client_ca):
                context.verify_clients(client_ca)
        self.context = context


@contextmanager
def _loading(what: str, *paths: Path) -> Iterator[None]:
    try:
        for path in paths:
            path.open().close()  # Python explains a missing or forbidden file better than OpenSSL does.
        yield
    except OSError as error:
        raise UserError(f"Cannot load {what}: {error.strerror}.") from None
    except TlsError as error:
        raise UserError(
            f"Cannot load {what}: {_CAUSES.get(str(error), 'it is not unencrypted PEM')}."
        ) from None
