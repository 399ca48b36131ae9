"""Fetches an archive, checks it, and unpacks it all or not at all."""

import logging
import sys
import tarfile
import tempfile
from pathlib import Path

import pooch
from filelock import FileLock

TIMEOUT_S = 30


class DownloadError(Exception):
    """Says why, in words that can follow "Could not download it:"."""


def fetch_archive(url: str, checksum: str, destination: Path) -> None:
    """Unpack the tar archive at `url` as the folder `destination`, unless that has content."""
    pooch.get_logger().setLevel(logging.WARNING)
    parent = destination.parent
    try:
        parent.mkdir(parents=True, exist_ok=True)
        with FileLock(parent / f".{destination.name}.lock"):
            if destination.exists() and any(destination.iterdir()):
                return  # another run fetched it while this one waited
            with tempfile.TemporaryDirectory(dir=parent, prefix=".download-") as scratch:
                archive, unpacked = Path(scratch, "archive"), Path(scratch, "unpacked")
                _download(url, checksum, archive)
                with tarfile.open(archive) as tar:
                    tar.extractall(unpacked, filter="data")
                unpacked.replace(destination)
    except (OSError, tarfile.TarError) as error:  # the errors of requests are OSErrors
        cut = "IncompleteRead" in str(error)
        raise DownloadError("the transfer was cut short" if cut else str(error)) from error


def _download(url: str, checksum: str, file: Path) -> None:
    downloader = pooch.HTTPDownloader(progressbar=sys.stderr.isatty(), timeout=TIMEOUT_S)
    downloader(url, str(file), None)
    algorithm, _, expected = checksum.partition(":")
    if (found := pooch.file_hash(str(file), algorithm)) != expected:
        with file.open("rb") as content:
            if content.read(256).lstrip().startswith(b"<"):
                raise DownloadError("the server sent a web page instead of the archive")
        raise DownloadError(f"its {algorithm} checksum is {found}, not {expected}")
