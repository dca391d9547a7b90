"""The program that calls Apprise. It reads requests from standard input and answers each, as lines of JSON.

Apprise's own messages may quote a URL, so none leaves this process. Only a status code is taken from them.
"""

import json
import logging
import os
import re
import sys
import threading

import apprise

CONNECT_TIMEOUT_S = 15
READ_TIMEOUT_S = 30  # With Apprise's 4 s, a slow service would deliver a message and then be sent it again.

_STATUS_CODE = re.compile(r"\berror=(\d{3})\b|Exception: \((\d{3}),")
_printing = threading.Lock()


def send(url: str, message: dict[str, str] | None) -> str:
    """Returns the cause of a failure, or an empty string. With no message, it only checks the URL."""
    services = apprise.Apprise(
        asset=apprise.AppriseAsset(async_mode=False, image_url_mask="", image_url_logo="")
    )
    if not services.add(url):
        return "Apprise does not accept its URL"
    if message is None:
        return ""
    log: list[str] = []
    is_sent = services.notify(
        message["body"],
        message["title"],
        message["severity"],
        apprise.NotifyFormat.TEXT,
        log_callback=lambda entry, _: log.append(entry.message),
        log_level=logging.DEBUG,
    )
    return "" if is_sent else _cause("\n".join(log))


def _cause(logged: str) -> str:
    if status := _STATUS_CODE.search(logged):
        return f"the service refused with status {status[1] or status[2]}"
    if "CERTIFICATE_VERIFY_FAILED" in logged:
        return "the service's certificate is not trusted"
    if "connection error" in logged.lower():
        return "the service cannot be reached, or does not answer"
    return "the service did not take the message"


def answer(line: str) -> None:
    number, url, message = json.loads(line)
    try:
        failure = send(url, message)
    except Exception as error:
        failure = f"Apprise failed with {type(error).__name__}"
    with _printing:
        print(json.dumps([number, failure]), flush=True)


def main() -> None:
    apprise.URLBase.socket_connect_timeout = CONNECT_TIMEOUT_S
    apprise.URLBase.socket_read_timeout = READ_TIMEOUT_S
    logging.getLogger("apprise").setLevel(logging.DEBUG)
    send("json://localhost", None)  # The first URL loads all of Apprise's plugins, so do not wait for one.
    for line in sys.stdin:
        threading.Thread(target=answer, args=(line,)).start()
    os._exit(0)  # The gateway has gone, so nobody waits for the threads that are left.


if __name__ == "__main__":
    main()
