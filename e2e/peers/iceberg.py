"""Reads Iceberg tables with PyIceberg and chdb, and writes to them as another engine would.

Each line of input is a JSON object: `do` names a function below, `place` says where the tables are, and the rest are the function's
arguments. It is answered by a line with `ok` or `error`. A row is its cells that are not NULL, as text.
"""

import datetime
import decimal
import json
import os
import struct
import sys
import traceback
import uuid
from dataclasses import dataclass
from pathlib import Path

# Every request has its endpoint, region and keys, so nothing need be asked of a cloud's metadata service.
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ["NO_PROXY"] = os.environ["no_proxy"] = "127.0.0.1"

import chdb
import pyarrow
import pyarrow.fs
from pyiceberg.catalog import load_catalog
from pyiceberg.catalog.noop import NoopCatalog
from pyiceberg.exceptions import NoSuchNamespaceError
from pyiceberg.io import load_file_io
from pyiceberg.io.pyarrow import _dataframe_to_data_files
from pyiceberg.manifest import (
    ManifestEntry,
    ManifestEntryStatus,
    clear_manifest_cache,
    write_manifest,
    write_manifest_list,
)
from pyiceberg.table import CommitTableResponse, StaticTable, Table
from pyiceberg.table.snapshots import Operation, Snapshot, Summary
from pyiceberg.table.update import (
    AddSnapshotUpdate,
    AssertRefSnapshotId,
    SetSnapshotRefUpdate,
    update_table_metadata,
)
from pyiceberg.types import (
    BinaryType,
    BooleanType,
    FloatType,
    IntegerType,
    ListType,
    MapType,
    NestedField,
    StringType,
    StructType,
    TimestampType,
)

ENGINE = chdb.connect()
# A cache would hide a file that has been removed.
ENGINE.query("SET use_iceberg_metadata_files_cache = 0, use_parquet_metadata_cache = 0")
ENGINE.query("SET session_timezone = 'UTC', output_format_arrow_string_as_string = 0")


def version_of(name):
    return int(name.removeprefix("v").removesuffix(".metadata.json"))


class ByPath(NoopCatalog):
    """Commits to a table in a folder, by making its next version unless someone else has."""

    def commit_table(self, table, requirements, updates):
        for requirement in requirements:
            requirement.validate(table.metadata)
        metadata = update_table_metadata(table.metadata, updates, metadata_location=table.metadata_location)
        folder, name = table.metadata_location.rsplit("/", 1)
        version = version_of(name) + 1
        location = f"{folder}/v{version}.metadata.json"
        draft = Path(folder.removeprefix("file://")) / f".{uuid.uuid4()}"
        draft.write_text(metadata.model_dump_json())
        try:
            os.link(draft, draft.with_name(f"v{version}.metadata.json"))
        finally:
            draft.unlink()
        draft.write_text(str(version))
        draft.replace(draft.with_name("version-hint.text"))
        return CommitTableResponse(metadata=metadata, metadata_location=location)


@dataclass
class Place:
    warehouse: str
    # The URL of a REST catalog.
    catalog: str | None
    # PyIceberg's properties for the bucket.
    s3: dict[str, str]
    schema: str

    def rest(self):
        return load_catalog("test", type="rest", uri=self.catalog, **self.s3)

    def open(self, name):
        if self.catalog:
            return self.rest().load_table((self.schema, name))
        return StaticTable.from_metadata(f"{self.warehouse}/{self.schema}/{name}", self.s3)

    def open_to_write(self, name):
        """A writer looks past the hint, which one that was killed may have left behind."""
        if self.catalog:
            return self.open(name)
        folder = Path(self.warehouse.removeprefix("file://")) / self.schema / name / "metadata"
        newest = max(folder.glob("v*.metadata.json"), key=lambda path: version_of(path.name))
        found = StaticTable.from_metadata(f"file://{newest}")
        return Table((self.schema, name), found.metadata, found.metadata_location, found.io, ByPath("path"))

    def list(self, url, recursive):
        io = load_file_io(self.s3, url)
        scheme, host, path = io.parse_location(url)
        return io.fs_by_scheme(scheme, host).get_file_info(pyarrow.fs.FileSelector(path, allow_not_found=True, recursive=recursive))


def shortest_float(value):
    for digits in range(1, 10):
        short = float(f"{value:.{digits}g}")
        if abs(short) < 3.4028235677973366e38 and struct.pack("f", short) == struct.pack("f", value):
            return short
    return value


