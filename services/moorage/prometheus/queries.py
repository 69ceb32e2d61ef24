"""Asks a server of Prometheus's HTTP API for instant vectors."""

from __future__ import annotations

import ssl
from collections.abc import Mapping
from typing import Annotated, Literal

import httpx
import msgspec

from moorage.client.owner import is_this_machine

TOKEN, USER, PASSWORD = (f"MOORAGE_PROMETHEUS_{name}" for name in ("TOKEN", "USER", "PASSWORD"))
TIMEOUT_SECONDS = 30.0
MOST_ANSWER_BYTES = 128 << 20
MESSAGE_CHARACTERS = 300


class QueryError(Exception):
    """The message is for a person, and holds no secret."""


class Outage(QueryError):
    """It may pass by itself."""


class Series(msgspec.Struct):
    metric: dict[str, str]
    value: tuple[float, str] = 0.0, "NaN"
    """A time and a number. A native histogram has none."""


class _Data(msgspec.Struct):
    result_type: Annotated[str, msgspec.Meta(max_length=20)] = msgspec.field(name="resultType")
    result: msgspec.Raw


class _Answer(msgspec.Struct):
    status: Literal["success", "error"]
    data: _Data | None = None
    error: str = ""


class Prometheus:
    def __init__(
        self, address: str, environment: Mapping[str, str], ca: str | None, org_id: str | None
    ) -> None:
        url = _read_url(address)
        self._where = f"Prometheus at {url}"
        headers = {"X-Scope-OrgID": _header("--org-id", org_id)} if org_id else {}
        token, user = environment.get(TOKEN, "").strip(), environment.get(USER, "")
        password = environment.get(PASSWORD, "")
        if bool(user) != bool(password) or (token and user):
            raise QueryError(f"Set either {TOKEN}, or both {USER} and {PASSWORD}.")
        if token:
            headers["Authorization"] = f"Bearer {_header(TOKEN, token)}"
        self._http = httpx.AsyncClient(
            base_url=url,
            headers=headers,
            auth=(user, password) if user else None,
            timeout=TIMEOUT_SECONDS,
            verify=_trusting(ca),
            trust_env=not is_this_machine(url.host),
        )

    async def aclose(self) -> None:
        await self._http.aclose()

    async def query(self, expression: str) -> list[Series]:
        status, body = await self._post(expression)
        if status in (httpx.codes.UNAUTHORIZED, httpx.codes.FORBIDDEN):
            raise QueryError(
                f"{self._where} refused access (HTTP {status}); "
                f"check {TOKEN}, or {USER} and {PASSWORD}."
            )
        kind = Outage if status >= 500 or status == httpx.codes.TOO_MANY_REQUESTS else QueryError
        try:
            answer = msgspec.json.decode(body, type=_Answer)
            if answer.status == "error" or answer.data is None:
                raise kind(f"{self._where} could not run it: {answer.error[:MESSAGE_CHARACTERS]}")
            if answer.data.result_type != "vector":
                raise QueryError(
                    f"It gives a {answer.data.result_type}, and must give one number for each "
                    "member, such as `sum by (name) (rate(COUNTER[2m]))`."
                )
            return msgspec.json.decode(answer.data.result, type=list[Series])
        except (msgspec.DecodeError, UnicodeError):
            advice = "" if kind is Outage else "; give the address that comes before /api/v1"
            raise kind(
                f"{self._where} gave no answer to a query (HTTP {status}){advice}."
            ) from None

    async def _post(self, expression: str) -> tuple[int, bytearray]:
        body = bytearray()
        try:
            async with self._http.stream(
                "POST", "/api/v1/query", data={"query": expression}
            ) as got:
                async for chunk in got.aiter_bytes():
                    body += chunk
                    if len(body) > MOST_ANSWER_BYTES:
                        raise QueryError(
                            f"Its answer is over {MOST_ANSWER_BYTES >> 20} MiB; "
                            "keep fewer labels, with `sum by`."
                        )
        except httpx.TimeoutException:
            raise Outage(f"{self._where} gave no answer in {TIMEOUT_SECONDS:g} s.") from None
        except httpx.RequestError as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                raise QueryError(f"{self._where} is not trusted; check --prometheus-ca.") from None
            raise Outage(f"Cannot reach {self._where}: {error or type(error).__name__}.") from None
        return got.status_code, body


def _read_url(address: str) -> httpx.URL:
    try:
        url = httpx.URL(address)
        is_plain = url.scheme in ("http", "https") and url.host and (url.port or 0) <= 65535
    except (httpx.InvalidURL, UnicodeError):
        is_plain = False
    if "@" in address:
        raise QueryError(f"Leave credentials out of the address; set {USER} and {PASSWORD}.")
    if not is_plain or url.query or url.fragment:
        raise QueryError("The address of Prometheus must look like http://HOST:9090.")
    return url


def _header(source: str, value: str) -> str:
    if not (value.isascii() and value.isprintable()) or value != value.strip():
        raise QueryError(f"{source} must be printable ASCII, with no space at either end.")
    return value


def _trusting(ca: str | None) -> ssl.SSLContext | bool:
    try:
        return ssl.create_default_context(cafile=ca) if ca else True
    except OSError as error:
        cause = "it holds no PEM certificate" if isinstance(error, ssl.SSLError) else error.strerror
        raise QueryError(f"Cannot use the CA {ca}: {cause}.") from None
