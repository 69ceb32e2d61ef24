"""Signs the requests of a user who has given no token, if the server is that user's own."""

from collections.abc import Generator
from ipaddress import ip_address

import httpx

from moorage.client.errors import Unreachable
from moorage.client.local_servers import LocalServer, find_server, nearest


def is_this_machine(host: str) -> bool:
    try:
        return ip_address(nearest(host)).is_loopback
    except ValueError:
        return False


def port_of(url: httpx.URL) -> int:
    return url.port or (443 if url.scheme == "https" else 80)


class OwnerToken(httpx.Auth):
    """For a client that uses no proxy and follows no redirect."""

    def __init__(self) -> None:
        self._has_found = False

    def auth_flow(self, request: httpx.Request) -> Generator[httpx.Request, httpx.Response]:
        host, port = request.url.host, port_of(request.url)
        if not is_this_machine(host):
            yield request
            return
        server = find_server(host, port)
        if self._has_found and not server:
            # An agent would run whatever the port's next holder told it to.
            raise Unreachable(f"Your server on port {port} has stopped; start it again.")
        response = yield self._signed(request, server)
        if response.status_code == httpx.codes.UNAUTHORIZED:
            just_started = find_server(host, port)
            if just_started and just_started != server:
                yield self._signed(request, just_started)

    def _signed(self, request: httpx.Request, server: LocalServer | None) -> httpx.Request:
        if server:
            self._has_found = True
            # `localhost` may lead to another address, on which anyone can listen.
            request.extensions = {"sni_hostname": request.url.host, **request.extensions}
            request.url = request.url.copy_with(host=server.address)
            request.headers["Authorization"] = f"Bearer {server.secret}"
        return request
