"""The client's way in over HTTP."""

import asyncio
from collections.abc import AsyncGenerator, Iterator, Mapping, Sequence
from contextlib import aclosing, contextmanager, suppress
from typing import Any

import httpx
import orjson
from httpx_sse import EventSource
from tenacity import AsyncRetrying, retry_if_exception_type, stop_after_delay, wait_fixed

from moorage.client.errors import EventsGone, MoorageError, NotFound, Unreachable
from moorage.client.transport import Json

CONNECT_SECONDS = 3.0
RETRY_SECONDS = 1.0
"""How long a call is tried again before the server counts as down."""
RECONNECT_SECONDS = 60.0
SILENT_SECONDS = 60.0
PAUSE_SECONDS = 0.25
LOOPBACK = ("127.0.0.1", "::1", "localhost")
BAD_ADDRESS = (
    "The address must look like http://HOST:7420 or kafka://HOST:9092, with no user or password; "
    "check MOORAGE_URL."
)
_PLACED_FIELDS = ("index", "node", "tenant", "resources", "generation", "meta", "cores", "devices")


def _retrying(seconds: float) -> AsyncRetrying:
    return AsyncRetrying(
        retry=retry_if_exception_type(Unreachable),
        stop=stop_after_delay(seconds),
        wait=wait_fixed(PAUSE_SECONDS),
        reraise=True,
    )


class HttpTransport:
    def __init__(self, address: str, token: str | None, timeout: float) -> None:
        try:
            url = httpx.URL(address)
            is_plain = url.host and "@" not in address and not url.query
        except (httpx.InvalidURL, UnicodeError):
            raise MoorageError(BAD_ADDRESS) from None
        if url.scheme not in ("http", "https") or not is_plain or (url.port or 0) > 65535:
            raise MoorageError(BAD_ADDRESS)
        headers = {"Content-Type": "application/json"}
        if token:
            if not (token.isascii() and token.isprintable()):
                raise MoorageError("The token must be printable ASCII; check MOORAGE_TOKEN.")
            headers["Authorization"] = f"Bearer {token}"
        self._where = f"{url.scheme}://{url.netloc.decode()}"
        self._has_token, self._timeout = bool(token), timeout
        self._http = httpx.AsyncClient(
            base_url=url,
            headers=headers,
            timeout=httpx.Timeout(timeout, connect=min(timeout, CONNECT_SECONDS)),
            limits=httpx.Limits(max_connections=None),  # each subscription keeps one
            verify=url.scheme == "https",  # loading certificates is slow, and http needs none
            trust_env=url.host not in LOOPBACK,
        )

    async def close(self) -> None:
        await self._http.aclose()

    async def call(self, name: str, query: Mapping[str, object], body: bytes | None = None) -> Any:
        params = {key: str(value) for key, value in query.items() if value is not None}
        method = "GET" if body is None else "POST"

        async def attempt() -> Any:
            with self._reaching():
                answer = await self._http.request(
                    method, f"/v1/{name}", params=params, content=body
                )
            return self._read(answer)

        return await _retrying(RETRY_SECONDS)(attempt)

    async def submit(self, records: Sequence[bytes]) -> list[Json]:
        answers: list[Json] = await self.call("commands", {}, b"[%b]" % b",".join(records))
        return answers

    async def recall(self, pool: str, request: str, seq: int) -> tuple[int, list[Json]]:
        try:
            found = await self.call("request", {"pool": pool, "id": request})
        except NotFound:
            return seq, [{"type": "released", "id": request}]
        head = {"pool": pool, "seq": found["seq"], "id": request}
        events = [
            head
            | {"type": "placed"}
            | {name: each[name] for name in _PLACED_FIELDS if name in each}
            for each in found["members"]
        ]
        running, stopped = len(events), found.get("stopped")
        events.append(head | {"type": "accepted", "command": "scale", "count": found["count"]})
        if stopped:
            events.append(head | {"type": "released", "index": None, "kept": True})
        elif found["waiting"]:
            cause = {name: found[name] for name in ("reason", "detail")}
            events.append(head | {"type": "pending", "count": found["waiting"]} | cause)
        elif running < found["count"]:
            events.append({"type": "released", "id": request, "index": None})
        return found["seq"], events

    async def events(self, pool: str, after: int | None) -> AsyncGenerator[list[Json]]:
        if after is None:
            after = int((await self.call("status", {"pool": pool}))["seq"])
        patience = RETRY_SECONDS
        while True:
            answer: httpx.Response = await _retrying(patience)(self._subscribe, pool, after)
            patience = RECONNECT_SECONDS
            with suppress(httpx.RequestError):
                async with aclosing(answer), aclosing(EventSource(answer).aiter_sse()) as messages:
                    async for message in messages:
                        event = orjson.loads(message.data or "{}")  # a keep-alive has no data
                        if "type" in event and event["seq"] > after:
                            after = event["seq"]
                            yield [event]
            await asyncio.sleep(PAUSE_SECONDS)

    async def _subscribe(self, pool: str, after: int) -> httpx.Response:
        """An open stream of events, which the caller closes."""
        timeout = httpx.Timeout(CONNECT_SECONDS, read=SILENT_SECONDS)
        params = {"pool": pool, "after": str(after)}
        request = self._http.build_request("GET", "/v1/events", params=params, timeout=timeout)
        with self._reaching():
            answer = await self._http.send(request, stream=True)
            if answer.headers.get("content-type", "").startswith("text/event-stream"):
                return answer
            async with aclosing(answer):
                if answer.status_code == httpx.codes.GONE:
                    raise EventsGone(after)
                await answer.aread()
        self._read(answer)
        raise self._stranger(answer)

    def _read(self, answer: httpx.Response) -> Any:
        status = answer.status_code
        if status == httpx.codes.UNAUTHORIZED:
            trouble = "refused the token" if self._has_token else "needs a token"
            raise MoorageError(
                f"Moorage at {self._where} {trouble}; set MOORAGE_TOKEN to the server's."
            )
        try:
            body = orjson.loads(answer.content)
        except orjson.JSONDecodeError:
            body = None
        if answer.is_success and (
            isinstance(body, list) or (isinstance(body, dict) and body.keys() & {"seq", "pools"})
        ):
            return body
        detail = body.get("detail") if isinstance(body, dict) else None
        if status in (502, 503, 504):
            raise Unreachable(detail or f"Moorage at {self._where} is not ready; see its log.")
        if not isinstance(detail, str) or detail == "Not Found":
            raise self._stranger(answer)
        raise (NotFound if status == httpx.codes.NOT_FOUND else MoorageError)(detail)

    def _stranger(self, answer: httpx.Response) -> MoorageError:
        return MoorageError(
            f"{self._where} gave an answer that is not Moorage's (HTTP {answer.status_code}); "
            "check MOORAGE_URL and the server's log."
        )

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except (httpx.ReadTimeout, httpx.WriteTimeout):
            raise Unreachable(
                f"Moorage at {self._where} gave no answer in {self._timeout:g} s; "
                "see its log, or allow more time."
            ) from None
        except httpx.RequestError as error:
            raise Unreachable(
                f"Cannot reach Moorage at {self._where}; "
                "start it with `moorage serve`, or set MOORAGE_URL to where it runs."
            ) from error
