"""The ways in through a browser or HTTP. They need the extra `serve`."""

from importlib.util import find_spec

from sureset._base.errors import how_to_install, require


def require_extra() -> None:
    require(
        find_spec("fastapi") and find_spec("uvicorn"),
        f"This needs FastAPI and uvicorn. {how_to_install('serve')}",
    )
