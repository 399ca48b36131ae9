"""Where data sets and caches live unless the user says otherwise."""

import os
from pathlib import Path

import platformdirs


def cache_folder(chosen: str | os.PathLike[str] | None = None) -> Path:
    folder = chosen or os.environ.get("KERAS_VDA_CACHE") or platformdirs.user_cache_dir("keras-vda")
    return Path(folder).expanduser()


def data_folder(chosen: str | os.PathLike[str] | None = None) -> Path:
    return Path(chosen or os.environ.get("KERAS_VDA_DATA") or cache_folder() / "data").expanduser()
