"""Check a request's key, host and size before it is parsed."""

import hmac
import ipaddress
from urllib.parse import urlsplit

import anyio
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from hmaw.serving.errors import ApiError

OPEN_PATHS = ("/health", "/docs", "/openapi.json")
BODY_SECONDS = 30


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class Admission:
    """Checks the key, and reads the body within its limits.

    With no key, a request must be addressed to loopback and be JSON. Otherwise any web page could spend the budget.
    """

    def __init__(self, app: ASGIApp, api_key: str | None, max_body: int) -> None:
        self.app, self._api_key, self._max_body = app, api_key, max_body

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        request = Request(scope, receive)
        try:
            if scope["path"].removeprefix(scope.get("root_path", "")) not in OPEN_PATHS:
                self._admit(request)
            unread: list[Message] = [{"type": "http.request", "body": await self._body(request)}]
        except ApiError as error:
            return await error.response()(scope, receive, send)
        except ClientDisconnect:
            return None

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        return await self.app(scope, replay, send)

    def _admit(self, request: Request) -> None:
        scheme, _, key = request.headers.get("authorization", "").partition(" ")
        if self._api_key:
            if not (scheme.lower() == "bearer" and hmac.compare_digest(key.strip().encode(), self._api_key.encode())):
                raise ApiError(401, "invalid_api_key", "The key is wrong or missing. Send Authorization: Bearer KEY.")
        elif not is_loopback(_host_of(request)):
            raise ApiError(403, "forbidden_host", "This server has no key, so it answers only as localhost.")
        kind = request.headers.get("content-type", "").partition(";")[0].strip().lower()
        if request.method == "POST" and kind != "application/json":
            raise ApiError(415, "unsupported_media_type", "Send JSON, with Content-Type: application/json.")

    async def _body(self, request: Request) -> bytes:
        too_large = ApiError(413, "request_too_large", f"The body is over the limit of {self._max_body:,} bytes.")
        if (stated := request.headers.get("content-length", "")).isdecimal() and int(stated) > self._max_body:
            raise too_large
        body = bytearray()
        with anyio.move_on_after(BODY_SECONDS):
            async for chunk in request.stream():
                body += chunk
                if len(body) > self._max_body:
                    raise too_large
            return bytes(body)
        raise ApiError(408, "request_timeout", f"The body did not arrive within {BODY_SECONDS} seconds.")


def _host_of(request: Request) -> str:
    try:
        return urlsplit(f"//{request.headers.get('host', '')}").hostname or ""
    except ValueError:
        return ""
