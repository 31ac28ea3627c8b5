"""Real servers on loopback for the tests: a Dask scheduler with workers, S3, a web server and PostgreSQL."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest


def wait_until(condition, seconds=60):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {seconds} s"
        time.sleep(0.02)
    return value


class DaskProcesses:
    """`dask scheduler` and `dask worker` processes. Workers have no nanny, so a killed one stays dead."""

    def __init__(self, folder, arguments=(), protocol="tcp"):
        self.folder = folder
        self.scheduler_file = folder / "scheduler.json"
        self.arguments = [
            *("--host", "127.0.0.1", "--protocol", protocol, "--no-dashboard", "--dashboard-address", "127.0.0.1:0"),
            *("--scheduler-file", str(self.scheduler_file), *arguments),
        ]
        self.workers = []
        self.scheduler = self._start("scheduler", "--port", "0")

    @property
    def address(self):
        wait_until(lambda: self.scheduler_file.exists() and self.scheduler_file.read_text().endswith("}"))
        return json.loads(self.scheduler_file.read_text())["address"]

    def add_worker(self, memory_limit="2GB", cwd=None):
        options = ("--nthreads", "1", "--no-nanny", "--memory-limit", memory_limit, "--local-directory", self.folder)
        self.workers.append(self._start("worker", *options, cwd=cwd))
        return self.workers[-1]

    def close(self):
        for process in [*self.workers, self.scheduler]:
            process.kill()
            process.wait()

    def _start(self, role, *options, cwd=None):
        with open(self.folder / f"{role}-{len(self.workers)}.log", "w") as log:
            command = [sys.executable, "-m", "dask", role, *options, *self.arguments]
            return subprocess.Popen(command, stdout=log, stderr=log, cwd=cwd or self.folder)


@contextmanager
def dask_processes(folder, workers=2, **settings):
    """Started, but not waited for: use `Client.wait_for_workers` where the count matters."""
    processes = DaskProcesses(folder, **settings)
    try:
        for _ in range(workers):
            processes.add_worker()
        yield processes
    finally:
        processes.close()


@pytest.fixture(scope="session")
def shared_cluster(tmp_path_factory):
    """A long-lived cluster of two workers. Tests that kill processes start their own."""
    from distributed import Client

    with dask_processes(tmp_path_factory.mktemp("cluster")) as processes:
        with Client(processes.address, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=120)
        yield processes


@dataclass(frozen=True)
class Bucket:
    url: str
    options: dict

    @property
    def fs(self):
        import fsspec

        return fsspec.filesystem("s3", use_listings_cache=False, **self.options)


@pytest.fixture(scope="session")
def s3_options():
    """Storage options for an S3 server. The keys are explicit, so that no client searches for real ones."""
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    host, port = server.get_host_and_port()
    yield {
        "key": "dummy-access-key",
        "secret": "dummy-secret-key",
        "endpoint_url": f"http://{host}:{port}",
        "client_kwargs": {"region_name": "eu-west-1"},
    }
    server.stop()


@pytest.fixture
def bucket(s3_options):
    """An empty bucket."""
    made = Bucket(f"s3://test-{uuid.uuid4().hex}", s3_options)
    made.fs.mkdir(made.url)
    return made


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"  # S3's clients wait for "100 Continue"

    def respond(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, headers, content = self.server.answer(self)
        self.send_response_only(status)
        for name, value in ({"Content-Length": len(content)} | headers | {"Connection": "close"}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else content)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = respond


@contextmanager
def http_server(answer):
    """The URL of a server that replies with `answer(request)`: a status, headers and content."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.answer = answer
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


class Site:
    """Files over HTTP, with ranges. `fault(request)` may give a status to fail with."""

    def __init__(self):
        self.url, self.files, self.headers, self.fault = None, {}, {}, lambda request: None

    def answer(self, request):
        content = self.files.get(request.path.partition("?")[0].lstrip("/"))
        if status := self.fault(request) or (content is None and 404):
            return status, {}, b""
        if span := re.fullmatch(r"bytes=(\d+)-(\d+)", request.headers.get("Range", "")):
            return 206, self.headers, content[int(span[1]) : int(span[2]) + 1]
        return 200, self.headers, content


@pytest.fixture
def site():
    made = Site()
    with http_server(made.answer) as made.url:
        yield made


class Gateway:
    """Stands before the S3 server. `fault(request)` may give a reply in its place."""

    def __init__(self, bucket):
        self.bucket, self.options, self.fault = bucket, None, lambda request: None

    def answer(self, request):
        if reply := self.fault(request):
            return reply
        connection = HTTPConnection(self.bucket.options["endpoint_url"].removeprefix("http://"))
        try:
            connection.request(request.command, request.path, request.body, dict(request.headers))
            reply = connection.getresponse()
            return reply.status, dict(reply.headers), reply.read()
        finally:
            connection.close()


@pytest.fixture
def gateway(bucket):
    made = Gateway(bucket)
    with http_server(made.answer) as url:
        made.options = bucket.options | {"endpoint_url": url, "config_kwargs": {"retries": {"total_max_attempts": 1}}}
        yield made


def _postgres_programs():
    """The folder of PostgreSQL's server: Debian's, or else the one on PATH, such as conda-forge's."""
    found = [*sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")), shutil.which("initdb")]
    return next((Path(each).resolve().parent for each in found if each), None)


@pytest.fixture(scope="session")
def postgres():
    """A connection to a new PostgreSQL server on loopback. It refuses to run as root, so root runs it as `nobody`."""
    import psycopg

    if not (programs := _postgres_programs()):
        pytest.skip("PostgreSQL's server is not installed")
    with tempfile.TemporaryDirectory() as folder, socket.socket() as probe:
        who = {"cwd": folder, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        if os.geteuid() == 0:
            shutil.chown(folder, "nobody")
            who["user"] = "nobody"
        Path(folder, "password").write_text(password := uuid.uuid4().hex)
        first = "-D data -U test -E UTF8 --locale C --no-sync --auth scram-sha-256 --pwfile password"
        subprocess.run([programs / "initdb", *first.split()], check=True, **who)
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
        probe.close()
        settings = f"-D data -h 127.0.0.1 -p {port} -F -c unix_socket_directories= -c jit=off -c timezone=Asia/Tokyo"
        server = subprocess.Popen([programs / "postgres", *settings.split()], **who)

        def connection():
            with suppress(psycopg.OperationalError):
                return psycopg.connect(host="127.0.0.1", port=port, user="test", password=password, dbname="postgres")

        try:
            with wait_until(connection) as database:
                yield database
        finally:
            server.send_signal(signal.SIGINT)
            server.wait()
