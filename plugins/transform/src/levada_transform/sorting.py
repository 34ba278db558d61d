"""Sorts a large result on disk, in place of the query's last ORDER BY.

DuckDB's own merge holds 122,880 rows in each thread, however wide, and a block of every run.
Here DuckDB only makes the keys that it would sort by, which are bytes.
"""

import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import chain

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from levada.contract import Context
from levada_toolkit.columns import row_groups
from levada_toolkit.memory import give_back
from levada_toolkit.threads import ordered_map
from levada_transform.database import Database
from levada_transform.rows import peek
from levada_transform.sizes import BATCH_BYTES
from levada_transform.syntax import Node, Query, find

RUN_BYTES = 16 << 20
# A merge holds half a chunk of each run. Fewer rows would be outweighed by their chunk's metadata.
_CHUNKS, _CHUNK_ROWS = 256, 32
_VOLATILE = r"random|\w*uuid\w*"
# A key follows no collation, nor the rules by which DuckDB compares intervals, for example.
_KEYED_AS_COMPARED = (
    r"U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER|DECIMAL.*\)|FLOAT|DOUBLE|BOOLEAN"
    r"|VARCHAR|JSON|BLOB|UUID|ENUM.*\)|DATE|TIME|TIMESTAMP[\w ]*"
)


def without_order(database: Database, query: Query, node: Node) -> tuple[Node, str] | None:
    """The query's `node`, unsorted, and SQL for the key of each of its rows.

    None unless it is plain what each term of the order means.
    """
    kinds = [modifier["type"] for modifier in node["modifiers"]]
    if kinds != ["ORDER_MODIFIER"] or re.search(r"(?i)\bcollate\b", text := query.text(node)):
        return None
    names, terms, more = database.relation(text, query.values(node)).columns, [], list[Node]()
    for order in node["modifiers"][0]["orders"]:
        if not (place := _place(term := order["expression"], node, names)):
            if not _may_be_selected(term, node):
                return None
            more.append(term | {"alias": f"_levada_order_{len(more)}"})
            place = len(names) + len(more)
        direction = "DESC" if order["type"].startswith("DESC") else "ASC"
        nulls = "FIRST" if order["null_order"].endswith("FIRST") else "LAST"
        terms.append((place, f"#{place}, '{direction} NULLS {nulls}'"))
    node = node | {"modifiers": []} | ({"select_list": node["select_list"] + more} if more else {})
    try:
        types = database.relation(query.text(node), query.values(node)).types
    except duckdb.Error:  # A name that two tables have, and that only ORDER BY can resolve.
        return None
    if len(types) != len(names) + len(more) or not all(
        re.fullmatch(_KEYED_AS_COMPARED, str(types[place - 1])) for place, _ in terms
    ):
        return None
    return node, f"create_sort_key({', '.join(text for _, text in terms)})"


def _place(term: Node, node: Node, names: Sequence[str]) -> int | None:
    """Of the result's column that a term numbers, or calls by its alias, from 1."""
    if term["class"] == "CONSTANT":
        return int(term["literal"]["text"]) if term["literal"]["kind"] == "INTEGER" else None
    aliases = [item["alias"] for item in node["select_list"]] if "select_list" in node else names
    path = [name.lower() for name in term.get("column_names", ())]
    places = [place for place, name in enumerate(names, 1) if [name.lower()] == path]
    return places[0] if len(places) == 1 and path[0] in map(str.lower, aliases) else None


def _may_be_selected(term: Node, node: Node) -> bool:
    """Whether a term would mean the same as one more column, and change no other."""
    if node.get("aggregate_handling") != "STANDARD_HANDLING":  # A union, or GROUP BY ALL.
        return False
    stars = find(items := node["select_list"], "STAR")
    outer = [join for join in find(node["from_table"], "JOIN") if join["join_type"] != "INNER"]
    # These names may stand for one thing in the result, and for another in its tables.
    doubtful = [item["alias"] for item in items]
    doubtful += [entry["key"] for star in stars for entry in star["replace_list"]]
    doubtful += [name for join in outer for name in join["using_columns"]]
    used = [ref["column_names"][0] for ref in find(term, "COLUMN_REF")]
    return bool(used) and not (
        {*map(str.lower, used)} & {*map(str.lower, doubtful)}
        or any(star["columns"] or star["rename_list"] for star in stars)
        or any(join["ref_type"] == "NATURAL" for join in outer)
        or any(re.fullmatch(_VOLATILE, f["function_name"].lower()) for f in find(items, "FUNCTION"))
        or any(call["qualified_name"]["path"][1:] for call in find(term, "FUNCTION"))  # a.upper()
        or find(term, "STAR", "POSITIONAL_REFERENCE")
    )


def sorted_by_key(context: Context, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """The rows in the order of their first column, which has no nulls. At least one batch."""
    first, batches = peek(batches)
    if not len(first):
        yield first
        return
    schema, starts = first.schema, list[pa.Array]()
    del first
    runs = chain.from_iterable(map(pa.Table.to_batches, row_groups(batches, RUN_BYTES, RUN_BYTES)))
    with tempfile.TemporaryDirectory(dir=context.folder()) as folder:
        path = os.path.join(folder, "runs")
        with (
            pa.OSFile(path, "wb") as file,
            pa.ipc.new_file(file, schema) as writer,
            closing(ordered_map(_sorted, runs, 1)) as made,
        ):
            for run in made:
                context.sleep(0)
                rows = max(len(run) // _CHUNKS, _CHUNK_ROWS)
                for start in range(0, len(run), rows):
                    writer.write_batch(run.slice(start, rows))
                starts.append(run[0].take(pa.arange(0, len(run), rows)))
                del run
        give_back()
        with pa.OSFile(path) as file:
            yield from _merged(pa.ipc.open_file(file), pa.chunked_array(starts))


def _sorted(rows: pa.RecordBatch) -> pa.RecordBatch:
    return rows.take(pc.sort_indices(rows[0]))


def _merged(reader: pa.RecordBatchFileReader, starts: pa.ChunkedArray) -> Iterator[pa.RecordBatch]:
    """Chunks are read in the order of their first keys, so no later row is below the next's."""
    chunks, held, size = pc.sort_indices(starts), [], 0
    for count, index in enumerate(chunks, 1):
        held.append(reader.get_batch(index.as_py()))
        size += held[-1].get_total_buffer_size()
        if size < RUN_BYTES // 2 and count < len(chunks):
            continue
        rows, held, size = pa.concat_batches(held), [], 0
        order = pc.sort_indices(rows[0])
        if count < len(chunks):
            due = pc.less_equal(rows[0], starts[chunks[count].as_py()]).true_count
            held, order = [rows.take(order[due:])], order[:due]
        step = max(BATCH_BYTES * len(rows) // rows.get_total_buffer_size(), 1)
        ready = [rows.take(order[start : start + step]) for start in range(0, len(order), step)]
        del rows, order
        while ready:
            yield ready.pop(0)
