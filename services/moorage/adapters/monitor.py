"""/metrics, /healthz and /readyz, on a thread of their own so that a busy loop delays no scrape."""

import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer

from moorage import observe
from moorage.messaging.protocol import Halt


@contextmanager
def monitoring(
    host: str, port: int, unready: Callable[[], list[str]], stuck: Callable[[], list[str]]
) -> Iterator[None]:
    """Answer at that address for as long as the block runs."""

    def answer(path: str) -> tuple[int, bytes]:
        if path == "/metrics":
            return 200, observe.metrics_text()
        if path == "/readyz" and (names := unready()):
            return 503, f"Not ready: {', '.join(names)}.\n".encode()
        if path == "/healthz" and (reasons := stuck()):
            return 503, f"{' '.join(reasons)}\n".encode()
        if path in ("/healthz", "/readyz"):
            return 200, b"ok\n"
        return 404, b"Try /metrics, /healthz or /readyz.\n"

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def handle(self) -> None:
            with suppress(ConnectionError):
                super().handle()

        def do_GET(self) -> None:
            status, body = answer(self.path.partition("?")[0])
            self.send_response(status)
            self.send_header("Content-Type", observe.CONTENT_TYPE)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, format: str, *args: object) -> None:
            pass

    class Server(ThreadingTCPServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        allow_reuse_address = daemon_threads = True

    try:
        server = Server((host, port), Handler)
    except OSError as error:
        raise Halt(
            f"Cannot listen on port {port} of {host} (MOORAGE_METRICS): {error.strerror}. "
            "Give each process an address of its own."
        ) from None
    with server:
        threading.Thread(target=server.serve_forever, name="monitor", daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()
