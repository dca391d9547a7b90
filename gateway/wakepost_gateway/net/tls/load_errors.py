"""Says why a certificate or a key cannot be loaded."""

import ssl
from collections.abc import Iterator
from contextlib import contextmanager

from wakepost_gateway.errors import UserError


@contextmanager
def explain_load_errors(what: str) -> Iterator[None]:
    """Turns a failure to load a certificate or a key into a `UserError` that names `what` and the cause."""
    try:
        yield
    except ssl.SSLError as error:
        cause = "they do not match" if error.reason == "KEY_VALUES_MISMATCH" else "it is not unencrypted PEM"
        raise UserError(f"Cannot load {what}: {cause}.") from None
    except OSError as error:
        raise UserError(f"Cannot load {what}: {error.strerror}.") from None
