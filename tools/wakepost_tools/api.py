"""The command line's client for a running gateway's JSON API, over the Unix socket in its data folder."""

import json
from collections.abc import Iterator
from contextlib import closing, contextmanager
from http.client import HTTPConnection, HTTPException, HTTPResponse, IncompleteRead
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

from wakepost_gateway.config.schema import Config, load_config
from wakepost_gateway.errors import UserError
from wakepost_gateway.web import unix_socket

TIMEOUT_S = 120
CHUNK_BYTES = 65_536
NO_LIMIT = 10**9  # As the `limit` of a list.


class NoAnswer(UserError):
    """The gateway could not be reached, or did not respond."""


class NotRunning(NoAnswer):
    """No gateway is listening on the socket."""


class Api:
    """Each call returns the response's JSON, or raises `UserError` with the gateway's explanation."""

    def __init__(self, config: Config) -> None:
        self._data_dir = config.data_dir

    @classmethod
    def at(cls, config_path: Path) -> "Api":
        return cls(load_config(config_path))

    def get(self, path: str, **query: object) -> Any:
        return self._call("GET", path, query)

    def get_list(self, path: str, **query: object) -> tuple[Any, Iterator[Any]]:
        """For an answer that ends in a long list: its other fields, and an iterator that reads the list's items."""
        parts = self._read_list(path, query)
        return next(parts), parts

    def download(self, path: str, **query: object) -> Iterator[bytes]:
        """For an answer that is a file."""
        with self._request("GET", path, query) as response:
            while chunk := response.read(CHUNK_BYTES):
                yield chunk

    def post(self, path: str, **body: object) -> Any:
        return self._call("POST", path, {}, json.dumps(body))

    def delete(self, path: str, **query: object) -> Any:
        return self._call("DELETE", path, query)

    def _call(self, method: str, path: str, query: dict[str, object], body: str | None = None) -> Any:
        with self._request(method, path, query, body) as response:
            return json.loads(response.read())

    def _read_list(self, path: str, query: dict[str, object]) -> Iterator[Any]:
        """The gateway puts the other fields on the first line, and then each item on a line of its own."""
        with self._request("GET", path, query) as response:
            yield json.loads(response.readline() + b"]}")
            while (line := response.readline()) != b"]}\n":
                if not line.endswith(b"\n"):
                    raise IncompleteRead(line)
                yield json.loads(line.rstrip(b",\n"))

    @contextmanager
    def _request(
        self, method: str, path: str, query: dict[str, object], body: str | None = None
    ) -> Iterator[HTTPResponse]:
        parameters = {key: value for key, value in query.items() if value is not None}
        target = f"/api/{path}?{urlencode(parameters, quote_via=quote, errors='replace')}"
        try:
            with closing(self._connect()) as connection:
                connection.request(method, target, body, {"Content-Type": "application/json"})
                response = connection.getresponse()
                is_file = "Content-Disposition" in response.headers
                if response.headers.get_content_type() != "application/json" and not is_file:
                    raise UserError(f"The gateway answered {response.status} {response.reason}. See its log.")
                if response.status >= 400:
                    raise UserError(json.loads(response.read())["error"])
                yield response
        except (OSError, HTTPException) as error:
            raise NoAnswer(f"The gateway did not answer: {error}. See its log.") from None

    def _connect(self) -> HTTPConnection:
        if not unix_socket.AVAILABLE:
            raise NotRunning("This command needs a Unix socket. Run it on the gateway's own machine.")
        connection = HTTPConnection("localhost")
        try:
            connection.sock = unix_socket.connect(self._data_dir)
        except PermissionError:
            advice = "Run the command as the user who owns that folder, or with sudo."
            raise UserError(f"Cannot open the gateway's socket in {self._data_dir}. {advice}") from None
        except OSError:
            advice = "Start it with `wakepost gateway`."
            raise NotRunning(f"No gateway is running on {self._data_dir}. {advice}") from None
        connection.sock.settimeout(TIMEOUT_S)
        return connection


def reload_gateway(config: Config) -> bool:
    """Makes the gateway reload its accounts and certificates. Returns False if it is not running."""
    try:
        Api(config).post("reload")
    except NotRunning:
        return False
    return True
