"""An S3 server on loopback (SeaweedFS), behind a proxy that delays each request and counts what passes."""

import json
import multiprocessing
import os
import shutil
import socket
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import fsspec

HOST, BUCKET = "127.0.0.1", "lake"
KEY, SECRET, REGION = "dummy-access-key", "dummy-secret-key", "us-east-1"
METHODS = (b"GET /", b"HEAD /", b"PUT /", b"POST /", b"DELETE /")
PIPE_BYTES = 1 << 20
START_SECONDS = 60


def s3_options(endpoint: str) -> dict[str, Any]:
    return {"key": KEY, "secret": SECRET, "endpoint_url": endpoint, "client_kwargs": {"region_name": REGION}}


@dataclass(frozen=True)
class Store:
    """The two endpoints of one server."""

    direct: str
    delayed: str
    counts: Any  # shared with the proxy

    def traffic(self) -> tuple[int, int]:
        """Return the requests and the bytes of replies that have passed the proxy so far."""
        return self.counts[0], self.counts[1]


@contextmanager
def store(folder: Path, delay: float) -> Iterator[Store]:
    """Yield a server that keeps its objects in `folder`. The proxy holds each request for `delay` seconds."""
    context = multiprocessing.get_context("spawn")
    with _seaweedfs(folder) as port, socket.create_server((HOST, 0), backlog=512) as listener:
        counts = context.Array("q", 2)
        proxy = context.Process(target=_serve, args=(listener, port, delay, counts), daemon=True)
        proxy.start()
        try:
            yield Store(f"http://{HOST}:{port}", f"http://{HOST}:{listener.getsockname()[1]}", counts)
        finally:
            proxy.kill()


@contextmanager
def _seaweedfs(folder: Path) -> Iterator[int]:
    """Run the server, and yield its S3 port once it takes objects."""
    if not (program := shutil.which("weed")):
        raise SystemExit("This needs SeaweedFS's `weed` on the PATH. conda-forge has it, as seaweedfs.")
    folder.mkdir(parents=True, exist_ok=True)
    user = {"name": "benchmark", "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
    (folder / "users.json").write_text(json.dumps({"identities": [user]}))
    names = [f"{role}.port{kind}" for role in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
    ports = dict(zip(names, _free_ports(len(names)), strict=True))
    settings = {"dir": ".", "ip": HOST, "ip.bind": HOST, "s3.ip.bind": HOST, "s3.config": "users.json", **ports}
    settings |= {"master.telemetry": "false", "s3.port.iceberg": 0, "volume.max": 64, "master.volumeSizeLimitMB": 1024}
    words = [program, "server", "-s3", *(f"-{name}={value}" for name, value in settings.items())]
    with open(folder / "log", "w") as log:
        server = subprocess.Popen(words, cwd=folder, stdout=log, stderr=log)
    try:
        _await_bucket(f"http://{HOST}:{ports['s3.port']}")
        yield ports["s3.port"]
    finally:
        server.kill()
        server.wait()


def _free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server((HOST, 0))).getsockname()[1] for _ in range(count)]


def _await_bucket(endpoint: str) -> None:
    fs, deadline = fsspec.filesystem("s3", **s3_options(endpoint)), time.monotonic() + START_SECONDS
    while True:
        try:
            with suppress(FileExistsError):
                fs.mkdir(BUCKET)
            fs.pipe_file(f"{BUCKET}/ready", b"yes")
            return
        except Exception:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.3)


def _serve(listener: socket.socket, port: int, delay: float, counts: Any) -> None:
    while True:
        client, server = listener.accept()[0], socket.create_connection((HOST, port))
        for end in (client, server):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        threading.Thread(target=_requests, args=(client, server, delay, counts), daemon=True).start()
        threading.Thread(target=_replies, args=(server, client, counts), daemon=True).start()


def _requests(client: socket.socket, server: socket.socket, delay: float, counts: Any) -> None:
    with suppress(OSError):
        while data := client.recv(1 << 16):
            if data.startswith(METHODS):
                with counts.get_lock():
                    counts[0] += 1
                time.sleep(delay)
            server.sendall(data)
    with suppress(OSError):
        server.shutdown(socket.SHUT_RDWR)


def _replies(server: socket.socket, client: socket.socket, counts: Any) -> None:
    """Pass the bytes on inside the kernel, since the proxy shares its cores with what is timed. That needs Linux."""
    import fcntl

    outlet, inlet = os.pipe()
    with suppress(OSError):
        fcntl.fcntl(inlet, fcntl.F_SETPIPE_SZ, PIPE_BYTES)
        while left := os.splice(server.fileno(), inlet, PIPE_BYTES):
            with counts.get_lock():
                counts[1] += left
            while left:
                left -= os.splice(outlet, client.fileno(), left)
    with suppress(OSError):
        client.shutdown(socket.SHUT_RDWR)
    os.close(outlet)
    os.close(inlet)
