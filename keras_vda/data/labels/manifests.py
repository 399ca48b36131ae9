"""Reads `path label` lists, and manifests as spreadsheets save them."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from keras_vda.data.images.formats import IMAGE_SUFFIXES
from keras_vda.data.labels.columns import ONE_HOT, header_key, one_hot
from keras_vda.data.labels.finding import find_files, is_file
from keras_vda.data.labels.names import class_key, composed, missing_marks, whole_number
from keras_vda.data.labels.tables import (
    WORKBOOK_SUFFIXES,
    Rows,
    read_rows,
    read_sheets,
    read_text,
    split_rows,
)
from keras_vda.errors import NOT_IMAGES, InputError, abridged

MANIFEST_SUFFIXES = (".txt", ".csv", ".tsv", ".lst", ".list", *WORKBOOK_SUFFIXES)
MAX_MANIFEST_BYTES = 256 * 2**20
DELIMITERS = ("\t", ";", ",", "|")
PATH_HEADERS = ("path", "filepath", "imagepath", "file", "filename", "imagefile", "image", "img")
ID_HEADERS = ("imagename", "imgname", "imgpath", "imageid", "imgid", "idcode", "photo", "id")
LABEL_HEADERS = ("label", "labels", "class", "classname", "category")
INDEX_HEADERS = ("", "unnamed0", "index", "id")  # such a column is never the label
OTHER_FILES = re.compile(r"mask|seg|thumb|annot|url")  # in headers
COMMENTED_INDEX = re.compile(r"#\s*\d+")
HEADER_SEARCH_ROWS = 50
_SUFFIXES = "|".join(re.escape(suffix) for suffix in sorted(IMAGE_SUFFIXES))
IMAGE_NAME = re.compile(rf"(?:{_SUFFIXES})$", re.IGNORECASE)
LIST_LINE = re.compile(rf"(.*(?:{_SUFFIXES}))(?:\s+(.*))?", re.IGNORECASE)
LINE_WITHOUT_EXTENSION = re.compile(r"(.*[/\\](?:[^\t]+(?=\t)|\S+))(?:\s+(.*))?")


class Hints(NamedTuple):
    """What the user has said of their lists.

    Attributes:
        root: Where the images are, if not where a list says.
        path_column: Used in each table that has it. Likewise `label_column`.
        near: Places in or above which the images may be, if they are not found otherwise.
    """

    root: str | None = None
    path_column: str | None = None
    label_column: str | None = None
    near: Sequence[str] = ()


NO_HINTS = Hints()


class Manifest(NamedTuple):
    """The attributes are those of a `Domain`."""

    paths: list[Path]
    labels: list[str | None]
    numbers: list[str | None] | None
    columns: list[str]
    label_column: str | None
    path_column: str | None
    remarks: list[str]


class _Entry(NamedTuple):
    path: str  # as written
    label: str | None
    may_be_comment: bool  # it is one if there is no such file
    others: dict[str, str] = {}  # by header, unless the labels' column has a usual name
    path_column: str | None = None


def read_manifest(file: Path, hints: Hints = NO_HINTS) -> Manifest:
    if file.stat().st_size > MAX_MANIFEST_BYTES:
        raise InputError(
            f"{file} is larger than {MAX_MANIFEST_BYTES // 2**20} MB. Split it into several lists."
        )
    if file.suffix.lower() in WORKBOOK_SUFFIXES:
        entries, is_legacy = _from_workbook(file, hints), False
    else:
        text, is_legacy = read_text(file)
        entries = _from_text(file, text, hints)
    if not entries:
        raise InputError(
            f"{file} names no images. Expected lines of `path label`, or a table with the columns "
            "`path` and (optionally) `label`."
        )
    files = find_files(file, [entry.path for entry in entries], hints.root, hints.near)
    found = zip(files, entries, strict=True)
    kept = [(path, entry) for path, entry in found if not entry.may_be_comment or is_file(path)]
    paths, entries = [path for path, _ in kept], [entry for _, entry in kept]
    columns = {
        header: _spelled_alike([entry.others[header] for entry in entries])
        for header in entries[0].others
    }
    labels, column = _spelled_alike([entry.label for entry in entries]), None
    is_named = hints.label_column and header_key(hints.label_column) in map(header_key, columns)
    if len(columns) == 1 and (is_named or not hints.label_column):
        ((column, labels),) = columns.items()
    elif joined := one_hot(columns):
        column, labels = ONE_HOT, joined
    _check_comments(file, entries, labels)
    rows = _answered(file, paths, labels)
    paths, labels = [paths[i] for i in rows], [labels[i] for i in rows]

    remarks = []
    if is_legacy and (accented := sorted({y for y in labels if y and not y.isascii()})):
        remarks.append(
            f"{file} is not UTF-8, so it was read as Western European text, with the labels "
            f"{abridged(accented, 3)}. If those look wrong, save it as CSV UTF-8."
        )
    numbers = _as_numbers(labels)
    if not is_named:
        labels = _named_after_folders(paths, numbers) or labels
    others = [] if is_named else list(columns)
    return Manifest(paths, labels, numbers, others, column, entries[0].path_column, remarks)


def _from_workbook(file: Path, hints: Hints) -> list[_Entry]:
    sheets = {name: rows for name, rows in read_sheets(file).items() if _is_table(rows, hints)}
    sheets = {name: rows for name, rows in sheets.items() if any(map(_has_image, rows))} or sheets
    if len(sheets) > 1:
        raise InputError(
            f"{file} lists images on the sheets {abridged(sheets)}. Save the one that you mean as "
            "a file of its own."
        )
    return [entry for rows in sheets.values() for entry in _from_table(file, rows, hints)]


def _from_text(file: Path, text: str, hints: Hints) -> list[_Entry]:
    lines = [line[:10_000] for line in text.split("\n") if line.strip()][:HEADER_SEARCH_ROWS]
    openings = {each: [split_rows(line, each)[0] for line in lines] for each in DELIMITERS}
    if lines and _is_packed(openings[";"][0]):
        return _from_table(file, read_rows(file, text, ";", _has_image), hints)
    is_csv = file.suffix.lower() in (".csv", ".tsv")
    headed = [
        each for each, rows in openings.items() if any(r[1:] and _is_header(r, hints) for r in rows)
    ]
    bare = [
        each
        for each, rows in openings.items()
        if any(_has_image(row[:-1]) for row in rows) or (is_csv and _all_have_images_apart(rows))
    ]
    if not any(map(LIST_LINE.fullmatch, lines)):  # one column of ids has no delimiter
        bare += [","] * any(_is_header(row, hints) for row in openings[","])
    if delimiter := next(iter(headed + bare), None):
        return _from_table(file, read_rows(file, text, delimiter, _has_image), hints)
    return _from_list(file, text)


def _has_image(row: list[str]) -> bool:
    return any(map(IMAGE_NAME.search, row))


def _all_have_images_apart(rows: Rows) -> bool:
    with_images = list(filter(_has_image, rows))
    return bool(with_images) and all(len(row) > 1 for row in with_images)


def _is_table(rows: Rows, hints: Hints) -> bool:
    opening = rows[:HEADER_SEARCH_ROWS]
    return any(_has_image(row) or _is_header(row, hints) or _is_packed(row) for row in opening)


def _is_header(row: list[str], hints: Hints) -> bool:
    names_labels = len(row) > 1 and not _is_marked(row)
    known = (*PATH_HEADERS, *ID_HEADERS, *LABEL_HEADERS * names_labels)
    known += tuple(header_key(each) for each in (hints.path_column, hints.label_column) if each)
    return not _has_image(row) and any(header_key(cell) in known for cell in row)


def _is_marked(row: list[str]) -> bool:
    return bool(row) and row[0].startswith("#")


def _is_packed(header: list[str]) -> bool:
    """Where Excel expects semicolons, it puts each line of a CSV with commas in one cell."""
    return len(header) > 1 and header[0] == "path,label" and header[1:] in ([""], ["label"])


def _unpacked(row: list[str]) -> list[str]:
    """The cells of its first cell, and the label that was typed beside that."""
    cells = [cell for line in split_rows("".join(row[:1]), ",") for cell in line]
    return cells[:1] + list(dict.fromkeys(filter(None, cells[1:] + row[1:])))


def _from_table(file: Path, rows: Rows, hints: Hints) -> list[_Entry]:
    if rows and _is_packed(rows[0]):
        rows = list(map(_unpacked, rows))
    examples = (i for i, row in enumerate(rows) if _has_image(row) and not _is_marked(row))
    first_image = next(examples, None)
    headers = [i for i, row in enumerate(rows[:first_image]) if _is_header(row, hints)]
    if not headers:
        return _from_bare_table(file, rows)
    # A title row may say "Image" too, but it has fewer cells and comes first.
    start = max(
        headers if first_image is None else reversed(headers),
        key=lambda i: (not _is_marked(rows[i]), sum(map(bool, rows[i]))),
    )
    header, keys = rows[start], [header_key(cell) for cell in rows[start]]
    path_column, label_column = (
        keys.index(header_key(name)) if name and header_key(name) in keys else None
        for name in (hints.path_column, hints.label_column)
    )
    if path_column is None:
        path_column = _path_column(file, keys, [] if first_image is None else rows[first_image])
    label_columns = [i for i, key in enumerate(keys) if key in LABEL_HEADERS]
    other_columns = [i for i, key in enumerate(keys) if key not in INDEX_HEADERS]
    if label_column is not None:
        label_columns, other_columns = [], [label_column]
    if len(label_columns) > 1:
        names = " and ".join(repr(header[i]) for i in label_columns)
        raise InputError(f"{file} has the columns {names}. Give one as --label-column.")
    other_columns = [i for i in other_columns if i != path_column]
    is_indexed = 0 not in [*label_columns, label_column] and any(
        row[0].isdecimal() for row in rows if row
    )

    entries = []
    for number, row in enumerate(rows[start + 1 :], start + 2):
        if not any(row) or row == header or (is_indexed and COMMENTED_INDEX.fullmatch(row[0])):
            continue
        is_marked, row = row[0].startswith("#"), row + [""] * (len(header) - len(row))
        too_long, path = any(row[len(header) :]), row[path_column]
        if is_marked and (not path or (too_long and not IMAGE_NAME.search(path))):
            continue
        if too_long:
            raise InputError(f"{file}, row {number}: more cells than headers. Quote the cell.")
        if not path:
            raise InputError(f"{file}, row {number}: the path is missing.")
        label = row[label_columns[0]] if label_columns else None
        others = {} if label_columns else {header[i]: row[i] for i in other_columns}
        entries.append(_Entry(path, label, is_marked, others, header[path_column]))
    return entries


def _path_column(file: Path, keys: list[str], example: list[str]) -> int:
    """By its header, and by whether it holds a file's name in the `example` row."""
    named = [keys.index(key) for key in (*PATH_HEADERS, *ID_HEADERS) if key in keys]
    cells = enumerate(example[: len(keys)])
    files = [i for i, cell in cells if IMAGE_NAME.search(cell) and not OTHER_FILES.search(keys[i])]
    unnamed = [i for i, key in enumerate(keys) if key not in LABEL_HEADERS]
    candidates = [i for i in named if i in files] + [i for i in named if keys[i] in PATH_HEADERS]
    candidates += files if len(files) == 1 else []
    candidates += [] if files else named + unnamed * (len(keys) == 2)
    if not candidates:
        raise InputError(
            f"Say which column of {file} has the images, with --path-column. {NOT_IMAGES}"
        )
    return candidates[0]


