"""TLS contexts and connections, which do no I/O, on the OpenSSL that comes with `cryptography`.

Python's `ssl` module has no pre-shared keys before 3.13. This is the only module that uses the C bindings. They are
not a promised API, so `pyproject.toml` admits only the versions of `cryptography` that the tests have passed on.
"""

import os
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from cryptography.hazmat.bindings.openssl.binding import Binding

ffi: Any = Binding.ffi
lib: Any = Binding.lib

PSK_CIPHER = b"PSK-AES128-GCM-SHA256"
# In order of preference: EC is cheaper than RSA, and only a client that offers nothing else gets a pre-shared key.
TLS12_CIPHERS = (
    b"@SECLEVEL=2:ECDHE+aECDSA+AESGCM:ECDHE+aECDSA+CHACHA20:ECDHE+aECDSA+AES"
    b":ECDHE+aRSA+AESGCM:ECDHE+aRSA+CHACHA20:ECDHE+aRSA+AES:!AESCCM8:" + PSK_CIPHER
)
# OpenSSL's own order can choose P-384, at four times the cost to both sides. A ? marks one that it may lack.
GROUPS = b"?X25519MLKEM768:X25519:P-256:P-384:P-521:X448"
# OpenSSL's memory buffers never shrink, so one that has held more than this is replaced.
MAX_KEPT_BUFFER_BYTES = 2048
SCRATCH_BYTES = 262_144

_scratch = ffi.new("char[]", SCRATCH_BYTES)  # Shared by all connections, which run on one thread.
_scratch_bytes = ffi.buffer(_scratch)
_IN_MEMORY = lib.BIO_s_mem()


class TlsError(Exception):
    """Takes its text from OpenSSL's error queue, such as "wrong version number", and empties the queue."""

    def __init__(self) -> None:
        reason = lib.ERR_reason_error_string(lib.ERR_get_error())
        lib.ERR_clear_error()
        super().__init__(ffi.string(reason).decode() if reason else "unknown error")


class Context:
    """The settings and certificates that a server's connections share. The methods raise `TlsError` for a bad file."""

    def __init__(self) -> None:
        self.pointer = context = ffi.gc(lib.SSL_CTX_new(lib.TLS_server_method()), lib.SSL_CTX_free)
        lib.SSL_CTX_set_min_proto_version(context, lib.TLS1_2_VERSION)
        _check(lib.SSL_CTX_set_cipher_list(context, TLS12_CIPHERS))
        _check(lib.SSL_CTX_set1_curves_list(context, GROUPS))
        # No device can resume a session, and a ticket or a session identifier costs radio time.
        lib.SSL_CTX_set_session_cache_mode(context, lib.SSL_SESS_CACHE_OFF)
        options = lib.SSL_OP_NO_TICKET | lib.SSL_OP_NO_RENEGOTIATION | lib.SSL_OP_CIPHER_SERVER_PREFERENCE
        lib.SSL_CTX_set_options(context, options)
        lib.SSL_CTX_set_mode(context, lib.SSL_MODE_RELEASE_BUFFERS)  # Saves 34 kB for each idle connection.
        lib.SSL_CTX_set_default_passwd_cb(context, _no_password)
        lib.SSL_CTX_set_psk_server_callback(context, _find_pre_shared_key)

    def add_certificate(self, cert: Path, key: Path) -> None:
        """A context holds one certificate for each kind of key, and presents one that the client supports."""
        _check(lib.SSL_CTX_use_certificate_chain_file(self.pointer, os.fsencode(cert)))
        _check(lib.SSL_CTX_use_PrivateKey_file(self.pointer, os.fsencode(key), lib.SSL_FILETYPE_PEM))
        _check(lib.SSL_CTX_check_private_key(self.pointer))

    def verify_clients(self, authority: Path) -> None:
        """Asks each client for a certificate. A client may give none, but one that it gives must be valid."""
        _check(lib.SSL_CTX_load_verify_locations(self.pointer, os.fsencode(authority), ffi.NULL))
        lib.SSL_CTX_set_verify(self.pointer, lib.SSL_VERIFY_PEER, ffi.NULL)
        lib.SSL_CTX_set_session_id_context(self.pointer, b"wakepost", 8)  # Or an attempt to resume is fatal.


