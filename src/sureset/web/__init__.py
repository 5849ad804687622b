"""The ways in through a browser or HTTP. They need the extra `serve`."""

from importlib.util import find_spec

from sureset._base.errors import require


def require_extra() -> None:
    require(
        find_spec("fastapi") and find_spec("uvicorn"),
        "This needs FastAPI and uvicorn. In sureset's folder, run: pip install '.[serve]'",
    )
