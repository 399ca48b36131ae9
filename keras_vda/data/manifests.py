"""Reads `path label` lists, and CSV or TSV manifests as spreadsheets save them."""

import csv
import io
import re
from collections.abc import Callable
from pathlib import Path, PurePosixPath

from keras_vda.data.images import FOREIGN_SUFFIXES, READABLE_SUFFIXES
from keras_vda.errors import InputError
from keras_vda.files import from_text

MANIFEST_SUFFIXES = (".txt", ".csv", ".tsv", ".lst", ".list")
MAX_MANIFEST_BYTES = 256 * 2**20
DELIMITERS = ("\t", ";", ",", "|")
PATH_HEADERS = ("path", "filepath", "imagepath", "file", "filename", "imagefile", "image", "img")
LABEL_HEADERS = ("label", "labels", "class", "classname", "category")
HEADER_SEARCH_ROWS = 50
_SUFFIXES = "|".join(re.escape(suffix) for suffix in sorted(READABLE_SUFFIXES | FOREIGN_SUFFIXES))
IMAGE_NAME = re.compile(rf"(?:{_SUFFIXES})$", re.IGNORECASE)
LIST_LINE = re.compile(rf"(.*(?:{_SUFFIXES}))(?:\s+(.*))?", re.IGNORECASE)

Entry = tuple[str, str | None]  # a path as written, and its label


def read_manifest(file: Path, root: Path | None = None) -> tuple[list[Path], list[str | None]]:
    """The files that `file` names, and their labels."""
    entries = _entries(file, _read_text(file))
    if not entries:
        raise InputError(
            f"{file} names no images. Expected lines of `path label`, or a table with the columns "
            "`path` and (optionally) `label`."
        )
    written = [PurePosixPath(path.replace("\\", "/")) for path, _ in entries]
    locate = _locator(file, written, root)
    paths, labels = [locate(path) for path in written], [label for _, label in entries]
    first_labels: dict[Path, str | None] = {}
    for path, label in zip(paths, labels, strict=True):
        if first_labels.setdefault(path, label) != label:
            raise InputError(f"{file} labels {path} both {first_labels[path]!r} and {label!r}.")
    return paths, _named_after_folders(paths, labels)


def _read_text(file: Path) -> str:
    if file.stat().st_size > MAX_MANIFEST_BYTES:
        raise InputError(
            f"{file} is larger than {MAX_MANIFEST_BYTES // 2**20} MB. Split it into several lists."
        )
    try:
        text = file.read_text("utf-8-sig")
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise InputError(f"{file} is not UTF-8 text. Save it as UTF-8 (in Excel: CSV UTF-8).")
    return text


def _entries(file: Path, text: str) -> list[Entry]:
    opening = "\n".join([line for line in text.split("\n") if line.strip()][:HEADER_SEARCH_ROWS])
    try:
        for delimiter in DELIMITERS:
            if any(len(row) > 1 and _is_header(row) for row in _rows(opening, delimiter)):
                return _from_headed_table(file, _rows(text, delimiter))
        for delimiter in DELIMITERS:
            rows = _rows(opening, delimiter)
            if any(IMAGE_NAME.search(cell) for row in rows for cell in row[:-1]) or (
                file.suffix.lower() in (".csv", ".tsv") and _all_have_images_apart(rows)
            ):
                return _from_bare_table(file, _rows(text, delimiter))
    except csv.Error as error:
        raise InputError(f"Cannot read {file} as a table: {error}.") from error
    return _from_list(file, text)


def _rows(text: str, delimiter: str) -> list[list[str]]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    return [[from_text(cell.strip()) for cell in row] for row in reader]


def _all_have_images_apart(rows: list[list[str]]) -> bool:
    with_images = [row for row in rows if any(IMAGE_NAME.search(cell) for cell in row)]
    return bool(with_images) and all(len(row) > 1 for row in with_images)


def _header_key(cell: str) -> str:
    return re.sub(r"[\W_]", "", cell).casefold()


def _is_header(row: list[str]) -> bool:
    has_image = any(IMAGE_NAME.search(cell) for cell in row)
    return not has_image and any(_header_key(cell) in PATH_HEADERS for cell in row)