class ClientContext:
    """Offers what a board does: TLS 1.2 with one cipher. The simulator and the benchmarks use it.

    It verifies no certificate, so only `PSK_CIPHER` authenticates the server.
    """

    def __init__(self, cipher: bytes = PSK_CIPHER) -> None:
        self.pointer = context = ffi.gc(lib.SSL_CTX_new(lib.TLS_client_method()), lib.SSL_CTX_free)
        lib.SSL_CTX_set_max_proto_version(context, lib.TLS1_2_VERSION)
        _check(lib.SSL_CTX_set_cipher_list(context, cipher))
        lib.SSL_CTX_set_options(context, lib.SSL_OP_NO_TICKET)
        lib.SSL_CTX_set_mode(context, lib.SSL_MODE_RELEASE_BUFFERS)
        lib.SSL_CTX_set_psk_client_callback(context, _give_pre_shared_key)


class Connection:
    """The server's side of one TLS connection. After each call, `take_output` returns the bytes to send."""

    __slots__ = ("_grown", "_input", "_output", "_ssl", "key_of", "peer_closed", "psk_identity")

    def __init__(self, context: Context | ClientContext, key_of: Callable[[str], bytes]) -> None:
        self.key_of = key_of
        self.psk_identity: str | None = None  # It is only a claim until the handshake has succeeded.
        self.peer_closed = False
        self._ssl = ffi.gc(lib.SSL_new(context.pointer), lib.SSL_free)
        lib.SSL_set_accept_state(self._ssl)
        self._new_buffers()

    def feed(self, data: bytes) -> None:
        self._grown |= lib.BIO_write(self._input, data, len(data)) > MAX_KEPT_BUFFER_BYTES

    def handshake(self) -> bool:
        """Continues the handshake with what has been fed, and returns whether it is complete."""
        global _handshaking
        _handshaking = self
        result = lib.SSL_do_handshake(self._ssl)
        _handshaking = None
        if result != 1 and lib.SSL_get_error(self._ssl, result) != lib.SSL_ERROR_WANT_READ:
            raise TlsError
        return bool(result == 1)

    def read(self) -> bytes:
        """Decrypts every complete record that has been fed."""
        chunks = []
        while (count := lib.SSL_read(self._ssl, _scratch, SCRATCH_BYTES)) > 0:
            chunks.append(_scratch_bytes[:count])
        if lib.SSL_get_error(self._ssl, count) != lib.SSL_ERROR_WANT_READ:  # An alert, or a damaged record.
            lib.ERR_clear_error()
            self.peer_closed = True
        return b"".join(chunks)

    def write(self, data: bytes) -> None:
        if lib.SSL_write(self._ssl, data, len(data)) < 0:  # `read` has reported the connection as closed.
            lib.ERR_clear_error()

    def shut_down(self) -> None:
        lib.SSL_shutdown(self._ssl)
        lib.ERR_clear_error()

    def take_output(self) -> bytes:
        if (count := lib.BIO_read(self._output, _scratch, SCRATCH_BYTES)) <= 0:
            return b""
        self._grown |= count > MAX_KEPT_BUFFER_BYTES
        chunks = [_scratch_bytes[:count]]
        while count == SCRATCH_BYTES and (count := lib.BIO_read(self._output, _scratch, SCRATCH_BYTES)) > 0:
            chunks.append(_scratch_bytes[:count])
        return b"".join(chunks)

    def shrink(self) -> None:
        """Frees large buffers. Call it only when `read` and `take_output` have emptied them."""
        if self._grown:
            self._new_buffers()

    def common_name(self) -> str:
        """The Common Name in the client's verified certificate, or "" if it gave none."""
        certificate = lib.SSL_get_peer_certificate(self._ssl)
        if not certificate:
            return ""
        from cryptography import x509  # It takes memory that most gateways do not need.

        buffer = ffi.gc(lib.BIO_new(_IN_MEMORY), lib.BIO_free)
        lib.i2d_X509_bio(buffer, ffi.gc(certificate, lib.X509_free))
        try:
            der = _scratch_bytes[: lib.BIO_read(buffer, _scratch, SCRATCH_BYTES)]
            names = x509.load_der_x509_certificate(der).subject.get_attributes_for_oid(x509.OID_COMMON_NAME)
        except (ValueError, x509.InvalidVersion):  # OpenSSL accepts some encodings that the standard forbids.
            return ""
        return str(names[0].value) if names else ""

    def _new_buffers(self) -> None:
        self._input, self._output = lib.BIO_new(_IN_MEMORY), lib.BIO_new(_IN_MEMORY)
        lib.SSL_set_bio(self._ssl, self._input, self._output)  # It owns them, and frees the previous two.
        self._grown = False


