"""Clients that stall, and a disk that fills, against the real server on loopback."""

import resource
import selectors
import shutil
import socket
import time
from contextlib import ExitStack, suppress

import pytest

from tests.helpers import MODEL, RELEASED, eventually, limited, serving

HEAD = b"POST /recommend HTTP/1.1\r\nHost: localhost\r\n"
HALF_SENT = HEAD + b'Content-Length: 100\r\n\r\n{"items"'
WHOLE = HEAD + b'Content-Length: 13\r\n\r\n{"items": []}'


def connected(client, sent=b""):
    connection = socket.create_connection(("127.0.0.1", client.base_url.port), timeout=30)
    connection.sendall(sent)
    return connection


def is_closed(connection):
    with suppress(ConnectionError):
        return not connection.recv(1)
    return True


def test_a_stalled_request_is_cut_off_and_an_idle_connection_kept():
    with serving(MODEL, "request_seconds=0.5") as (_, client), connected(client, WHOLE) as idle:
        for sent in (HALF_SENT, HEAD):
            with connected(client, sent) as stalled:
                assert is_closed(stalled)
        time.sleep(5)  # Uvicorn's own keep-alive would have ended.
        idle.sendall(WHOLE.replace(b"Host", b"Connection: close\r\nHost"))
        assert idle.makefile("rb").read().count(b"200 OK") == 2


def test_endless_headers_are_cut_off():
    with serving(MODEL) as (_, client), connected(client, HEAD + b"Long: ") as endless, pytest.raises(ConnectionError):
        endless.sendall(b"x" * (1 << 26))


def test_stalled_bodies_and_unread_answers_hold_bounded_memory():
    large = HEAD + b"Content-Length: 2000000\r\n\r\n" + b" " * 1_999_999
    with serving(MODEL, "request_seconds=600") as (_, client), ExitStack() as stack:
        stalled = [stack.enter_context(connected(client)) for _ in range(100)]
        for connection in stalled:
            with suppress(ConnectionError):
                connection.sendall(large)
        with selectors.DefaultSelector() as closing:
            for connection in stalled:
                closing.register(connection, selectors.EVENT_READ)
            eventually(lambda: len(closing.select(0)) >= 30)  # 128 MiB holds 67 of them.
        with pytest.raises(ConnectionError):
            stack.enter_context(connected(client)).sendall(WHOLE * 500_000)
        assert client.post("/recommend", json={"items": []}).status_code == 200


def test_a_half_sent_body_does_not_outlive_sigterm():
    with serving(MODEL, "request_seconds=600") as (server, client), connected(client, HALF_SENT):
        assert client.get("/health").status_code == 200
        server.terminate()
        assert server.wait(30) == 143


def test_idle_connections_past_the_cap_block_nobody():
    resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
    with serving(MODEL, under=limited("-n 1024")) as (_, client), ExitStack() as stack:
        idle = [stack.enter_context(connected(client)) for _ in range(1100)]
        assert client.post("/recommend", json={"items": []}).status_code == 200
        assert is_closed(idle[0])


def test_a_swap_that_failed_for_lack_of_space_is_tried_again(tmp_path):
    (link := tmp_path / "live").symlink_to(MODEL)
    with serving(link) as (server, client):
        _, unlimited = resource.prlimit(server.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(server.pid, resource.RLIMIT_FSIZE, (1000, unlimited))
        (tmp_path / "new").symlink_to(shutil.copytree(RELEASED / "models/tagnn", tmp_path / "model"))
        (tmp_path / "new").replace(link)
        eventually(lambda: client.get("/health").json()["new_model_refused"])
        assert client.get("/health").json()["model"] == "tagnn_plus"
        resource.prlimit(server.pid, resource.RLIMIT_FSIZE, (unlimited, unlimited))
        eventually(lambda: client.get("/health").json()["model"] == "tagnn")