def _from_headed_table(file: Path, rows: list[list[str]]) -> list[Entry]:
    # The last header before the first image, since a title row may say "Image" too.
    first_image = next((i for i, r in enumerate(rows) if any(map(IMAGE_NAME.search, r))), None)
    headers = [i for i, row in enumerate(rows[:first_image]) if _is_header(row)]
    if not headers:
        return _from_bare_table(file, rows)
    start = headers[0] if first_image is None else headers[-1]
    header = [_header_key(cell) for cell in rows[start]]
    path_column = next(header.index(name) for name in PATH_HEADERS if name in header)
    label_columns = [i for i, name in enumerate(header) if name in LABEL_HEADERS]
    if len(label_columns) > 1:
        names = " and ".join(repr(rows[start][i]) for i in label_columns)
        raise InputError(f"{file} has the columns {names}. Keep one, so that the label is clear.")
    entries: list[Entry] = []
    for number, row in enumerate(rows[start + 1 :], start + 2):
        if not any(row) or row == rows[start] or _is_comment(row[0]):
            continue
        if any(row[len(header) :]):
            raise InputError(f"{file}, row {number}: more cells than headers. Quote the cell.")
        row = row + [""] * (len(header) - len(row))
        if not row[path_column]:
            raise InputError(f"{file}, row {number}: the path is missing.")
        entries.append((row[path_column], row[label_columns[0]] or None if label_columns else None))
    return entries


def _from_bare_table(file: Path, rows: list[list[str]]) -> list[Entry]:
    entries: list[Entry] = []
    for number, row in enumerate(rows, 1):
        cells = [cell for cell in row if cell]
        if not cells or _is_comment(cells[0]):
            continue
        images = [cell for cell in cells if IMAGE_NAME.search(cell)]
        if not images and not entries:
            continue  # a title, or headers of the user's own
        if len(images) != 1 or len(cells) > 2:
            raise InputError(
                f"{file}, row {number}: expected an image and at most one label; got {cells}. Name "
                "the columns `path` and `label` in a header row."
            )
        cells.remove(images[0])
        entries.append((images[0], cells[0] if cells else None))
    return entries


def _from_list(file: Path, text: str) -> list[Entry]:
    entries: list[Entry] = []
    for number, line in enumerate(text.split("\n"), 1):
        line = line.replace('"', "").strip()
        if not line or _is_comment(line):
            continue
        if match := LIST_LINE.fullmatch(line):
            entries.append((match[1], match[2]))
        elif entries or "/" in line.split()[0]:
            raise InputError(
                f"{file}, line {number}: expected an image's path and, optionally, its label; got "
                f"{line!r:.100}. For files without an image extension, use a `path,label` table."
            )
    return entries


def _is_comment(text: str) -> bool:
    return text.startswith("# ") or (text.startswith("#") and not LIST_LINE.fullmatch(text))


def _locator(
    file: Path, written: list[PurePosixPath], root: Path | None
) -> Callable[[PurePosixPath], Path]:
    """The one rule that finds most of the files: a base folder, and how much prefix to drop."""
    sample = written[:: max(1, len(written) // 100)]
    rules = [(file.parent, 0), (Path(), 0)]
    if root is not None:
        if not root.is_dir():
            raise InputError(f"--root {root} is not a folder.")
        depth = max(len(path.parts) for path in sample)
        rules = [(root, drop) for drop in range(int(sample[0].is_absolute()), depth)] + rules

    def under(rule: tuple[Path, int], path: PurePosixPath) -> Path:
        return rule[0].joinpath(*path.parts[rule[1] :])

    found = [sum(under(rule, path).is_file() for path in sample) for rule in rules]
    if not max(found):
        remedy = f"They are not under {root} either." if root else "Give their folder as --root."
        raise InputError(f"Cannot find the images of {file}, such as {written[0]}. {remedy}")
    best = rules[found.index(max(found))]
    return lambda path: under(best, path)


def _named_after_folders(paths: list[Path], labels: list[str | None]) -> list[str | None]:
    """The field's lists number their classes, each in its own order; the folders have the names."""
    if not all(label and label.isdecimal() for label in labels):
        return labels
    folders = [path.parent.name for path in paths]
    matches = len(set(zip(labels, folders, strict=True)))
    return list(folders) if 1 < matches == len(set(labels)) == len(set(folders)) else labels