def _from_bare_table(file: Path, rows: Rows) -> list[_Entry]:
    entries: list[_Entry] = []
    if len(rows) > 1 and len(rows[0]) == 2 and not rows[0][0] and "".join(rows[1][:1]).isdecimal():
        rows = [row[1:] for row in rows]  # pandas and R write an index without a header
    for number, row in enumerate(rows, 1):
        cells = [cell for cell in row if cell]
        images = [cell for cell in cells if IMAGE_NAME.search(cell)]
        is_marked = bool(cells) and cells[0].startswith("#")
        if len(images) == 1 and len(cells) <= 2:
            cells.remove(images[0])
            entries.append(_Entry(images[0], cells[0] if cells else None, is_marked))
        elif cells and not is_marked and (images or entries):  # else a title, or unknown headers
            raise InputError(
                f"{file}, row {number}: expected an image and at most one label; got {cells}. Name "
                "the columns `path` and `label` in a header row."
            )
    return entries


def _from_list(file: Path, text: str) -> list[_Entry]:
    entries: list[_Entry] = []
    lines = [line.replace('"', "").strip() for line in text.split("\n")]
    pattern = LIST_LINE if any(map(LIST_LINE.fullmatch, lines)) else LINE_WITHOUT_EXTENSION
    for number, line in enumerate(lines, 1):
        if match := pattern.fullmatch(line):
            entries.append(_Entry(match[1], match[2], line.startswith("#")))
        elif line and not line.startswith("#") and (entries or "/" in line.split()[0]):
            raise InputError(
                f"{file}, line {number}: expected an image's path and, optionally, its label; got "
                f"{line!r:.100}. If some files lack an image extension, use a `path,label` table."
            )
    return entries


