"""Lets in the user who started a server that made its own token, and that user's browser."""

from __future__ import annotations

import time
from hmac import compare_digest

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from moorage.client.sign_in import is_good

_AUTHORIZATION = b"authorization"


class OwnerAccess:
    """Stands before the app. The secret of this run counts as the token, and ends with the run."""

    def __init__(self, app: ASGIApp, token: str, secret: str) -> None:
        self._app, self._secret = app, secret
        self._given, self._meant = f"Bearer {secret}".encode(), f"Bearer {token}".encode()
        self._used_codes: set[str] = set()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if (scope.get("method"), scope.get("path")) == ("POST", "/sign-in"):
            return await self._sign_in(Headers(scope=scope))(scope, receive, send)
        scope["headers"] = [
            (name, self._meant if name == _AUTHORIZATION and self._is_ours(value) else value)
            for name, value in scope["headers"]
        ]
        return await self._app(scope, receive, send)

    def _is_ours(self, value: bytes) -> bool:
        return compare_digest(value, self._given)

    def _sign_in(self, headers: Headers) -> JSONResponse:
        code = headers.get("authorization", "").removeprefix("Bearer ")
        if code in self._used_codes or not is_good(code, self._secret, time.time()):
            detail = "That link is used or out of date; `moorage token link` prints a new one."
            return JSONResponse({"detail": detail}, 401, {"www-authenticate": "Bearer"})
        self._used_codes.add(code)
        return JSONResponse({"token": self._secret}, 200, {"cache-control": "no-store"})
