"""Keep what the files' footers have said, so that a run with `--state` opens only the files that have changed."""

from dataclasses import replace
from itertools import islice
from typing import Any
from uuid import uuid4

import numpy as np

from samplegd.data.listing import File, Listing
from samplegd.data.parquet import RowGroup, open_parquet
from samplegd.data.parquet.footers import Footer
from samplegd.data.schema import Extent
from samplegd.data.source import Source, text_hash
from samplegd.engine.runner import Runner
from samplegd.options import SourceOptions
from samplegd.state.documents import Document, digest
from samplegd.state.folder import StateFolder
from samplegd.state.grouping import file_id

FORMAT = 1


def open_with_state(
    listing: Listing, options: SourceOptions, runner: Runner, state: str, target: str | None, update: bool = True
) -> tuple[Listing, Source]:
    """Return the listing with the stamps under which the folder `state` knows its files, and its source.

    Each `target` has its own footers, as it has its own summaries, since its job may select other files. Without
    `update`, the stored footers are used and left as they are.
    """
    folder, first = StateFolder.open(state, "footers", options.storage_options), listing.files[0]
    name = f"footers-{digest(first.path.removesuffix(first.name), target)}"
    stored = folder.read(name)
    stored = stored if stored and stored.facts["format"] == FORMAT else None
    schema = _table_schema(first, stored.facts["schema"] if stored else None)
    if schema:
        listing = replace(listing, files=tuple(f._replace(stamp=f"{f.stamp} {schema['epoch']}") for f in listing.files))
    cache = StoredFooters(stored)
    source = open_parquet(listing, options, runner, cache=cache)
    if update and (stored is None or cache.changed or schema != stored.facts["schema"]):
        folder.write(name, cache.document(schema))
    return listing, source


def _table_schema(file: File, earlier: dict[str, Any] | None) -> dict[str, Any] | None:
    """Return a key for each of a table's columns, and an `epoch` that lasts while its files' rows keep their meaning.

    After columns are renamed, dropped or retyped, an unchanged file can give other values under a name. A column that
    is added without a default does no harm: it is missing in the earlier files, as their summaries assume.
    """
    if file.table is None:
        return None
    columns = {field.name: digest(repr(field)) for field in file.table.fields}
    if earlier and earlier["columns"].items() <= columns.items():
        added = [field for field in file.table.fields if field.name not in earlier["columns"]]
        if all(field.default is None for field in added):
            return {"columns": columns, "epoch": earlier["epoch"]}
    return {"columns": columns, "epoch": uuid4().hex}


class StoredFooters:
    """The `FooterCache` of a state. It keeps only the answers that this run asks for."""

    def __init__(self, stored: Document | None) -> None:
        self._earlier = _answers(stored) if stored else {}
        self._used: dict[int, Footer] = {}

    @property
    def changed(self) -> bool:
        return self._used.keys() != self._earlier.keys()

    def get(self, file: File, question: str) -> Footer | None:
        if answer := self._earlier.get(key := _key(file, question)):
            self._used[key] = answer
        return answer

    def put(self, file: File, question: str, answer: Footer) -> None:
        self._used[_key(file, question)] = answer

    def document(self, schema: dict[str, Any] | None) -> Document:
        """Each distinct signature is stored once. The few footers that have extents or orders are among the facts."""
        answers = list(self._used.values())
        numbers = {each: number for number, each in enumerate(dict.fromkeys(answer.signature for answer in answers))}
        details = [
            [place, answer.extents, {name: sorted(own) for name, own in answer.orders.items()}]
            for place, answer in enumerate(answers)
            if answer.extents or answer.orders
        ]
        groups = [(g.index, g.first, g.rows, g.bytes) for answer in answers for g in answer.groups]
        arrays = {
            "keys": np.array(list(self._used), np.uint64),
            "signatures": np.array([numbers[answer.signature] for answer in answers], np.int64),
            "counts": np.array([len(answer.groups) for answer in answers], np.int64),
            "groups": np.array(groups, np.int64),
        }
        facts = {"format": FORMAT, "schema": schema, "signatures": [each.hex() for each in numbers], "details": details}
        return Document(facts, arrays)


def _answers(stored: Document) -> dict[int, Footer]:
    """Return the answers in a document, by their keys."""
    keys, numbers, counts, groups = (
        stored.arrays[name].tolist() for name in ("keys", "signatures", "counts", "groups")
    )
    signatures, rest = list(map(bytes.fromhex, stored.facts["signatures"])), (RowGroup(*group) for group in groups)
    answers = [Footer(signatures[n], tuple(islice(rest, count))) for n, count in zip(numbers, counts, strict=True)]
    for place, extents, orders in stored.facts["details"]:
        answers[place] = answers[place]._replace(
            extents={name: [Extent(*part) for part in parts] for name, parts in extents.items()},
            orders={name: set(map(tuple, own)) for name, own in orders.items()},
        )
    return dict(zip(keys, answers, strict=True))


def _key(file: File, question: str) -> int:
    return text_hash(f"{file_id(file)} {question}")