def text(value, kind):
    if isinstance(kind, ListType):
        elements = [None if element is None else text(element, kind.element_type) for element in value]
        return json.dumps(elements, ensure_ascii=False, separators=(",", ":"))
    if isinstance(kind, (StructType, MapType)):
        return json.dumps(dict(value), separators=(",", ":"))
    if isinstance(kind, BinaryType):
        return "0x" + value.hex()
    if isinstance(kind, BooleanType):
        return "true" if value else "false"
    if isinstance(kind, FloatType):
        return repr(shortest_float(value))
    if isinstance(value, bytes):
        return value.decode()
    if isinstance(value, decimal.Decimal):
        return f"{value:f}"
    if isinstance(kind, TimestampType):
        # chdb gives it the session's zone, which is UTC.
        return value.replace(tzinfo=None).isoformat(" ", "microseconds")
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ", "microseconds")
    return str(value)


def as_text(arrow, schema):
    kinds = {field.name: field.field_type for field in schema.fields}
    if arrow.num_rows and arrow.column_names != list(kinds):
        raise ValueError(f"the reader has the columns {arrow.column_names}, and the table {list(kinds)}")
    return [{name: text(value, kinds[name]) for name, value in row.items() if value is not None} for row in arrow.to_pylist()]


def tables(place):
    if not place.catalog:
        return sorted(entry.base_name for entry in place.list(f"{place.warehouse}/{place.schema}", False) if not entry.is_file)
    try:
        return sorted(name for _, name in place.rest().list_tables(place.schema))
    except NoSuchNamespaceError:
        return []


def pyiceberg_rows(place, table, where="true", snapshot=None):
    scan = place.open(table).scan(row_filter=where, snapshot_id=snapshot)
    return as_text(scan.to_arrow(), scan.projection())


def chdb_rows(place, table, where="true"):
    """It finds the newest version in the table's folder by itself, as it does for any user who gives it a path."""
    opened = place.open(table)
    location = opened.location()
    if place.s3:
        url = location.replace("s3:/", place.s3["s3.endpoint"], 1)
        source = f"icebergS3('{url}/', '{place.s3['s3.access-key-id']}', '{place.s3['s3.secret-access-key']}')"
    else:
        source = f"icebergLocal('/{location.removeprefix('file:').lstrip('/')}')"
    answer = ENGINE.query(f"SELECT * FROM {source} WHERE {where}", "ArrowStream").bytes()
    return as_text(pyarrow.ipc.open_stream(answer).read_all(), opened.schema()) if answer else []


def metadata(place, table):
    opened = place.open(table)
    with opened.io.new_input(opened.metadata_location).open() as stored:
        return json.loads(stored.read())


def files(place, table, snapshot=None):
    """All that a snapshot needs, by default the current one."""
    opened = place.open(table)
    chosen = opened.snapshot_by_id(snapshot) if snapshot else opened.current_snapshot()
    found = [{"kind": "list", "path": chosen.manifest_list}]
    for manifest in chosen.manifests(opened.io):
        found.append({"kind": "manifest", "path": manifest.manifest_path})
        for entry in manifest.fetch_manifest_entry(opened.io):
            file = entry.data_file
            kind = f"{file.content.name} {file.file_format.name}".lower()
            found.append({"kind": kind, "path": file.file_path, "partition": [str(file.partition[at]) for at in range(len(file.partition))]})
    return found


def unreachable(place, table):
    """The names of the files in the table's folder that no snapshot needs, apart from its versions."""
    opened = place.open(table)
    needed = {file["path"].rsplit("/", 1)[1] for snapshot in opened.snapshots() for file in files(place, table, snapshot.snapshot_id)}
    stored = {entry.base_name for entry in place.list(opened.location(), True) if entry.is_file}
    return sorted(name for name in stored - needed if not name.endswith((".metadata.json", "version-hint.text")))


def create(place, table):
    """In the catalog, with the columns `id` and `v`."""
    place.rest().create_namespace_if_not_exists(place.schema)
    columns = [pyarrow.field("id", pyarrow.int32(), nullable=False), pyarrow.field("v", pyarrow.int32())]
    place.rest().create_table((place.schema, table), pyarrow.schema(columns))


def add_columns(place, table):
    """The text `note`, the struct `home` and the map `marks`."""
    home = StructType(NestedField(1, "city", StringType()), NestedField(2, "street", StringType()))
    marks = MapType(3, StringType(), 4, StructType(NestedField(5, "score", IntegerType())), value_required=False)
    with place.open_to_write(table).update_schema() as schema:
        schema.add_column("note", StringType()).add_column("home", home).add_column("marks", marks)


