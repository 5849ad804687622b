"""Who may reach a server of ours: where it listens, and which requests it lets in."""

import ipaddress
import os
import secrets
import signal
import socket
import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress

import uvicorn
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from sureset._base.errors import InputError, require

PAGE_FILES = {"/": "page.html", "/page.css": "page.css", "/page.js": "page.js"}
"""They hold nobody's data, and must load before the page can ask for a token."""
MOST_BYTES = 1 << 20
_SECONDS_TO_FINISH = 10


def is_loopback(host: str) -> bool:
    """
    >>> [is_loopback(host) for host in ("localhost", "[::1]", "127.0.0.1.example")]
    [True, True, False]
    """
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class Gate:
    """Lets in only this machine's own requests or, where there is a token, those that bear it.

    A browser will send any site's request to loopback. Origin shows such a request, and Host
    shows a site that has pointed its own name at loopback.
    """

    def __init__(
        self,
        app: ASGIApp,
        token: str | None = None,
        most_bytes: int = MOST_BYTES,
        open_paths: Collection[str] = (),
    ) -> None:
        self._app, self._most_bytes = app, most_bytes
        self._bearer = f"Bearer {token}".encode() if token else None
        self._open = {*PAGE_FILES, *open_paths}
        self._too_large = HTTPException(
            413, f"The body is over the limit of {most_bytes:,} bytes. Send less at a time."
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._app(scope, receive, send)
        elif refusal := self._refusal(scope):
            body = {"detail": refusal.detail}
            await JSONResponse(body, refusal.status_code, refusal.headers)(scope, receive, send)
        else:
            await self._app(scope, self._limited(receive), send)

    def _refusal(self, scope: Scope) -> HTTPException | None:
        headers = Headers(scope=scope)
        host, origin = headers.get("host", ""), headers.get("origin")
        name = host if host.endswith("]") else host.rsplit(":", 1)[0]
        if self._bearer is None and not is_loopback(name):
            return HTTPException(403, "With no token, this server answers only as localhost.")
        is_link = scope["path"] == "/" and headers.get("sec-fetch-dest") == "document"
        if (origin is not None and origin.partition("://")[2] != host) or (
            headers.get("sec-fetch-site") in ("cross-site", "same-site") and not is_link
        ):
            return HTTPException(403, "This server takes no requests from other sites' pages.")
        if self._bearer is not None and scope["path"] not in self._open:
            given = headers.get("authorization", "").encode("latin-1")
            if not secrets.compare_digest(given, self._bearer):
                advice = "Send the server's token in a header: Authorization: Bearer TOKEN"
                return HTTPException(401, advice, {"WWW-Authenticate": "Bearer"})
        return self._too_large if int(headers.get("content-length", 0)) > self._most_bytes else None

    def _limited(self, receive: Receive) -> Receive:
        """A body that comes in chunks states no length."""
        size = 0

        async def counted() -> Message:
            nonlocal size
            message = await receive()
            size += len(message.get("body", b""))
            if size > self._most_bytes:
                raise HTTPException(413, self._too_large.detail)
            return message

        return counted


@contextmanager
def serving(
    app: ASGIApp,
    host: str = "127.0.0.1",
    port: int = 0,
    token: str | None = None,
    *,
    most_bytes: int = MOST_BYTES,
    open_paths: Collection[str] = (),
) -> Iterator[str]:
    """Serve behind a `Gate`, on another thread, while the block runs. It gives the address."""
    gate = Gate(app, token, most_bytes, open_paths)
    config = uvicorn.Config(
        gate,
        ws="none",
        log_level="warning",
        access_log=False,
        server_header=False,
        proxy_headers=False,
        timeout_graceful_shutdown=_SECONDS_TO_FINISH,
    )
    with _listener(host, port, token) as listener:
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        name = f"[{host}]" if ":" in host else host
        address = f"http://{name}:{listener.getsockname()[1]}"
        thread.start()
        try:
            while not server.started:
                thread.join(0.01)
                if not thread.is_alive():
                    raise RuntimeError("The server stopped as it started.")
            yield address
        finally:
            server.should_exit = True
            thread.join()


def require_safe_host(host: str, token: str | None) -> None:
    require(
        token or is_loopback(host),
        f"On {host}, anyone who can reach this machine could use the server. Set a long secret in "
        "SURESET_TOKEN, or leave out --host.",
    )


def _listener(host: str, port: int, token: str | None) -> socket.socket:
    require_safe_host(host, token)
    require(0 <= port <= 65_535, f"--port must be from 0 to 65535, not {port}.")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error
        raise InputError(
            f"Cannot listen on {host}, port {port}: {cause}. Choose another --port or --host."
        ) from error
    # Connections inherit this. Without it, each answer's body waits 40 ms behind its head.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def run_server(
    app: ASGIApp,
    host: str = "127.0.0.1",
    port: int = 8000,
    token: str | None = None,
    *,
    on_start: Callable[[str], object] = print,
    until: Callable[[], bool] | None = None,
    most_bytes: int = MOST_BYTES,
    open_paths: Collection[str] = (),
) -> None:
    """Serve until Ctrl-C or SIGTERM, or until `until`, which this thread keeps asking, is true."""
    with suppress(KeyboardInterrupt), ExitStack() as closing:
        if threading.current_thread() is threading.main_thread():
            before = signal.signal(signal.SIGTERM, signal.default_int_handler)
            closing.callback(signal.signal, signal.SIGTERM, before)
        server = serving(app, host, port, token, most_bytes=most_bytes, open_paths=open_paths)
        on_start(closing.enter_context(server))
        while until is None or not until():
            time.sleep(0.2)
