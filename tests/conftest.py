import os
import shutil
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"

OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data_folder():
    folder = os.environ.get("SURESET_DATA")
    if not folder:
        pytest.skip("SURESET_DATA does not name a folder with the public data sets")
    return Path(folder)


@pytest.fixture
def record_property(record_property):
    """Test processes can pass on only plain numbers."""
    return lambda name, value: record_property(name, float(value))


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if program is None:
        pytest.skip("chromium is not on PATH")
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=program, args=OFFLINE)
        yield browser
        browser.close()


@pytest.fixture
def tab(browser):
    """Open a page. No page may raise an error, or ask any other server for anything."""
    opened, faults = [], []

    def tab(address, **options):
        page = browser.new_page(reduced_motion="reduce", **options)
        page.set_default_timeout(20_000)
        page.on("pageerror", faults.append)
        page.on("request", lambda r: r.url.startswith(address) or faults.append(r.url))
        page.goto(address)
        opened.append(page)
        return page

    yield tab
    for page in opened:
        page.close()
    assert faults == []
