"""Copies any SQLite database into an archive's exact content, and back."""

import errno
import re
import sqlite3
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from featpress.archive.container import validate_uint
from featpress.archive.content import BYTES, ContentWriter, Span
from featpress.io.sqlite import Table, quote_name, read_tables, uses_wal
from featpress.sources.store import ArchivedSource

_NUMBER_PRAGMAS = ("page_size", "auto_vacuum", "user_version", "application_id")
_ENCODINGS = ("UTF-8", "UTF-16le", "UTF-16be")
_MAX_BLOB_BYTES = 2**31 - 1

# SQLite writes these first words itself, so every real schema has them.
_DEFINITION = re.compile(r"CREATE (TABLE|INDEX|UNIQUE INDEX|VIEW|TRIGGER) ")
_DEFINING_ACTIONS = {
    sqlite3.SQLITE_CREATE_TABLE,
    sqlite3.SQLITE_CREATE_INDEX,
    sqlite3.SQLITE_CREATE_VIEW,
    sqlite3.SQLITE_CREATE_TRIGGER,
    sqlite3.SQLITE_REINDEX,
    sqlite3.SQLITE_READ,
    sqlite3.SQLITE_FUNCTION,
}


@dataclass(frozen=True)
class CodedRows:
    """Stands for a blob that is the next `count` coded rows."""

    count: int


def read_schema(connection: sqlite3.Connection, path: Path) -> dict[str, Any]:
    """The settings and definitions, after a dry run has shown that they can be restored."""
    schema = {
        name: connection.execute(f"PRAGMA {name}").fetchone()[0]
        for name in (*_NUMBER_PRAGMAS, "encoding")
    }
    schema["wal"] = uses_wal(path)
    query = "SELECT sql FROM sqlite_master WHERE sql IS NOT NULL ORDER BY rowid"
    schema["definitions"] = [sql for (sql,) in connection.execute(query)]
    try:
        with closing(sqlite3.connect(":memory:", autocommit=True)) as dry_run:
            _create_schema(dry_run, schema)
    except (sqlite3.Error, ValueError) as error:
        raise ValueError(f"{path} has a schema that could not be restored: {error}") from error
    return schema


def write_table(content: ContentWriter, table: Table, rows: Iterable[Sequence[Any]]) -> None:
    """Write rows of SQLite values, among which a `Span` is a blob that is already stored."""
    content.record({"table": table.name})
    for row in rows:
        values = list(row)
        for index, value in enumerate(row):
            match value:
                case bytes():
                    values[index] = [BYTES, content.append(BYTES, value).size]
                case Span():
                    values[index] = [value.stream, value.size]
                case CodedRows():
                    values[index] = {"rows": value.count}
        content.record(values)


def restore(path: Path, source: ArchivedSource) -> None:
    """Build the database in the empty file `path`."""
    try:
        with closing(sqlite3.connect(path, autocommit=True)) as connection:
            schema = dict(next(source.records, {}))
            _create_schema(connection, schema)
            _insert_rows(connection, source)
            connection.execute("COMMIT")
            if schema["wal"]:
                connection.execute("PRAGMA journal_mode = WAL")
    except sqlite3.Error as error:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN):
            number = errno.ENOSPC if code == sqlite3.SQLITE_FULL else errno.EIO
            raise OSError(number, f"cannot write the database: {error}") from error
        raise ValueError(str(error)) from error


def _create_schema(connection: sqlite3.Connection, schema: dict[str, Any]) -> None:
    """Run stored SQL, which may only define things in this one database, and open a transaction."""
    connection.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)
    connection.setconfig(sqlite3.SQLITE_DBCONFIG_ENABLE_TRIGGER, False)
    connection.setconfig(sqlite3.SQLITE_DBCONFIG_ENABLE_FKEY, False)
    connection.setconfig(sqlite3.SQLITE_DBCONFIG_TRUSTED_SCHEMA, False)
    connection.execute(f"PRAGMA encoding = '{_ENCODINGS[_ENCODINGS.index(schema['encoding'])]}'")
    # The page size must come before the first write, and the journal must go before it.
    for setting in ("journal_mode = OFF", "synchronous = OFF", "ignore_check_constraints = ON"):
        connection.execute(f"PRAGMA {setting}")
    for name in _NUMBER_PRAGMAS:
        connection.execute(f"PRAGMA {name} = {schema[name]:d}")
    connection.execute("BEGIN")

    # SQLite's own tables, such as sqlite_stat1, can be defined only in this mode.
    connection.execute("PRAGMA writable_schema = ON")
    for sql in schema["definitions"]:
        if not _DEFINITION.match(sql):
            raise ValueError(f"{sql!r:.60} does not define a table, index, view or trigger")
        if sql.startswith("CREATE TABLE sqlite_sequence") and _has_sequences(connection):
            continue  # the first AUTOINCREMENT table brought it along
        connection.set_authorizer(_authorize_definition)
        connection.execute(sql)
        connection.set_authorizer(None)
    connection.execute("PRAGMA writable_schema = OFF")


def _has_sequences(connection: sqlite3.Connection) -> bool:
    return bool(connection.execute("PRAGMA main.table_info(sqlite_sequence)").fetchall())


def _authorize_definition(
    action: int, subject: str | None, _detail: str | None, database: str | None, _by: str | None
) -> int:
    notes_it = action in (sqlite3.SQLITE_INSERT, sqlite3.SQLITE_UPDATE) and (
        subject == "sqlite_master"
    )
    allowed = (notes_it or action in _DEFINING_ACTIONS) and database in ("main", None)
    return sqlite3.SQLITE_OK if allowed else sqlite3.SQLITE_DENY


def _insert_rows(connection: sqlite3.Connection, source: ArchivedSource) -> None:
    def load_value(stored: Any) -> Any:
        match stored:
            case [stream, size]:
                return source.content.take(stream, validate_uint(size, _MAX_BLOB_BYTES))
            case {"rows": count}:
                row_bytes = source.rows.layout.columns * source.rows.layout.dtype.itemsize
                return source.rows.take(
                    validate_uint(count, _MAX_BLOB_BYTES // row_bytes)
                ).tobytes()
        return stored

    known = read_tables(connection)
    table, insert = Table("", (), None), ""
    for record in source.records:
        if isinstance(record, dict):
            table = known.pop(record["table"])
            insert = table.build_insert("?" * len(table.columns))
            # Inserts so far have made their own entries in sqlite_sequence.
            connection.execute(f"DELETE FROM {quote_name(table.name)}")
            continue
        if len(record) != len(table.columns) or not insert:
            raise ValueError(f"a row of {table.name!r} has {len(record)} values")
        values = list(map(load_value, record))
        try:
            connection.execute(insert, values)
        except UnicodeEncodeError:
            # File names from other code pages are text that is not UTF-8.
            placeholders = (
                "CAST(? AS TEXT)" if isinstance(value, str) else "?" for value in values
            )
            raw = [v.encode(errors="surrogateescape") if isinstance(v, str) else v for v in values]
            connection.execute(table.build_insert(placeholders), raw)
