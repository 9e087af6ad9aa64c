"""Runs on disk, as one Parquet file. The layout is in docs/results.md."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import asdict
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from tunelab.errors import FileError
from tunelab.results.files import FORMAT_VERSION, check_format, replacing
from tunelab.results.provenance import Provenance
from tunelab.results.run import ClientHealth, Run
from tunelab.specs.load import load_from_dict, load_to_dict
from tunelab.specs.server import Server
from tunelab.specs.values import non_default

MAX_BYTES = 2**31  # on disk and unpacked
_HEADER = b"tunelab"
_BLOCK = 2**17  # chunks in a row: Parquet's writer holds several copies of a row
_GROUP = 6  # rows compressed together: a point's repeats
_TEXTS = ("part", "failure", "error")
_TIMES = ("planned", "ready", "sent", "ended")
_COUNTS = ("target_input_tokens", "target_output_tokens", "input_tokens", "output_tokens")
_REQUEST = pa.struct(
    [(name, pa.string()) for name in _TEXTS]
    + [(name, pa.int32()) for name in _COUNTS]
    + [(f"{name}_us", pa.int64()) for name in _TIMES]
)
_SCHEMA = pa.schema(
    {
        "about": pa.string(),
        "requests": pa.list_(_REQUEST),
        "chunk_request": pa.list_(pa.int32()),
        "chunk_step_us": pa.list_(pa.int64()),
    }
)
_ENCODINGS = {"chunk_step_us.list.element": "BYTE_STREAM_SPLIT"} | {
    f"requests.list.element.{name}_us": "DELTA_BINARY_PACKED" for name in _TIMES
}


def write_runs(path: Path, runs: Iterable[Run], header: dict[str, Any] | None = None) -> None:
    rows = chain.from_iterable(map(_to_rows, runs))
    options = {"compression": "zstd", "compression_level": 15, "use_dictionary": False}
    options |= {"column_encoding": _ENCODINGS, "write_statistics": False, "store_schema": False}
    with (
        replacing(path) as scratch,
        pq.ParquetWriter(scratch, _SCHEMA, write_page_checksum=True, **options) as writer,
    ):
        while group := list(islice(rows, _GROUP)):
            writer.write_table(pa.Table.from_batches(group))
        text = json.dumps({"format": FORMAT_VERSION, **(header or {})})
        writer.add_key_value_metadata({_HEADER: text})


def check_replaceable(path: Path) -> None:
    """Results may take the place of an empty file or of earlier results, and of no other file."""
    if not (path.is_file() and path.stat().st_size):
        return
    try:
        header = read_header(path)
    except FileError:
        raise FileError(
            f"{path} exists, and is not a result file that this tunelab can read, so it will not "
            "be overwritten. Choose another name."
        ) from None
    if set(header) != {"format"}:
        raise FileError(f"{path} is a recording, which lessons read. Choose another name.")
    if not os.access(path, os.W_OK):
        raise FileError(f"{path} is read-only. Choose another name.")


def load_runs(path: Path) -> list[Run]:
    read_header(path)
    try:
        with pq.ParquetFile(path, page_checksum_verification=True) as file:
            table = file.read()
        starts = np.flatnonzero(table["about"].is_valid())
        return [_from_rows(table[a:b]) for a, b in pairwise([*starts, len(table)])]
    except (
        OSError,
        pa.ArrowException,
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
    ) as error:
        raise FileError(f"{path} is damaged: {error}") from None


def is_parquet(path: Path) -> bool:
    """By its name or its first bytes, so that a damaged result is still reported as one."""
    if path.suffix == ".parquet" or not path.is_file():  # a pipe can be read only once
        return path.suffix == ".parquet"
    with suppress(OSError), path.open("rb") as file:
        return file.read(4) == b"PAR1"
    return False


def read_header(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            if path.stat().st_size > MAX_BYTES:
                raise FileError(f"{path} is larger than the limit of {MAX_BYTES >> 30} GiB.")
            if not (magic := file.read(4)):
                raise FileError(f"{path} is empty.")
            if magic != b"PAR1":
                raise FileError(
                    f"{path} is not a tunelab result file. Those are Parquet, from "
                    "`tunelab bench --out`, `Runs.save` or `tunelab record`."
                )
            footer = pq.read_metadata(file)
        if _HEADER not in (footer.metadata or {}):
            raise FileError(f"{path} is Parquet, but tunelab did not write it.")
        header: dict[str, Any] = json.loads(footer.metadata[_HEADER])
    except (OSError, pa.ArrowException, ValueError) as error:
        if isinstance(error, OSError) and error.errno:
            raise FileError(f"Cannot read {path}: {error.strerror}.") from None
        raise FileError(f"{path} is cut off or damaged: {error}") from None
    check_format(path, header.get("format"))
    if sum(footer.row_group(i).total_byte_size for i in range(footer.num_row_groups)) > MAX_BYTES:
        raise FileError(f"{path} unpacks to more than the limit of {MAX_BYTES >> 30} GiB.")
    return header


def _microseconds(seconds: Any) -> np.ndarray:
    return np.asarray(np.rint(np.asarray(seconds, dtype=float) * 1e6), dtype=np.int64)


def _to_rows(run: Run) -> Iterator[pa.RecordBatch]:
    if run.provenance.tool:
        raise FileError(f"{run.label} has no table of requests to save. Use export_results.")
    about = {
        "label": run.label,
        "server": run.server and non_default(run.server),
        "load": load_to_dict(run.load),
        "provenance": asdict(run.provenance),
        "client": asdict(run.client),
        "notes": run.notes,
        "valid_share": run.valid_share,
        "metrics": run.metrics.astype(object).where(run.metrics.notna(), None).to_dict("list"),
    }
    if "unstreamed_tokens" in run.table:  # rare, so it is no column of the file
        about["unstreamed_tokens"] = run.table.unstreamed_tokens.tolist()
    table = run.table.assign(**{f"{t}_us": _microseconds(run.table[f"{t}_s"]) for t in _TIMES})
    columns = [pa.array(table[f.name], type=f.type, from_pandas=True) for f in _REQUEST]
    requests = pa.table(columns, schema=pa.schema(_REQUEST)).to_struct_array().combine_chunks()
    for number, chunks in enumerate(_timeline(table.chunk_s)):
        lists = (requests[:0] if number else requests, *chunks)
        cells = [pa.ListArray.from_arrays([0, len(values)], values) for values in lists]
        yield pa.record_batch([[None if number else json.dumps(about)], *cells], schema=_SCHEMA)


def _timeline(replies: pd.Series) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Blocks of chunks in order of time: each one's request, and the microseconds since the last.

    Streams are served in turn, so the steps are small and repetitive. There may be tens of
    millions, so a time and its request share one integer, which is sorted in place.
    """
    count, at, before = len(replies), 0, np.zeros(1, np.int64)
    keys = np.empty(sum(map(len, replies)), np.int64)
    for request, times in enumerate(replies):
        keys[at : (at := at + len(times))] = _microseconds(times) * count + request
    keys.sort()
    for block in np.split(keys, range(_BLOCK, len(keys), _BLOCK)):
        times, owners = np.divmod(block, count)
        yield owners.astype(np.int32), np.diff(times, prepend=before)
        before = times[-1:]


