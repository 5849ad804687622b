"""The command that runs a model live."""

import os
import warnings
from contextlib import closing
from pathlib import Path
from typing import Annotated

from sureset._base.errors import SuresetWarning
from sureset.cli.applying import Alpha, BatchColumnOptions, Explain
from sureset.cli.console import running
from sureset.cli.options import Model, option


def serve(
    *,
    model: Model,
    port: Annotated[int, option("N", "The port. With 0, any that is free.")] = 8000,
    host: Annotated[
        str, option("ADDRESS", "Any but loopback needs a token in SURESET_TOKEN.")
    ] = "127.0.0.1",
    ledger: Annotated[
        Path | None, option("FILE", "The record of every row (default: MODEL's name.ledger).")
    ] = None,
    audit: Annotated[float, option("SHARE", "Have people check this share of all rows.")] = 0.02,
    keep_days: Annotated[
        float | None, option("DAYS", "Erase rows from the ledger once they are this old.")
    ] = None,
    alpha: Alpha = None,
    explain: Explain = False,
    columns: BatchColumnOptions,
) -> None:
    """Answer rows over HTTP, record each in a ledger, and show reviewers their queue.

    To put in a new model, replace MODEL's file while the service runs.
    """
    with running(as_json=False) as console:
        from sureset.web import require_extra

        require_extra()
        from sureset._base.display import printable
        from sureset.web.access import require_safe_host, run_server
        from sureset.web.api import OPEN_PATHS, service_app
        from sureset.web.service import Service

        token = os.environ.get("SURESET_TOKEN") or None
        require_safe_host(host, token)
        ledger = ledger or model.with_name(model.name.removesuffix(".sureset") + ".ledger")
        request = columns.request(alpha=alpha, explain=explain)
        service = Service(model, ledger, request, audit, keep_days)
        console.flush()
        # Kept until the end, they would grow with the requests. /status says what matters.
        warnings.simplefilter("ignore", SuresetWarning)

        def announce(address: str) -> None:
            print(
                f"Serving the model {service.model.predictor.id} at {address}\n"
                f"Send rows to {address}/decide, as {address}/docs shows.\n"
                f"Reviewers find their queue at {address}\n"
                f"Every row is recorded in {printable(str(ledger))}. Press Ctrl-C to stop.",
                flush=True,
            )

        def tend() -> bool:
            if news := service.tend():
                print(printable(news), flush=True)
            return False

        with closing(service.ledger):
            app = service_app(service)
            run_server(app, host, port, token, on_start=announce, until=tend, open_paths=OPEN_PATHS)
