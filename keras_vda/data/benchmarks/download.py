"""Fetches an archive, going on from a cut transfer, checks it, and unpacks it all or not at all."""

import hashlib
import shutil
import sys
import tarfile
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from pathlib import Path
from typing import IO

import requests
from filelock import FileLock
from tqdm import tqdm

TIMEOUT_S = 30
CHUNK_BYTES = 2**16


class DownloadError(Exception):
    """Says why, in words that can follow "Could not download it:"."""


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Lets one process at a time fetch into `folder`, and names what goes wrong."""
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_name(f".{folder.name}.lock")):
            yield
    except (requests.ConnectionError, requests.exceptions.ChunkedEncodingError) as error:
        if "IncompleteRead" in str(error) or "timed out" in str(error):
            raise DownloadError("the transfer was cut short; repeat to go on from there") from error
        raise DownloadError(str(error)) from error
    except (OSError, tarfile.TarError, zipfile.BadZipFile) as error:  # requests' are OSErrors
        raise DownloadError(str(error)) from error


def fetch_file(url: str, checksum: str | None, file: Path) -> None:
    """Until it is whole and checked, the file grows under another name."""
    part = file.with_name(f".{file.name}.part")
    _append(url, part)
    with part.open("rb") as content:
        problem = None
        if content.read(256).lstrip().startswith(b"<"):
            problem = "the server sent a web page instead of the archive"
        elif checksum:
            algorithm, _, expected = checksum.partition(":")
            content.seek(0)
            if (found := hashlib.file_digest(content, algorithm).hexdigest()) != expected:
                problem = f"its {algorithm} checksum is {found}, not {expected}"
    if problem:
        part.unlink()
        raise DownloadError(problem)
    part.replace(file)


def unpack(archive: Path, folder: Path, check: Callable[[Path], None]) -> None:
    """Move the archive's content into `folder` if `check` finds no fault, and delete it."""
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".unpacking-") as scratch:
        try:
            if zipfile.is_zipfile(archive):
                with zipfile.ZipFile(archive) as zipped:
                    zipped.extractall(scratch)  # it drops ".." and makes no links
            else:
                _untar(archive, Path(scratch).resolve())
            check(Path(scratch))
        except (tarfile.TarError, zipfile.BadZipFile, DownloadError):
            archive.unlink()  # it is faulty; a full disk, by contrast, leaves it for the next try
            raise
        folder.mkdir(exist_ok=True)
        for entry in Path(scratch).iterdir():
            if not (folder / entry.name).exists():
                shutil.move(entry, folder)
    archive.unlink()


def _untar(archive: Path, folder: Path) -> None:
    """Makes only plain files and folders. `tarfile` has no safe way to before Python 3.11.4."""
    with tarfile.open(archive) as tar:
        for member in tar:
            path = (folder / member.name.lstrip("/")).resolve()
            if not path.is_relative_to(folder):
                raise DownloadError(f"{member.name} would be unpacked outside its folder")
            (path if member.isdir() else path.parent).mkdir(parents=True, exist_ok=True)
            if not member.isdir():
                with _content(tar, member) as content, path.open("wb") as file:
                    shutil.copyfileobj(content, file)


def _content(tar: tarfile.TarFile, member: tarfile.TarInfo) -> IO[bytes]:
    """For a link, that of the file in the archive that it leads to."""
    with suppress(KeyError, RecursionError):  # it leads out of the archive, or in a circle
        if content := tar.extractfile(member):
            return content
    raise DownloadError(f"{member.name} is neither a file nor a link to one in the archive")


def _append(url: str, part: Path) -> None:
    have = part.stat().st_size if part.exists() else 0
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={have}-"} if have else {})
    with requests.get(url, headers=headers, stream=True, timeout=TIMEOUT_S) as reply:
        if have and reply.status_code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            return  # it is all here
        reply.raise_for_status()
        have *= reply.status_code == HTTPStatus.PARTIAL_CONTENT  # or the server starts again
        total = have + int(reply.headers.get("Content-Length", 0))
        silent = not sys.stderr.isatty()
        with (
            part.open("ab" if have else "wb") as file,
            tqdm(initial=have, total=total, unit="B", unit_scale=True, disable=silent) as meter,
        ):
            for chunk in reply.iter_content(CHUNK_BYTES):
                meter.update(file.write(chunk))
