"""Count the bytes that reach the client, with it, the scheduler, two workers and S3 each on a host of its own.

    sudo .venv/bin/python -m benchmarks.namespaces

The hosts are network namespaces on one bridge, with no route to anything else. It needs Linux, iproute2 and the
`test` extra. It exits 1 if the client's bytes grow with the rows.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from benchmarks.processes import command

ADDRESSES = {name: f"192.0.2.{i}" for i, name in enumerate(("client", "scheduler", "store", "worker1", "worker2"), 1)}
WORKERS = ("worker1", "worker2")
SCHEDULER = f"tcp://{ADDRESSES['scheduler']}:8786"
STORAGE = {
    "key": "dummy-access-key",
    "secret": "dummy-secret-key",
    "endpoint_url": f"http://{ADDRESSES['store']}:9000",
    "client_kwargs": {"region_name": "eu-west-1"},
}
MAKE_BUCKET = f"""
import s3fs
from distributed import Client
with Client({SCHEDULER!r}, timeout=60) as client:
    client.wait_for_workers({len(WORKERS)}, timeout=60)
s3fs.S3FileSystem(**{STORAGE!r}).mkdir("bucket")
"""
FILES = 16
MOST_GROWTH = 1.5  # a longer run gets more of Dask's heartbeats


def namespace(host: str) -> str:
    return f"samplegd-{os.getpid()}-{host}"


def ip(host: str, words: str) -> str:
    return command("ip", "-n", namespace(host), *words.split())


def python_on(host: str) -> list[str]:
    return ["ip", "netns", "exec", namespace(host), sys.executable]


def received(host: str) -> int:
    return json.loads(ip(host, "-s -j link show eth0"))[0]["stats64"]["rx"]["bytes"]


@contextmanager
def network() -> Iterator[None]:
    with ExitStack() as stack:
        for host in ("switch", *ADDRESSES):
            command("ip", "netns", "add", namespace(host))
            stack.callback(command, "ip", "netns", "delete", namespace(host))
        ip("switch", "link add name lan up type bridge")
        for host, address in ADDRESSES.items():
            ip("switch", f"link add name {host} master lan up type veth peer name eth0 netns {namespace(host)}")
            for words in (f"address add {address}/24 dev eth0", "link set eth0 up", "link set lo up"):
                ip(host, words)
        yield


@contextmanager
def servers() -> Iterator[None]:
    private = "--no-dashboard --dashboard-address 127.0.0.1:0"
    modules = {
        "store": f"moto.server --host {ADDRESSES['store']} --port 9000",
        "scheduler": f"dask scheduler --host {ADDRESSES['scheduler']} {private}",
        **{w: f"dask worker {SCHEDULER} --host {ADDRESSES[w]} --nthreads 1 --no-nanny {private}" for w in WORKERS},
    }
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        for host, module in modules.items():
            words = [*python_on(host), "-m", *module.split()]
            server = subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, cwd=folder)
            stack.callback(server.wait)
            stack.callback(server.kill)
        command(*python_on("client"), "-c", MAKE_BUCKET)
        yield


def job(words: str) -> tuple[int, int]:
    """Run it from the client's host. Returns the bytes that the client received, and the workers."""
    places = ["--scheduler", SCHEDULER, "--storage-option", json.dumps(STORAGE)]
    before = {host: received(host) for host in ADDRESSES}
    command(*python_on("client"), "-m", "samplegd_jobs", *words.split(), *places)
    grown = {host: received(host) - before[host] for host in ADDRESSES}
    return grown["client"], sum(grown[worker] for worker in WORKERS)


def measure(rows: int) -> dict[str, tuple[int, int]]:
    at = f"s3://bucket/{rows}"
    job(f"generate --rows {rows} --columns 10 --files {FILES} --family binomial --out {at}/data")
    jobs = {
        "train": f"train {at}/data --target y --out {at}/model",
        "train --state": f"train {at}/data --target y --out {at}/model --state {at}/state",
        "sample": f"sample {at}/data --out {at}/sample",
        "predict": f"predict {at}/model {at}/data --out {at}/scored",
    }
    return {name: job(words) for name, words in jobs.items()}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, nargs=2, default=[200_000, 2_000_000], metavar=("FEW", "MANY"))
    counts = parser.parse_args().rows
    with network(), servers():
        few, many = map(measure, counts)
    print("| job | rows | kB to the client | kB to the workers |\n| --- | --- | --- | --- |")
    for name in few:
        for rows, (client, workers) in zip(counts, (few[name], many[name]), strict=True):
            print(f"| `{name}` | {rows:,} | {client / 1e3:,.0f} | {workers / 1e3:,.0f} |")
    return int(any(many[name][0] > MOST_GROWTH * few[name][0] for name in few))


if __name__ == "__main__":
    sys.exit(main())
