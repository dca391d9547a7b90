"""The error that the web server turns into a JSON response with a given HTTP status."""

from http import HTTPStatus

from wakepost_gateway.errors import UserError


class ApiError(UserError):
    def __init__(self, status: HTTPStatus, text: str) -> None:
        super().__init__(text)
        self.status = status
