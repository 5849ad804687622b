"""The service over HTTP."""

import asyncio
import json
import sqlite3
from collections.abc import Iterator
from typing import Any

from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.responses import HTMLResponse, JSONResponse, PlainTextResponse
from starlette.concurrency import run_in_threadpool

from sureset._base.errors import InputError
from sureset.web.desk import review_page
from sureset.web.ledger_queue import LedgerQueue
from sureset.web.openapi import api_page, specification
from sureset.web.service import Call, Service
from sureset.web.watch import HOLDS

OPEN_PATHS = ("/health",)
"""They need no token."""
_JSON = "application/json"


class _Gatherer:
    """Calls that arrive while one group is being answered make up the next, so none waits idly.

    The work is done on the event loop: on a thread it would only queue for the interpreter's lock.
    """

    def __init__(self, service: Service) -> None:
        self._service = service
        self._waiting: dict[Call, asyncio.Future[None]] = {}

    async def settle(self, call: Call) -> None:
        loop = asyncio.get_running_loop()
        if not self._waiting:
            loop.call_soon(self._answer_all)
        self._waiting[call] = done = loop.create_future()
        await done

    def _answer_all(self) -> None:
        waiting, self._waiting = self._waiting, {}
        try:
            self._service.decide(list(waiting))
        except Exception as error:
            for call in waiting:
                call.failure = error
        for done in waiting.values():
            if not done.cancelled():
                done.set_result(None)


async def _sent(request: Request) -> tuple[list[object], bool]:
    """The body's rows, and whether it was a list of them."""
    try:
        body = json.loads(await request.body())
    except (ValueError, RecursionError) as error:
        raise HTTPException(400, f"The body is not JSON ({error}).") from None
    return (body, True) if isinstance(body, list) else ([body], False)


def service_app(service: Service) -> FastAPI:
    app, gatherer = FastAPI(openapi_url=None), _Gatherer(service)

    async def decide(request: Request) -> Response:
        rows, is_list = await _sent(request)
        await gatherer.settle(call := Call(rows, request.headers.get("idempotency-key", "")))
        if call.failure:
            raise call.failure
        text = ",".join(call.answers)
        return Response(f"[{text}]" if is_list else text, media_type=_JSON)

    # A plain route, since the model's own schema checks the rows.
    app.add_route("/decide", decide, ["POST"])

    @app.post("/outcomes")
    async def outcomes(request: Request, new_labels: bool = False) -> dict[str, int]:
        rows, _ = await _sent(request)
        return await run_in_threadpool(service.take_outcomes, rows, allow_new=new_labels)

    @app.post("/resume")
    def resume() -> Response:
        service.resume()
        return status()

    @app.get("/status")
    def status() -> Response:
        return JSONResponse(service.status())

    @app.get("/health")
    async def health() -> Response:
        # Not an error status after a failed write: only a request can show that writes work again.
        return JSONResponse({"is_writing": service.write_failure is None})

    @app.get("/metrics")
    def metrics() -> Response:
        text = "".join(f"{line}\n" for line in _metrics(service))
        return PlainTextResponse(text, media_type="text/plain; version=0.0.4")

    @app.get("/openapi.json")
    def openapi() -> Response:
        return JSONResponse(specification(service.model))

    @app.get("/docs")
    def docs() -> Response:
        policy = "default-src 'none'; style-src 'unsafe-inline'"
        return HTMLResponse(api_page(service.model), headers={"Content-Security-Policy": policy})

    @app.exception_handler(InputError)
    async def refuse(_: Request, error: InputError) -> Response:
        return Response(json.dumps({"detail": str(error)}), 422, media_type=_JSON)

    @app.exception_handler(sqlite3.Error)
    async def fail(_: Request, error: sqlite3.Error) -> Response:
        detail = (
            f"The ledger could not be written ({error}), so this request has no answer. Make room "
            "on its disk, and send the request again."
        )
        return JSONResponse({"detail": detail}, 503, {"Retry-After": "5"})

    app.include_router(review_page(LedgerQueue(service)))
    return app


def _metrics(service: Service) -> Iterator[str]:
    """Prometheus's text format. No label holds a user's text."""
    status: dict[str, Any] = service.status()
    held, monitor = {hold["kind"] for hold in status["holds"]}, status["monitor"] or {}
    observed = {name: (monitor.get(name) or {}).get("value") for name in ("error", "coverage")}
    families: list[tuple[str, str, dict[str, object]]] = [
        ("model_info", "The model that answers.", {f'model_id="{status["model_id"]}"': 1}),
        (
            "rows_total",
            "Rows since the service started, by what became of them.",
            {f'result="{name}"': rows for name, rows in service.results.items()},
        ),
        (
            "hold",
            "1 while rows go to review for this cause.",
            {f'kind="{k}"': k in held for k in HOLDS},
        ),
        (
            "waiting",
            "Rows that wait for a person.",
            {f'queue="{name}"': status[f"{name}s_waiting"] for name in ("audit", "review")},
        ),
        ("outcomes", "Rows in the ledger that have an outcome.", {"": status["outcomes"]}),
        ("observed_error", "The share of accepted rows that were wrong.", {"": observed["error"]}),
        ("observed_coverage", "The share of sets that held the truth.", {"": observed["coverage"]}),
        (
            "refused_model",
            "1 if the model's file can't be used.",
            {"": bool(status["refused_model"])},
        ),
        ("write_failure", "1 if the last write failed.", {"": bool(status["write_failure"])}),
    ]
    for name, meaning, samples in families:
        yield f"# HELP sureset_{name} {meaning}"
        yield f"# TYPE sureset_{name} {'counter' if name.endswith('_total') else 'gauge'}"
        for labels, value in samples.items():
            shown = "NaN" if value is None else f"{value:.12g}"
            yield f"sureset_{name}{labels and f'{{{labels}}}'} {shown}"
