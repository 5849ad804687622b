"""The review page, in a real browser."""

import pytest

expect = pytest.importorskip("playwright.sync_api").expect

MARKUP = '<img src=missing.png onerror="document.title=1">{{7*7}}'
MANY = tuple(f"{a}_{b}" for a in ("card", "cash", "loan", "café") for b in ("lost", "fee", "late"))


def press(page, row, *keys):
    """Wait for a row to be shown, and then press some keys."""
    expect(page.locator("dd")).to_have_text(str(row))
    for key in keys:
        page.keyboard.press(key)


def finished(page):
    expect(page.locator("#rest")).to_contain_text("All done")


def test_keys_undo_and_cant_tell(served, tab):
    rows, address = served(rows=4)
    page = tab(address)
    press(page, 0, "Enter", "2")
    press(page, 1, "1")
    press(page, 2, "Control+z")
    press(page, 1)
    assert rows.said == {"0": "good"}
    press(page, 1, "?")
    press(page, 2)
    page.keyboard.down("2")
    press(page, 3)
    page.keyboard.down("2")  # a key that is held down answers one row
    expect(page.locator("#count")).to_have_text("3 done, 1 to go")
    page.get_by_role("button", name="bad").click()
    finished(page)
    assert rows.said == {"0": "good", "1": None, "2": "good", "3": "bad"}


def test_search_shortlist_and_a_new_label(served, tab):
    rows, address = served(MANY, rows=4, shortlist=("loan_fee",), allows_new=True)
    page = tab(address)
    press(page, 0, *"late cafe", "Enter")
    press(page, 1, "Enter", "1")
    press(page, 2, *"other", "Enter")
    assert len(rows.said) == 2
    press(page, 2, "Enter")
    press(page, 3, *"cash", "ArrowDown", "Enter")
    finished(page)
    assert list(rows.said.values()) == ["café_late", "loan_fee", "other", "cash_lost"]


def test_numbers_several_labels_and_labels_that_are_keys(served, tab):
    rows, address = served((), rows=1, is_number=True)
    press(page := tab(address), 0, *"1,5", "Enter")
    expect(page.locator("#notice")).to_contain_text("not a number")
    press(page, 0, "Escape", *"-1.5", "Enter")
    finished(page)
    several, address = served(("a b", "news", "sport"), rows=1, allows_several=True)
    press(page := tab(address), 0, *"3212", "Enter")
    finished(page)
    digits, address = served(tuple("0123456789"), rows=1, allows_new=True)
    press(page := tab(address), 0, "1")
    finished(page)
    assert [r.said["0"] for r in (rows, several, digits)] == ["-1.5", '["sport", "a b"]', "1"]


def test_two_people_share_the_rows_behind_a_token(served, tab):
    rows, address = served(rows=2, token="secret")
    pages = [tab(address), tab(address)]
    for row, page in enumerate(pages):
        page.locator("#token").fill("secret")
        page.keyboard.press("Enter")
        press(page, row)
    press(pages[0], 0, "1")
    expect(pages[0].locator("#rest")).to_contain_text("Other people")
    press(pages[1], 1, "2")
    finished(pages[0])
    assert rows.said == {"0": "bad", "1": "good"}


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_text_stays_text_and_fits_a_phone(served, tab, scheme):
    cells = [(MARKUP, MARKUP), ("long", "x" * 3000), *((f"c{n}", "1") for n in range(40))]
    _, address = served((MARKUP, "y" * 200), cells=cells)
    page = tab(address, viewport={"width": 360, "height": 640}, color_scheme=scheme)
    expect(page.locator("dd").first).to_have_text(MARKUP)
    assert page.locator("dt").first.text_content() == page.locator("bdi").first.text_content()
    assert (page.locator("img").count(), page.title()) == (0, "loans.csv")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    for control in ("#options button >> nth=0", "#cant-tell"):
        expect(page.locator(control)).to_be_in_viewport(ratio=1)
