"""Time samplegd on an S3 server that answers 30 ms late, and on Delta and Iceberg tables."""

import argparse
import json
import os
import signal
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks import lake_peers, lake_tables
from benchmarks.accuracy import CHECKS
from benchmarks.datasets import MAIN, NARROW, RECIPES, Data, M, prepare
from benchmarks.lake_store import BUCKET, Store, s3_options, store
from benchmarks.ours import COMMAND
from benchmarks.processes import WORKERS, cluster, command
from samplegd.data.opening import open_source
from samplegd.data.stores import file_system
from samplegd.engine.current import current_runner
from samplegd.options import Options
from samplegd.workflows.train import train

DELAY, IN_FLIGHT, REQUEST_BYTES = 0.03, 16, 8 << 20
SHAPES = {"large": replace(MAIN, rows=4 * M, files=16), "small": replace(NARROW, rows=2 * M, files=2000)}
PARTS = (*SHAPES, "tables", "planning")
FIVE_OF_FIFTY = ("x3", "x14", "x15", "x27", "x42")
STATE_FILES, PLANNED_FILES = 5000, 100_000

Row = dict[str, Any]


class Bench:
    """Times entries on one server, each as the best of `runs` calls."""

    def __init__(self, server: Store, scratch: Path, runs: int) -> None:
        self.server, self.scratch, self.runs = server, scratch, runs
        self.options, self.direct = s3_options(server.delayed), s3_options(server.direct)

    def upload(self, folder: str, name: str) -> str:
        fs, root = file_system(f"s3://{BUCKET}/{name}", self.direct)
        if not fs.exists(root):
            fs.put(folder, root, recursive=True, batch_size=IN_FLIGHT)
        return f"s3://{root}"

    def time(self, entry: str, call: Callable[[], Any], data: Data | None = None, runs: int | None = None) -> Row:
        """Return the best time, the last call's traffic, and with `data` the answer's error in standard errors."""
        times = []
        for _ in range(runs or self.runs):
            before, started = self.server.traffic(), time.perf_counter()
            answer = call()
            times.append(time.perf_counter() - started)
        requests, size = (now - then for now, then in zip(self.server.traffic(), before, strict=True))
        row = {"entry": entry, "seconds": min(times), "requests": requests, "MB": size / 1e6}
        if data:
            row |= {"passes": answer.get("passes"), "error": float(CHECKS["coefficients"].error(answer, data))}
        return row

    def train(self, data: Data, url: str, **more: Any) -> Callable[[], Row]:
        store = self.options if url.startswith("s3://") else None
        options = Options(target=data.target, family=data.family, storage_options=store, **more)
        return lambda: train(url, options, current_runner()).record

    def command(self, data: Data, url: str) -> Callable[[], Row]:
        job = {"data": url, "target": data.target, "out": str(self.scratch / "model"), "storage_options": self.options}
        (path := self.scratch / f"job-{url.startswith('s3://')}.yaml").write_text(json.dumps(job))
        return lambda: json.loads(command(COMMAND, "train", "--config", str(path), "--json"))

    def fetch(self, url: str) -> None:
        """Fetch every file once and drop its bytes, with `IN_FLIGHT` requests at a time."""
        fs, root = file_system(url, self.options)
        sizes = {path: info["size"] for path, info in fs.find(root, detail=True).items() if path.endswith(".parquet")}
        spans = [(p, at, min(at + REQUEST_BYTES, n)) for p, n in sizes.items() for at in range(0, n, REQUEST_BYTES)]
        with ThreadPoolExecutor(IN_FLIGHT) as pool:
            sum(pool.map(lambda span: len(fs.cat_file(span[0], start=span[1], end=span[2])), spans))


def _against(row: Row, what: str, seconds: float) -> Row:
    return row | {"note": f"{row['seconds'] / seconds:.2f} × {what}"}


def object_store(bench: Bench, data: Data, name: str) -> Iterator[Row]:
    """`train` from the store, beside its local time, the time to fetch the files, and the peers."""
    url = bench.upload(data.path, name)
    yield (fetch := bench.time(f"fetch, {IN_FLIGHT} in flight", partial(bench.fetch, url)))
    with cluster(WORKERS):
        yield (local := bench.time("samplegd, local", bench.train(data, data.path), data))
        ours = bench.time("samplegd, S3", bench.train(data, url), data)
        yield _against(ours, "the longer of local and fetch", max(local["seconds"], fetch["seconds"]))
        if len(data.numbers) == 50:
            few = bench.time("samplegd, S3, 5 columns", bench.train(data, url, features=FIVE_OF_FIFTY), runs=1)
            yield few | {"note": f"{few['MB'] / fetch['MB']:.1%} of the bytes"}
    yield bench.time("samplegd command, local", bench.command(data, data.path), data, 1)
    yield bench.time("samplegd command, S3", bench.command(data, url), data, 1)
    for peer, read in lake_peers.READERS.items():
        call = partial(lake_peers.fit, read, data, url, bench.server.delayed)
        yield _against(bench.time(lake_peers.title(peer, data), call, data, 2), "samplegd", ours["seconds"])


