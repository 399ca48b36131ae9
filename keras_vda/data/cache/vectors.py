"""Vectors by key in an SQLite file. They can be computed again, so damaged ones count as absent."""

import sqlite3
import zlib
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np

from keras_vda.common import Array
from keras_vda.errors import InputError

LOCK_TIMEOUT_S = 600
ROWS_PER_QUERY = 500
DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)
ODD_LENGTH = 10  # times the usual length, or that many times shorter


class VectorFile:
    """Each `add` is one transaction, so several processes can share the file."""

    def __init__(self, path: Path, width: int) -> None:
        self.path, self.width = path, width

    def add(self, keys: Sequence[bytes], vectors: Array) -> None:
        rows = [(k, v.tobytes()) for k, v in zip(keys, vectors.astype("<f4"), strict=True)]
        with self._database() as database, database:
            database.executemany("INSERT OR REPLACE INTO features VALUES (?, ?)", rows)
            _add_checksums(database, rows)

    def intact(self, keys: Sequence[bytes]) -> Iterator[tuple[bytes, Array]]:
        """Those of the keys whose vectors are as they were written, in any order."""
        query = "SELECT image, CAST(vector AS BLOB), crc FROM features JOIN checksums USING (image)"
        with self._database() as database:
            for first in range(0, len(keys), ROWS_PER_QUERY):
                some = keys[first : first + ROWS_PER_QUERY]
                rows = database.execute(
                    f"{query} WHERE image IN ({','.join('?' * len(some))})", some
                )
                for key, vector, checksum in rows.fetchall():
                    if vector and zlib.crc32(key + vector) == checksum:
                        yield key, np.frombuffer(vector, "<f4")

    @contextmanager
    def _database(self) -> Iterator[sqlite3.Connection]:
        """If the file itself turns out to be damaged, the block ends and the file is deleted."""
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            database = None
            with self._deleting_damage():
                database = self._connect()
            with self._deleting_damage(), closing(database or self._connect()) as database:
                yield database
        except (sqlite3.Error, OSError) as error:
            raise InputError(
                f"Cannot use the feature cache {self.path}: {error}. Free some space, or choose "
                "another --cache-dir."
            ) from error

    @contextmanager
    def _deleting_damage(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
            if getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF not in DAMAGE:
                raise
            self.path.unlink(missing_ok=True)

    def _connect(self) -> sqlite3.Connection:
        database = sqlite3.connect(self.path, timeout=LOCK_TIMEOUT_S)
        try:
            if not database.execute("PRAGMA table_info(checksums)").fetchall():
                with database:
                    database.execute("BEGIN IMMEDIATE")
                    self._create_tables(database)
        except BaseException:
            database.close()
            raise
        return database

    def _create_tables(self, database: sqlite3.Connection) -> None:
        """Vectors that were stored without checksums get them if they look sound."""
        database.execute("CREATE TABLE IF NOT EXISTS features (image PRIMARY KEY, vector)")
        database.execute("CREATE TABLE IF NOT EXISTS checksums (image PRIMARY KEY, crc)")
        rows = database.execute(
            "SELECT image, vector FROM features WHERE typeof(image) = 'blob' "
            "AND typeof(vector) = 'blob' AND length(vector) = ?",
            [4 * self.width],
        )
        while some := rows.fetchmany(ROWS_PER_QUERY):
            with np.errstate(all="ignore"):
                lengths = np.linalg.norm([np.frombuffer(v, "<f4") for _, v in some], axis=1)
                oddness = np.abs(np.log(lengths / np.median(np.nan_to_num(lengths))))
            _add_checksums(
                database, [some[i] for i in np.flatnonzero(oddness < np.log(ODD_LENGTH))]
            )


def _add_checksums(database: sqlite3.Connection, rows: Sequence[tuple[bytes, bytes]]) -> None:
    checksums = [(key, zlib.crc32(key + vector)) for key, vector in rows]
    database.executemany("INSERT OR REPLACE INTO checksums VALUES (?, ?)", checksums)