def _from_rows(rows: pa.Table) -> Run:
    about = json.loads(rows["about"][0].as_py())
    requests = rows["requests"][0].values
    table = {name: pd.array(requests.field(name), dtype="str") for name in _TEXTS}
    for name in _COUNTS:
        has_gaps = name == "input_tokens"  # a server may not count prompts
        counts = requests.field(name).to_numpy(zero_copy_only=not has_gaps)
        table[name] = counts.astype(float if has_gaps else int)
    for name in _TIMES:
        table[f"{name}_s"] = requests.field(f"{name}_us").to_numpy() / 1e6
    owners, steps = (
        np.concatenate([cell.values.to_numpy() for cell in rows[name]])
        for name in ("chunk_request", "chunk_step_us")
    )
    times = np.cumsum(steps) / 1e6
    ends = np.cumsum(np.bincount(owners, minlength=len(requests)))
    by_request = times[np.argsort(owners, kind="stable")]
    replies = [by_request[start:end] for start, end in pairwise([0, *ends.tolist()])]
    table["chunk_s"] = pd.Series(replies, dtype=object)
    if "unstreamed_tokens" in about:
        table["unstreamed_tokens"] = about["unstreamed_tokens"]
    return Run(
        table=pd.DataFrame(table),
        metrics=pd.DataFrame(about["metrics"], dtype=float),
        load=load_from_dict(about["load"]),
        provenance=Provenance.from_dict(about["provenance"]),
        server=about["server"] and Server(**about["server"]),
        label=about["label"],
        client=ClientHealth(**about["client"]),
        notes=tuple(about["notes"]),
        valid_share=about.get("valid_share"),
    )
