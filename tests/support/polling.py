"""Waiting for a server's state, and reading it over HTTP. The Python suites share these."""

import http.client
import time


def eventually(get, seconds=60):
    """The first true value that `get` returns."""
    deadline = time.monotonic() + seconds
    while not (value := get()):
        assert time.monotonic() < deadline, f"still {value!r} after {seconds} s"
        time.sleep(0.02)
    return value


def http_get(address, path, seconds=30):
    """The reply's status and body."""
    connection = http.client.HTTPConnection(address, timeout=seconds)
    try:
        connection.request("GET", path)
        reply = connection.getresponse()
        return reply.status, reply.read().decode()
    finally:
        connection.close()


def page_at(address, path):
    """The body, or None unless the server answers 200."""
    try:
        status, body = http_get(address, path, seconds=5)
    except (OSError, http.client.HTTPException):
        return None
    return body if status == 200 else None