class ClientConnection(Connection):
    """The client's side. The first call of `handshake` makes the ClientHello."""

    __slots__ = ()

    def __init__(self, context: ClientContext, psk_identity: str, key: bytes) -> None:
        super().__init__(context, lambda _: key)
        self.psk_identity = psk_identity
        lib.SSL_set_connect_state(self._ssl)


def certificate_ends(pem: bytes) -> list[datetime]:
    """When each certificate in a PEM file expires. `cryptography.x509` could tell too, but takes 2.5 MB of memory."""
    data = ffi.from_buffer(pem)
    source, ends = ffi.gc(lib.BIO_new_mem_buf(data, len(pem)), lib.BIO_free), []
    while pointer := lib.PEM_read_bio_X509(source, ffi.NULL, _no_password, ffi.NULL):
        certificate = ffi.gc(pointer, lib.X509_free)
        if end := lib.ASN1_TIME_to_generalizedtime(lib.X509_getm_notAfter(certificate), ffi.NULL):
            digits = ffi.string(lib.ASN1_STRING_get0_data(ffi.cast("ASN1_STRING *", end))).decode()
            lib.ASN1_GENERALIZEDTIME_free(end)
            ends.append(datetime.fromisoformat(f"{digits[:8]}T{digits[8:14]}").replace(tzinfo=UTC))
    lib.ERR_clear_error()  # The end of the file counts as an error.
    return ends


_handshaking: Connection | None = None  # The connection on whose behalf OpenSSL may call back.


def _check(result: int) -> None:
    if result != 1:
        raise TlsError


@ffi.callback("unsigned (SSL *, char *, unsigned char *, unsigned)")  # type: ignore[untyped-decorator]
def _find_pre_shared_key(ssl: Any, identity: Any, key_out: Any, room: int) -> int:
    """Returns the key's length. In TLS 1.3 the identity may be an old session ticket, so 0 says to ignore it."""
    if _handshaking is None or lib.SSL_version(ssl) != lib.TLS1_2_VERSION:
        return 0
    _handshaking.psk_identity = name = ffi.string(identity).decode(errors="replace")
    return _copy(_handshaking.key_of(name), key_out, room)


@ffi.callback("unsigned (SSL *, char *, char *, unsigned, unsigned char *, unsigned)")  # type: ignore[untyped-decorator]
def _give_pre_shared_key(ssl: Any, hint: Any, name_out: Any, name_room: int, key_out: Any, room: int) -> int:
    assert _handshaking is not None and _handshaking.psk_identity is not None
    _copy(_handshaking.psk_identity.encode(), name_out, name_room)  # OpenSSL has filled it with zeros.
    return _copy(_handshaking.key_of(_handshaking.psk_identity), key_out, room)


def _copy(data: bytes, target: Any, room: int) -> int:
    count = min(len(data), room)
    ffi.memmove(target, data, count)
    return count


_no_password = ffi.callback("int (char *, int, int, void *)", lambda *_: 0)  # Or OpenSSL asks the terminal.
