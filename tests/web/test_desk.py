"""The page's server: who is let in, and who holds which row."""

import ssl

import httpx
import pytest
from fastapi import FastAPI

from sureset import InputError
from sureset.web.access import MOST_BYTES, serving
from sureset.web.desk import LEASE_SECONDS

PLAIN = {"trust_env": False, "verify": ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)}


def call(address, name, who="ann", headers=None, **move):
    return httpx.post(
        f"{address}/review/{name}", json={"who": who, **move}, headers=headers, **PLAIN
    )


def key(reply):
    card = reply.json()["card"]
    return card and card["key"]


def test_only_this_machines_own_requests_are_taken(served):
    rows, address = served()
    assert address.startswith("http://127.0.0.1:")
    for headers in (
        {"Host": "other.example"},
        {"Host": "other.example", "Origin": "http://other.example"},
        {"Origin": "http://other.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
    ):
        assert call(address, "answer", headers=headers, key="0", label="bad").status_code == 403
    assert rows.said == {}
    assert call(address, "next", headers={"Origin": address}).status_code == 200
    link = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}
    page = httpx.get(address, headers=link, **PLAIN)
    assert "frame-ancestors 'none'" in page.headers["content-security-policy"]


def test_a_token_is_needed_beyond_loopback_and_then_by_every_call(served):
    with pytest.raises(InputError, match="SURESET_TOKEN"), serving(FastAPI(), "other.example"):
        pass
    _, address = served(token="secret")
    for given, status in (("", 401), ("Bearer secre", 401), ("Bearer secret", 200)):
        assert call(address, "next", headers={"Authorization": given}).status_code == status


def test_a_busy_port_and_a_large_body_are_refused(served):
    _, address = served()
    port = int(address.rpartition(":")[2])
    with pytest.raises(InputError, match="another --port"), serving(FastAPI(), port=port):
        pass
    body, headers = b" " * (MOST_BYTES + 1), {"Content-Type": "application/json"}
    for content in (body, iter([body])):
        reply = httpx.post(f"{address}/review/next", content=content, headers=headers, **PLAIN)
        assert reply.status_code == 413


def test_people_get_different_rows_until_one_goes_idle(served):
    rows, address = served(rows=2)
    assert [key(call(address, "next", who)) for who in ("ann", "bo", "cy")] == ["0", "1", None]
    rows.now += LEASE_SECONDS - 1
    assert key(call(address, "next", "bo", key="1")) == "1"
    rows.now += 2
    assert [key(call(address, "next", who)) for who in ("cy", "di")] == ["0", None]

    call(address, "answer", "cy", key="0", label="good")
    assert "Someone else" in call(address, "answer", key="0", label="bad").json()["notice"]
    assert call(address, "undo", key="0").status_code == 422
    assert rows.said == {"0": "good"}
    call(address, "leave", "bo")
    assert key(call(address, "next", key="gone")) == "1"


def test_only_sound_answers_reach_the_source(served):
    rows, address = served()
    assert "Did you mean 'good'" in call(address, "answer", key="0", label="god").json()["detail"]
    call(address, "answer", key="0", label=" GOOD")
    numbers, address = served((), is_number=True)
    for label in ("1,5", "nan", "inf", "", ["1"]):
        assert call(address, "answer", key="0", label=label).status_code == 422
    assert (rows.said, numbers.said) == ({"0": "good"}, {})
