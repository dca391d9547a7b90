"""Checks a password against a stored hash: our own, which is argon2id, or one imported from Mosquitto."""

import hashlib
import hmac
import re
from base64 import b64decode

# Salted SHA-512 until Mosquitto 1.6, PBKDF2 from 2.0, and argon2id, which 2.1 can write.
_BASE64 = "[A-Za-z0-9+/]"
_SHA512 = re.compile(
    rf"\$(?:6|7\$([1-9]\d{{0,6}}))\$({_BASE64}{{16}}|{_BASE64}{{86}}==)\$({_BASE64}{{86}}==)"
)
_ARGON2 = re.compile(rf"\$argon2id\$v=\d+\$m=\d{{1,6}},t=\d{{1,3}},p=\d{{1,2}}\${_BASE64}+\${_BASE64}+")


def is_password_hash(text: str) -> bool:
    return bool(_SHA512.fullmatch(text) or _ARGON2.fullmatch(text))


def verify_password(hashed: str, password: bytes) -> bool:
    import argon2

    try:
        if found := _SHA512.fullmatch(hashed):
            iterations, salt = found[1], b64decode(found[2])
            digest = (
                hashlib.pbkdf2_hmac("sha512", password, salt, int(iterations))
                if iterations
                else hashlib.sha512(password + salt).digest()
            )
            return hmac.compare_digest(digest, b64decode(found[3]))
        return argon2.PasswordHasher().verify(hashed, password)
    except (argon2.exceptions.VerificationError, ValueError):
        return False
