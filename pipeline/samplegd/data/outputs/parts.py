"""Write one Parquet part from a task."""

import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any
from uuid import uuid4

from samplegd.data.outputs.folder import Folder, stays_inside
from samplegd.errors import RunError

if TYPE_CHECKING:
    import pyarrow as pa


def part_suffix(run_id: str) -> str:
    return f"-{run_id}.parquet"


@dataclass(frozen=True)
class PartWriter:
    """Writes a run's Parquet parts from its tasks. A part appears whole or not at all, so a task may run twice."""

    target: Folder
    run_id: str

    def write(
        self, index: int, folder: str, schema: "pa.Schema", batches: Iterable["pa.RecordBatch"], **parquet: Any
    ) -> str:
        """Stream `batches` into part number `index` under the relative `folder`, and return its relative name."""
        import pyarrow.parquet as pq

        name = str(PurePosixPath(folder, f"part-{index:08d}{part_suffix(self.run_id)}"))
        if not stays_inside(name):
            raise ValueError(f"{folder!r} is not a folder inside the output")
        with ExitStack() as stack:
            with self.target.writing():
                sink = stack.enter_context(self._local(name) if self.target.local else self._remote(name))
                writer = pq.ParquetWriter(sink, schema, **parquet)
                stack.callback(_abandon, writer)
            for batch in batches:  # a failure to produce a batch is not a failure to write
                with self.target.writing():
                    writer.write_batch(batch)
            with self.target.writing():
                writer.close()
                stack.close()
        return name

    @contextmanager
    def _local(self, name: str) -> Iterator[Any]:
        """Yield a draft file, and rename it into the stage once it is complete."""
        import pyarrow as pa

        root = Path(self.target.root)
        if not root.is_dir():
            shown = self.target.shown
            raise RunError(f"A worker cannot see {shown}. Give --out a shared file system or an object store.")
        # One level at a time, so that a task that outlives its run cannot bring the stage back.
        for parent in reversed(PurePosixPath(name).parents[:-1]):
            (root / parent).mkdir(exist_ok=True)
        draft = root.parent / uuid4().hex  # beside the stage, where a killed worker's half is never published
        with pa.OSFile(str(draft), "wb") as sink:
            yield sink
        os.replace(draft, root / name)

    @contextmanager
    def _remote(self, name: str) -> Iterator[Any]:
        sink = self.target.fs.open(self.target.path(name), "wb", autocommit=False)
        try:
            with sink:
                yield sink
        except BaseException:
            with suppress(Exception):  # the first failure is the one to report
                sink.discard()
            raise
        sink.commit()


def _abandon(writer: Any) -> None:
    """Close a writer before its sink, or it would try again, noisily, when it is collected."""
    with suppress(Exception):
        writer.close()
    writer.is_open = False