def _spelled_alike(labels: list[str | None]) -> list[str | None]:
    """Each number in the shortest of the spellings that it has here, and each name on one line."""
    spellings = sorted({y for y in labels if y}, key=lambda y: (len(y), y), reverse=True)
    shortest = {whole_number(y): y for y in spellings if whole_number(y) is not None}
    names = {y: shortest.get(whole_number(y)) or composed(y).replace("\n", " ") for y in spellings}
    return [names.get(label or "") for label in labels]


def _answered(file: Path, paths: list[Path], labels: list[str | None]) -> list[int]:
    """The rows, less the blank ones of an image that another row labels."""
    given: dict[Path, str] = {}
    for path, label in zip(paths, labels, strict=True):
        first = label and given.setdefault(path, label)
        if first and label and first != label and class_key(first) != class_key(label):
            raise InputError(f"{file} labels {path} both {first!r} and {label!r}.")
    return [row for row, path in enumerate(paths) if labels[row] or path not in given]


def _check_comments(file: Path, entries: list[_Entry], labels: list[str | None]) -> None:
    names = set(labels)
    for entry, name in zip(entries, labels, strict=True):
        starts_row = entry.may_be_comment and not entry.path.startswith("#")
        if starts_row and name and name.startswith("#") and name.lstrip("# ") in names:
            raise InputError(
                f"In {file}, {name!r} could be a class or the start of a comment. Delete those "
                "rows, or rename the class."
            )


def _as_numbers(labels: list[str | None]) -> list[str | None] | None:
    absent = {None, *missing_marks(labels)}
    given = {label for label in labels if label and label not in absent}
    if not given or any(whole_number(label) is None for label in given):
        return None
    return [None if label in absent else label for label in labels]


def _named_after_folders(
    paths: list[Path], numbers: list[str | None] | None
) -> list[str | None] | None:
    """The field's lists number their classes, each in its own order; the folders have the names."""
    if not numbers or None in numbers:
        return None
    folders = [composed(path.parent.name) for path in paths]
    matches = len(set(zip(numbers, folders, strict=True)))
    return list(folders) if 1 < matches == len(set(numbers)) == len(set(folders)) else None
