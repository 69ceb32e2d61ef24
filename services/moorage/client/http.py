"""The client's way in over HTTP."""

import asyncio
import ssl
from collections.abc import AsyncGenerator, Iterable, Iterator, Mapping, Sequence
from contextlib import aclosing, contextmanager, suppress
from typing import Any

import httpx
import orjson
from httpx_sse import EventSource
from tenacity import AsyncRetrying, retry_if_exception_type, stop_after_delay, wait_fixed

from moorage.client.errors import (
    EventsGone,
    Forbidden,
    MoorageError,
    NotFound,
    Throttled,
    Unreachable,
)
from moorage.client.owner import OwnerToken, is_this_machine
from moorage.client.transport import Json

CONNECT_SECONDS = 3.0
RETRY_SECONDS = 1.0
"""How long a call is tried again before the server counts as down."""
RECONNECT_SECONDS = 60.0
SILENT_SECONDS = 60.0
PAUSE_SECONDS = 0.25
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


def read_url(address: str) -> httpx.URL:
    try:
        url = httpx.URL(address)
        is_plain = url.host and "@" not in address and not url.query
    except (httpx.InvalidURL, UnicodeError):
        raise MoorageError(BAD_ADDRESS) from None
    if url.scheme not in ("http", "https") or not is_plain or (url.port or 0) > 65535:
        raise MoorageError(BAD_ADDRESS)
    return url.copy_with(fragment=None)


def _trusting(ca: str | None, url: httpx.URL) -> ssl.SSLContext | bool:
    if url.scheme != "https":
        if ca and not is_this_machine(url.host):
            raise MoorageError("A CA is set, and the address is not https://; check MOORAGE_URL.")
        return False  # loading certificates is slow, and http needs none
    try:
        return ssl.create_default_context(cafile=ca) if ca else True
    except OSError as error:
        cause = "it holds no PEM certificate" if isinstance(error, ssl.SSLError) else error.strerror
        raise MoorageError(f"Cannot use the CA {ca}: {cause}; check MOORAGE_CA.") from None


class HttpTransport:
    may_repeat = True

    def __init__(self, address: str, token: str | None, timeout: float, ca: str | None) -> None:
        url = read_url(address)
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
            verify=_trusting(ca, url),
            trust_env=not is_this_machine(url.host),
            auth=None if token else OwnerToken(),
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

    async def submit_all(self, batches: Iterable[Sequence[bytes]]) -> AsyncGenerator[list[Json]]:
        """One call at a time, since two could overtake each other."""
        for records in batches:
            yield await self._submit(records)

    async def _submit(self, records: Sequence[bytes]) -> list[Json]:
        answers: list[Json] = await self.call("commands", {}, b"[%b]" % b",".join(records))
        return answers

    async def post(self, pool: str, record: bytes) -> None:
        [answer] = await self._submit([record])
        if answer["type"] == "rejected":
            kind = Forbidden if answer["reason"] == "forbidden" else MoorageError
            raise kind(f"Rejected ({answer['reason']}): {answer['detail']}")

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
        try:
            body = orjson.loads(answer.content)
        except orjson.JSONDecodeError:
            body = None
        if answer.is_success and (
            isinstance(body, list)
            or (isinstance(body, dict) and body.keys() & {"seq", "pools", "role"})
        ):
            return body
        detail = body.get("detail") if isinstance(body, dict) else None
        if status == httpx.codes.UNAUTHORIZED:
            raise self._unknown_caller(detail)
        if status == httpx.codes.TOO_MANY_REQUESTS:
            raise Throttled(detail or f"Moorage at {self._where} asks for a slower pace.")
        if status in (502, 503, 504):
            raise Unreachable(detail or f"Moorage at {self._where} is not ready; see its log.")
        if not isinstance(detail, str) or detail == "Not Found":
            raise self._stranger(answer)
        raise {403: Forbidden, 404: NotFound}.get(status, MoorageError)(detail)

    def _unknown_caller(self, detail: object) -> MoorageError:
        if self._has_token:
            cause = f" {detail}" if isinstance(detail, str) else ""
            return MoorageError(
                f"Moorage at {self._where} refused the token; check MOORAGE_TOKEN.{cause}"
            )
        return MoorageError(
            f"Moorage at {self._where} needs a token; set MOORAGE_TOKEN. Whoever started it can "
            "print one with `moorage token create` or `moorage token show`."
        )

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
            if refusal := _tls_refusal(error):
                raise Unreachable(f"Moorage at {self._where} {refusal}.") from error
            raise Unreachable(
                f"Cannot reach Moorage at {self._where}; "
                "start it with `moorage serve`, or set MOORAGE_URL to where it runs."
            ) from error


def _tls_refusal(error: BaseException | None) -> str | None:
    if isinstance(error, httpx.RemoteProtocolError) and error.request.url.scheme == "http":
        return "hung up; if it serves TLS, begin its address with https://"
    while error and not isinstance(error, ssl.SSLError):
        error = error.__cause__ or error.__context__
    if isinstance(error, ssl.SSLCertVerificationError):
        if "mismatch" in error.verify_message:
            return "has a certificate for another name (a mismatch); use that name in the address"
        return f"is not trusted ({error.verify_message.rstrip('.')}); check MOORAGE_CA"
    if isinstance(error, ssl.SSLError) and error.reason == "WRONG_VERSION_NUMBER":
        return "does not speak TLS; begin its address with http://"
    return None
