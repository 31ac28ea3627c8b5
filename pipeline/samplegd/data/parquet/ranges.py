"""Which bytes of a remote file to ask for, and in which requests, given its footer and the columns that are needed."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from samplegd.data.parquet.footers import ParquetFile, RowGroup

Span = tuple[int, int]  # a start and an end

REQUEST_BYTES = 8 << 20  # larger requests are no faster, and fewer of them would be in flight
LARGE_GROUP = 128 << 20  # a row group with up to this much to read is fetched at once, and a larger one in rounds
ROUND_BYTES = 32 << 20
PAGE_BYTES = 256 << 10  # a guess at how far a page reaches past the last row that is wanted
GAP_SHARE = 8  # two spans share a request if the gap is at most this many times smaller than the second


class Download(NamedTuple):
    """Some row groups, and the requests that bring their bytes. Each round is needed before the next."""

    groups: tuple[RowGroup, ...]
    rounds: list[list[Span]]
    partial: bool = False  # only the first rows are wanted, so later rounds may never be

    @property
    def streamed(self) -> bool:
        """Whether its columns must be read side by side, so that a few rounds at a time are enough."""
        return len(self.rounds) > 1 and not self.partial


class _Chunk(NamedTuple):
    """Where a column's values in one row group lie."""

    start: int
    data: int  # after the dictionary
    end: int


def downloads(parquet: ParquetFile, groups: Sequence[RowGroup], names: Collection[str]) -> Iterator[Download]:
    """Yield the downloads that hold the stored columns `names` of these row groups. Small groups share one."""
    paths = (parquet.schema.column(number).path for number in range(parquet.metadata.num_columns))
    numbers = [number for number, path in enumerate(paths) if _within(path, names)]
    joined: list[RowGroup] = []
    spans: list[Span] = []
    held = 0
    for group in groups:
        chunks = [] if parquet.signed else _chunks(parquet, group, numbers)  # those are then fetched as they are read
        size = sum(chunk.end - chunk.start for chunk in chunks)
        share = group.rows / parquet.metadata.row_group(group.index).num_rows
        alone = share < 1 or size > LARGE_GROUP
        if joined and (alone or held + size > REQUEST_BYTES):
            yield Download(tuple(joined), [_requests(spans)])
            joined, spans, held = [], [], 0
        if alone:
            rounds = _first_rows(chunks, share) if share < 1 else _side_by_side(chunks, -(-size // ROUND_BYTES))
            yield Download((group,), [_requests(own) for own in rounds], share < 1)
        else:
            joined.append(group)
            spans += [(chunk.start, chunk.end) for chunk in chunks]
            held += size
    if joined:
        yield Download(tuple(joined), [_requests(spans)])


def _within(path: str, names: Collection[str]) -> bool:
    """Say whether a leaf is one of these columns, or a part of one."""
    return path in names or ("." in path and any(path[:i] in names for i, sign in enumerate(path) if sign == "."))


def _chunks(parquet: ParquetFile, group: RowGroup, numbers: Sequence[int]) -> list[_Chunk]:
    chunks = []
    for column in map(parquet.metadata.row_group(group.index).column, numbers):
        data = column.data_page_offset
        start = min(column.dictionary_page_offset or data, data)
        chunks.append(_Chunk(start, data, start + column.total_compressed_size))
    return chunks


def _first_rows(chunks: Sequence[_Chunk], share: float) -> list[list[Span]]:
    """Return a round that probably holds this share of each column's rows, and then ever longer ones for the rest."""
    ends = [min(c.data + int(share * (c.end - c.data)) + PAGE_BYTES, c.end) for c in chunks]
    rounds, step = [[(chunk.start, end) for chunk, end in zip(chunks, ends, strict=True)]], 4 * PAGE_BYTES
    while any(end < chunk.end for chunk, end in zip(chunks, ends, strict=True)):
        starts, ends = ends, [min(end + step, chunk.end) for chunk, end in zip(chunks, ends, strict=True)]
        rounds.append(list(zip(starts, ends, strict=True)))
        step *= 2
    return rounds


def _side_by_side(chunks: Sequence[_Chunk], count: int) -> list[list[Span]]:
    """Return `count` rounds that each take the next part of every column. A short column has fewer parts."""
    rounds: list[list[Span]] = [[] for _ in range(count)]
    for start, _, end in chunks:
        step = max(-(-(end - start) // count), PAGE_BYTES)
        for at in range(start, end, step):
            rounds[(at - start) * count // (end - start)].append((at, min(at + step, end)))
    return rounds


def _requests(spans: Sequence[Span]) -> list[Span]:
    """Join neighbours, and cut what is too long. A span that fits one request stays whole, to be read uncopied."""
    requests: list[Span] = []
    for start, end in sorted(span for span in spans if span[0] < span[1]):
        near = requests and 0 <= start - requests[-1][1] <= (end - start) // GAP_SHARE
        if near and end - requests[-1][0] <= REQUEST_BYTES:
            requests[-1] = requests[-1][0], end
        else:
            requests += [(at, min(at + REQUEST_BYTES, end)) for at in range(start, end, REQUEST_BYTES)]
    return requests
