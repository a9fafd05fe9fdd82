"""Kept connections with as little client as possible between the clock and the server. Calling one makes one query."""

import base64
import json
import socket
import subprocess
import sys
import time
from contextlib import contextmanager

import numpy as np
from fastapi import FastAPI
from pydantic import BaseModel
from running import KEY

echo = FastAPI()


class Echoed(BaseModel):
    t: float
    x: list[float]


@echo.post("/echo")
async def echo_route(query: Echoed) -> Echoed:
    return query


@contextmanager
def echoing():
    """The port of a typed FastAPI echo, under uvicorn with all that is optional turned off."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    flags = ["--port", str(port), "--log-level", "warning", "--no-proxy-headers", "--no-server-header"]
    flags += ["--app-dir", sys.path[0], "--timeout-keep-alive", "600"]
    with subprocess.Popen([sys.executable, "-m", "uvicorn", "callers:echo", *flags]) as peer:
        try:
            time.sleep(5)
            yield port
        finally:
            peer.terminate()


class _Caller:
    def __init__(self, port, method, path, **headers):
        self.socket, self.room = socket.create_connection(("127.0.0.1", port)), bytearray(1 << 16)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        lines = [f"{method} {path} HTTP/1.1", "Host: 127.0.0.1", f"Authorization: Bearer {KEY}"]
        lines += [f"{name.replace('_', '-')}: {value}" for name, value in headers.items()]
        self.request = "\r\n".join([*lines, "", ""]).encode()

    def skip(self, count):
        while count:
            count -= self.socket.recv_into(self.room, min(count, len(self.room)))


class Http(_Caller):
    def __init__(self, port, path, body, **headers):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        super().__init__(port, "POST", path, Content_Length=len(body), **{"Content_Type": "application/json"} | headers)
        self.request += body

    def __call__(self):
        self.socket.sendall(self.request)
        head, _, content = self.socket.recv(1 << 14).partition(b"\r\n\r\n")
        self.skip(int(head.partition(b"\ncontent-length: ")[2].split()[0]) - len(content))
        assert head.startswith(b"HTTP/1.1 200"), content


class WebSocket(_Caller):
    def __init__(self, port, path, body):
        key = base64.b64encode(bytes(16)).decode()
        upgrade = {"Connection": "Upgrade", "Upgrade": "websocket", "Sec_WebSocket_Key": key}
        super().__init__(port, "GET", path, Sec_WebSocket_Version=13, **upgrade)
        self.socket.sendall(self.request)
        assert self.socket.recv(1 << 14).startswith(b"HTTP/1.1 101")
        self.kind, body = (0x82, body) if isinstance(body, bytes) else (0x81, json.dumps(body).encode())
        code, width = (len(body), 0) if len(body) < 126 else (126, 2) if len(body) < 1 << 16 else (127, 8)
        self.request = bytes([self.kind, 0x80 | code]) + len(body).to_bytes(8)[8 - width :] + bytes(4) + body

    def __call__(self):
        self.socket.sendall(self.request)
        frame = self.socket.recv(1 << 14)
        width = {126: 2, 127: 8}.get(frame[1], 0)
        self.skip((int.from_bytes(frame[2 : 2 + width]) if width else frame[1]) + 2 + width - len(frame))
        assert frame[0] == self.kind, frame[:200]
        assert b"about:blank" not in frame[:40], frame[:200]


def seconds(call, count):
    found = np.empty(count)
    for k in range(count):
        began = time.perf_counter()
        call()
        found[k] = time.perf_counter() - began
    return found