def tables(bench: Bench, data: Data, name: str) -> Iterator[Row]:
    """`train` on the same files as a plain folder and as each kind of table, on the disk and on the store."""
    names = [Path(file).name for file in data.files]
    with cluster(WORKERS):
        for place, root in {"local": data.path, "S3": bench.upload(data.path, name)}.items():
            plain = bench.time(f"{name} files, {place}, plain", bench.train(data, root), data)
            yield plain
            for kind in lake_tables.WRITERS:
                with lake_tables.table_over(kind, root, names, data, bench.direct if place == "S3" else None):
                    row = bench.time(f"{name} files, {place}, {kind}", bench.train(data, root), data)
                yield _against(row, "plain", plain["seconds"])


def planning(bench: Bench, data: Data) -> Iterator[Row]:
    """Plan tables of very many files, and run an unchanged `--state` on the store. The files are links to one."""
    folder, names = bench.scratch / "many", [f"part-{number:06d}.parquet" for number in range(PLANNED_FILES)]
    folder.mkdir()
    for name in names:
        os.symlink(data.files[0], folder / name)
    for kind in lake_tables.WRITERS:
        with lake_tables.table_over(kind, str(folder), names, data, None):
            plan = partial(open_source, str(folder), Options(), current_runner())
            yield bench.time(f"plan {PLANNED_FILES:,} files, {kind}", plan, runs=1)
    fs, root = file_system(f"s3://{BUCKET}/nightly", bench.direct)
    fs.pipe(
        dict.fromkeys((f"{root}/{name}" for name in names[:STATE_FILES]), Path(data.files[0]).read_bytes()),
        batch_size=IN_FLIGHT,
    )
    nightly = bench.train(data, f"s3://{root}", state=str(bench.scratch / "state"))
    for run in ("first", "unchanged"):
        yield bench.time(f"--state on {STATE_FILES:,} files, S3, {run} run", nightly, runs=1)


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.lake", description=__doc__)
    add = parser.add_argument
    add("parts", nargs="*", metavar="PART", help=f"default: all of {', '.join(PARTS)}")
    add("--family", choices=("binomial", "gaussian"), default="binomial", help="(default: %(default)s)")
    add("--runs", type=int, default=2, help="calls of each entry, the first a warm-up (default: 2)")
    add("--scale", type=float, default=1.0, help="multiplies the rows (default: 1)")
    add("--data", type=Path, default=Path("out/benchmark-data"), help="where data is kept (default: %(default)s)")
    add("--out", type=Path, default=Path("out/benchmark"), help="where lake.json goes (default: %(default)s)")
    arguments = parser.parse_args()
    if not set(arguments.parts) <= set(PARTS) or arguments.runs < 2 or arguments.scale <= 0:
        parser.error(f"the parts are {', '.join(PARTS)}; --runs must be 2 or more, and --scale above 0")
    return arguments


def _rows(bench: Bench, part: str, arguments: argparse.Namespace) -> Iterator[Row]:
    def data(shape: str) -> Data:
        RECIPES[name := f"lake-{shape}-{arguments.family}"] = replace(SHAPES[shape], family=arguments.family)
        return prepare(name, arguments.data.resolve(), arguments.scale)

    if part in SHAPES:
        yield from object_store(bench, data(part), part)
    elif part == "tables":
        for shape in SHAPES:
            yield from tables(bench, data(shape), shape)
    else:
        RECIPES["lake-tiny"] = replace(NARROW, rows=200, files=1)
        yield from planning(bench, prepare("lake-tiny", arguments.data.resolve(), 1))


def main() -> int:
    """Exit status 1 means that an entry of samplegd was inaccurate."""
    arguments, results, keys = (
        _arguments(),
        [],
        ("part", "entry", "seconds", "requests", "MB", "passes", "error", "note"),
    )
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # unwinding stops the server
    for folder in (arguments.data, arguments.out):
        folder.mkdir(parents=True, exist_ok=True)
    print(" | ".join(keys))
    with TemporaryDirectory(dir=arguments.data.resolve()) as scratch, store(Path(scratch, "store"), DELAY) as server:
        for part in arguments.parts or PARTS:
            for row in _rows(Bench(server, Path(scratch), arguments.runs), part, arguments):
                results.append(row := {"part": part, **row})
                cells = (row.get(key) or "" for key in keys)
                print(" | ".join(f"{cell:.4g}" if isinstance(cell, float) else str(cell) for cell in cells), flush=True)
                (arguments.out / "lake.json").write_text(json.dumps(results, indent=2))
    ours = (row for row in results if not row["entry"].startswith(tuple(lake_peers.READERS)))
    return int(any(row.get("error", 0) > CHECKS["coefficients"].limit for row in ours))


if __name__ == "__main__":
    raise SystemExit(main())
