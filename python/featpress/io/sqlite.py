"""Read-only snapshots of SQLite databases, and their tables.

Closing any descriptor of a file drops all of the process's POSIX locks on it, including those of
the caller's own connections. SQLite defers such closes, so only SQLite opens a database here.
"""

import sqlite3
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

SIDECAR_SUFFIXES = ("-wal", "-shm", "-journal")

_HEADER_BYTES = 100


@dataclass(frozen=True)
class Table:
    """The values that make up a table's rows: its stored columns, and its row id if it has one."""

    name: str
    columns: tuple[str, ...]
    row_id: str | None

    def build_select(self, **expressions: str) -> str:
        """The query for all rows in order, with some columns replaced by `expressions`."""
        values = ", ".join(expressions.get(column, quote_name(column)) for column in self.columns)
        order = f" ORDER BY {quote_name(self.row_id)}" if self.row_id else ""
        return f"SELECT {values} FROM {quote_name(self.name)}{order}"

    def build_insert(self, placeholders: Iterable[str]) -> str:
        """The statement that adds one row."""
        columns = ", ".join(map(quote_name, self.columns))
        return f"INSERT INTO {quote_name(self.name)} ({columns}) VALUES ({', '.join(placeholders)})"


def quote_name(name: str) -> str:
    """`name` as an SQL identifier."""
    return '"' + name.replace('"', '""') + '"'


def _connect(path: Path, options: str) -> sqlite3.Connection:
    return sqlite3.connect(f"{path.resolve().as_uri()}?{options}", uri=True, autocommit=True)


def _probe_database(path: Path, options: str) -> int:
    """SQLite's result code for reading the header of `path`, opened with the URI `options`."""
    try:
        with closing(_connect(path, options)) as connection:
            connection.execute("PRAGMA schema_version")
    except sqlite3.Error as error:
        return error.sqlite_errorcode
    return sqlite3.SQLITE_OK


def is_sqlite(path: Path) -> bool:
    """True if `path` is a readable file with SQLite's header."""
    failures = (sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CANTOPEN)
    return path.stat().st_size >= _HEADER_BYTES and (
        _probe_database(path, "immutable=1") not in failures
    )


def uses_wal(path: Path) -> bool:
    """True if the database is in write-ahead log mode, which cannot be opened without locks."""
    return _probe_database(path, "mode=ro&nolock=1") == sqlite3.SQLITE_CANTOPEN


def open_snapshot(path: Path) -> tuple[sqlite3.Connection, bool]:
    """Open a database inside one read transaction, writing nothing to it or beside it.

    Also returns whether the transaction holds a lock against other programs.
    """
    has_log, has_index = (Path(f"{path.resolve()}{end}").exists() for end in ("-wal", "-shm"))
    is_locked = (has_log and has_index) or not (has_log or uses_wal(path))
    if is_locked:
        options = "mode=ro&readonly_shm=1"
    elif has_log:
        # In exclusive mode the log's index stays in memory. A read-only file cannot take
        # that lock, hence the VFS without locks.
        options = "mode=ro&vfs=unix-none"
    else:
        options = "immutable=1"  # a plain read-only open would create the log and its index
    connection = _connect(path, options)
    try:
        connection.setconfig(sqlite3.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE)
        connection.text_factory = lambda text: text.decode(errors="surrogateescape")
        if has_log and not is_locked:
            connection.execute("PRAGMA locking_mode = EXCLUSIVE")
        connection.execute("BEGIN")
        connection.execute("SELECT count(*) FROM sqlite_master").fetchall()  # takes the lock
    except BaseException:
        connection.close()
        raise
    return connection, is_locked


def read_tables(connection: sqlite3.Connection) -> dict[str, Table]:
    """Every table by name."""
    names = connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
    return {name: _describe_table(connection, name) for (name,) in names}


def _describe_table(connection: sqlite3.Connection, name: str) -> Table:
    def run_pragma(subject: str) -> list[Any]:
        return connection.execute(f"PRAGMA main.{subject}({quote_name(name)})").fetchall()

    described = run_pragma("table_xinfo")
    columns = tuple(column for _, column, *_, generated in described if not generated)
    keys = [column for _, column, *_, key, _ in described if key]
    if any(without_row_id for *_, without_row_id, _ in run_pragma("table_list")):
        return Table(name, columns, None)
    # A primary key that needs no index is the row id itself.
    if keys and all(origin != "pk" for *_, origin, _ in run_pragma("index_list")):
        return Table(name, columns, keys[0])
    taken = {column.lower() for _, column, *_ in described}
    row_id = next((alias for alias in ("rowid", "_rowid_", "oid") if alias not in taken), None)
    return Table(name, (row_id, *columns) if row_id else columns, row_id)
