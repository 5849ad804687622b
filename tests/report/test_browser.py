import string

import pytest

from sureset._base.display import printable
from sureset.report.page import write_report

DESKTOP, PHONE, PAPER = 1280, 360, 673
CLIPPED_TEXT = """() => [...document.querySelectorAll('svg text')].filter(text => {
    const own = text.getBoundingClientRect(), box = text.ownerSVGElement.getBoundingClientRect();
    return own.left < box.left || own.right > box.right || own.bottom > box.bottom;
}).map(text => text.textContent)"""


@pytest.mark.parametrize("labels", ["two", "letters", "awkward"])
def test_the_page_fits_and_is_inert(browser, summary_for, awkward, tmp_path, labels):
    names = {"two": ("bad", "good"), "letters": tuple(string.ascii_uppercase), "awkward": awkward}
    path, title, requests, complaints = tmp_path / "report.html", f"</title>{awkward[0]}", [], []
    write_report(path, summary_for(names[labels], 3_000), title=title)
    page = browser.new_page()
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    page.goto(path.as_uri())
    assert page.locator("svg:visible").count() == 2
    for folded in page.locator("summary").all():
        folded.click()

    for media, width in (("screen", DESKTOP), ("screen", PHONE), ("print", PAPER)):
        page.emulate_media(media=media)
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        boxes = page.eval_on_selector_all("svg", "all => all.map(s => s.getBoundingClientRect())")
        assert len(boxes) >= 11
        assert all(box["width"] > 300 and box["height"] > 190 for box in boxes)
        assert page.evaluate(CLIPPED_TEXT) == []

    assert (requests, complaints) == ([path.as_uri()], [])
    assert page.title() == title
    assert page.locator("script, img").count() == 0
    assert set(map(printable, names[labels])) <= set(page.locator("tbody th").all_text_contents())
    if labels == "awkward":
        keys = page.locator("details .keys bdi").all_text_contents()
        assert keys[:5] == list(awkward[:5])
        assert keys[5].startswith('"><img src=missing.png>{{ 7')
