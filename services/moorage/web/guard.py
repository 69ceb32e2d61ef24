"""Decides who may ask: the token, and the checks that keep other web pages out."""

from __future__ import annotations

from contextlib import ExitStack

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from moorage.model.principals import digest_of
from moorage.web.backend import Down
from moorage.web.tokens import Keyring
from moorage.web.turns import Busy, Turns

_PRIVATE_PATHS = ("/v1/", "/metrics")
_SAFETY_HEADERS = [
    (
        b"content-security-policy",
        b"default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
        b"connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    ),
    (b"x-content-type-options", b"nosniff"),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"referrer-policy", b"same-origin"),
    (b"cache-control", b"no-cache"),
]


class Guard:
    """Leaves the caller's principal in the request's state as `by`, and its token's `digest`."""

    def __init__(self, app: ASGIApp, keyring: Keyring, turns: Turns) -> None:
        self._app, self._keyring, self._turns = app, keyring, turns

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_safely(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message.get("headers", ()), *_SAFETY_HEADERS]
            await send(message)

        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        with ExitStack() as call:
            refusal = self._foreign(scope)
            if not refusal and scope["path"].startswith(_PRIVATE_PATHS):
                refusal = await self._admit(scope, call)
            return await (refusal or self._app)(scope, receive, send_safely)

    def _foreign(self, scope: Scope) -> JSONResponse | None:
        headers = Headers(scope=scope)
        host = headers.get("host", "").lower()
        if not scope["path"].startswith(_PRIVATE_PATHS):
            return None
        # Behind a proxy or TLS the scheme may differ, so only the host is compared.
        origin = headers.get("origin", f"http://{host}").lower()
        site = headers.get("sec-fetch-site", "none")
        if origin.partition("://")[2] != host or site not in ("same-origin", "none"):
            return _refuse(403, "Requests from other web pages are refused.")
        return None

    async def _admit(self, scope: Scope, call: ExitStack) -> JSONResponse | None:
        scheme, _, given = Headers(scope=scope).get("authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            return _refuse(401, "This server needs a token; send it as Authorization: Bearer.")
        digest = digest_of(given.strip().encode("latin-1"))
        try:
            if (by := await self._keyring.holder(digest)) is None:
                return _refuse(401, "That token is wrong, has expired or has been revoked.")
            call.enter_context(self._turns.call(by))
        except Down as error:
            return _refuse(503, str(error))
        except Busy as error:
            return _refuse(429, str(error))
        scope.setdefault("state", {}).update(by=by, digest=digest)
        return None


def _refuse(status: int, detail: str) -> JSONResponse:
    headers = {401: {"www-authenticate": "Bearer"}, 403: {}}.get(status, {"retry-after": "1"})
    return JSONResponse({"detail": detail}, status, headers)
