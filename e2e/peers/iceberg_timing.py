"""Reads sysbench's tables from Iceberg folders for the benchmark, and answers in JSON.

    iceberg_timing.py checksums TABLE...   Each table's checksum, by PyIceberg
    iceberg_timing.py reads TABLE...       For each reader and table, its checksum and the seconds of each full read

A checksum is the count of rows and the sum of their CRC-32s, so no order changes it.
"""

import json
import os
import sys
import time
import zlib
from collections.abc import Callable
from functools import partial

import pyarrow as pa  # type: ignore[import-not-found]
import pyarrow.compute as pc  # type: ignore[import-not-found]
from chdb.session import Session  # type: ignore[import-not-found]
from pyiceberg.table import StaticTable  # type: ignore[import-not-found]

COLUMNS = ["id", "k", "c", "pad"]
ROUNDS = 9

Reader = Callable[[str], pa.Table]


def checksum(rows: pa.Table) -> str:
    total = 0
    for batch in rows.to_batches(max_chunksize=100_000):
        cells = [batch[name].cast(pa.string()) for name in COLUMNS]
        lines = pc.binary_join_element_wise(*cells, "|").cast(pa.binary())
        total += sum(map(zlib.crc32, lines.to_pylist()))
    return f"{rows.num_rows} {total}"


def read_by_pyiceberg(table: str) -> pa.Table:
    return StaticTable.from_metadata(table).scan().to_arrow()


def read_by_chdb(engine: Session, table: str) -> pa.Table:
    query = "SELECT * FROM icebergLocal({table:String}) SETTINGS output_format_arrow_compression_method = 'none'"
    answer = engine.query(query, "ArrowStream", params={"table": table})
    return pa.ipc.open_stream(answer.bytes()).read_all()


def time_reads(read: Reader, tables: list[str]) -> list[dict[str, object]]:
    # This first reading also warms the process.
    checksums = {table: checksum(read(table)) for table in tables}
    seconds: dict[str, list[float]] = {table: [] for table in tables}
    for _ in range(ROUNDS):
        for table in tables:
            start = time.perf_counter()
            read(table)
            seconds[table].append(time.perf_counter() - start)
    return [{"checksum": checksums[table], "seconds": seconds[table]} for table in tables]


def main(command: str, tables: list[str]) -> None:
    if command == "checksums":
        print(json.dumps([checksum(read_by_pyiceberg(table)) for table in tables]))
    elif command == "reads":
        by_pyiceberg = time_reads(read_by_pyiceberg, tables)
        # chdb reads only below the folder that it starts in.
        os.chdir(os.path.commonpath(tables))
        with Session() as engine:
            by_chdb = time_reads(partial(read_by_chdb, engine), tables)
        print(json.dumps({"PyIceberg": by_pyiceberg, "chdb": by_chdb}))
    else:
        sys.exit(__doc__)


main(sys.argv[1], sys.argv[2:])