def reshape_home(place, table):
    """Its `street` comes to be the `city`, in the same place, and a new field takes the old name."""
    opened = place.open_to_write(table)
    opened.update_schema().delete_column("home.city").commit()
    opened.update_schema().rename_column("home.street", "city").commit()
    opened.update_schema().add_column(("home", "street"), StringType()).commit()


def replace_column(place, table, name):
    """Renames it, and adds another with its name and type."""
    opened = place.open_to_write(table)
    kind = opened.schema().find_type(name)
    opened.update_schema().rename_column(name, f"{name}_old").commit()
    opened.update_schema().add_column(name, kind).commit()


def delete(place, table, where):
    place.open_to_write(table).delete(where)


def roll_back(place, table, snapshot):
    place.open_to_write(table).manage_snapshots().rollback_to_snapshot(snapshot).commit()


def remove(place, table):
    """Takes it out of the catalog, with its files. Or else chdb, which goes by the folder, might read those."""
    place.rest().purge_table((place.schema, table))


def append(place, table, rows):
    opened = place.open_to_write(table)
    opened.append(pyarrow.Table.from_pylist(rows, schema=opened.schema().as_arrow()))


def compact(place, table, losing=None):
    """Rewrites all rows into new files, in reverse order, as a `replace` snapshot. A faulty engine loses the row whose first column is `losing`."""
    opened = place.open_to_write(table)
    io, parent, before = opened.io, opened.current_snapshot(), opened.metadata
    rows = opened.scan().to_arrow()
    keys = rows.column(0).to_pylist()
    kept = [at for at in reversed(range(len(keys))) if losing is None or str(keys[at]) != losing]
    if losing is not None and len(kept) == len(keys):
        raise ValueError(f"no row has the key {losing}")
    snapshot_id, sequence = before.new_snapshot_id(), before.next_sequence_number()
    stem = f"{opened.location()}/metadata/{uuid.uuid4()}"
    with write_manifest(2, opened.spec(), opened.schema(), io.new_output(f"{stem}-m0.avro"), snapshot_id, "deflate") as manifest:
        for file in _dataframe_to_data_files(before, rows.take(kept), io):
            manifest.add(ManifestEntry.from_args(status=ManifestEntryStatus.ADDED, snapshot_id=snapshot_id, data_file=file))
    with write_manifest_list(2, io.new_output(f"{stem}-list.avro"), snapshot_id, parent.snapshot_id, sequence, "deflate") as listing:
        listing.add_manifests([manifest.to_manifest_file()])
    snapshot = Snapshot(
        snapshot_id=snapshot_id,
        parent_snapshot_id=parent.snapshot_id,
        sequence_number=sequence,
        manifest_list=f"{stem}-list.avro",
        summary=Summary(Operation.REPLACE),
        schema_id=before.current_schema_id,
    )
    updates = (AddSnapshotUpdate(snapshot=snapshot), SetSnapshotRefUpdate(snapshot_id=snapshot_id, ref_name="main", type="branch"))
    opened.catalog.commit_table(opened, (AssertRefSnapshotId(snapshot_id=parent.snapshot_id, ref="main"),), updates)


def name_snapshot(place, table, snapshot, kind):
    """Gives it a `tag` or a `branch`, whose name is that word."""
    with place.open_to_write(table).manage_snapshots() as references:
        refer = references.create_tag if kind == "tag" else references.create_branch
        refer(snapshot, kind)


def expire(place, table):
    """Every snapshot but the current one and those that have a name."""
    place.open_to_write(table).maintenance.expire_snapshots().older_than(datetime.datetime.now(datetime.UTC)).commit()


READS = [tables, pyiceberg_rows, chdb_rows, metadata, files, unreachable]
WRITES = [create, add_columns, reshape_home, replace_column, remove, append, delete, roll_back, compact, name_snapshot, expire]


def main():
    actions = {action.__name__: action for action in READS + WRITES}
    # What the libraries print must not pass for an answer.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    for line in sys.stdin:
        request = json.loads(line)
        clear_manifest_cache()
        try:
            answer = {"ok": actions[request.pop("do")](Place(**request.pop("place")), **request)}
        except Exception as error:  # noqa: BLE001
            answer = {"error": f"{error!r}\n{traceback.format_exc(limit=-3)}"}
        print(json.dumps(answer), file=answers, flush=True)


main()
