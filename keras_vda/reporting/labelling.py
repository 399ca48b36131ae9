"""Writes `labels.csv`, and `label.html`: the page on which a person fills it in."""

import hashlib
import io
import json
import os
from collections.abc import Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from keras_vda.data.images.reading import ImagePath
from keras_vda.data.labels.finding import bases_of, is_file
from keras_vda.data.labels.names import UNKNOWN, class_key
from keras_vda.data.labels.tables import read_rows, read_text
from keras_vda.errors import InputError
from keras_vda.files import Written, print_csv, write_atomically
from keras_vda.reporting.templates import render
from keras_vda.reporting.thumbnails import thumbnail
from keras_vda.threads import in_threads

TABLE, PAGE = "labels.csv", "label.html"
HEADER = ["path", "label"]
SIGNATURE = '<meta name="generator" content="keras-vda label">'

# The pictures are inside the page, so they get fewer or smaller when there are many.
MANY_QUESTIONS, MANY_CLASSES = 100, 60
QUESTION_SIZE, SMALL_QUESTION_SIZE = 900, 448
EXAMPLE_SIZE, SMALL_EXAMPLE_SIZE = 128, 72
EXAMPLES = 3


class Question(NamedTuple):
    """An image to label.

    Attributes:
        name: Its path, as it goes in the CSV.
        image: What to read it from.
        likeliest: Class names, likeliest first. Empty where a guess must not bias the person.
        nearest: The labelled images that are most like it, for some of those classes.
    """

    name: str
    image: ImagePath
    likeliest: list[str]
    nearest: Mapping[str, Sequence[ImagePath]] = {}


def write_labelling(
    folder: Path,
    questions: Sequence[Question],
    class_names: Sequence[str],
    examples: Mapping[str, Sequence[ImagePath]],
    earlier: Sequence[tuple[str, str]] = (),
    near: Sequence[str] = (),
) -> None:
    """Write `labels.csv` and `label.html`, unless that would destroy something.

    Args:
        examples: Source images of each class, if there are any.
        earlier: The paths and labels of earlier rounds, with which the CSV begins.
        near: As in `Hints`.
    """
    check_free(folder, earlier, near)
    kept = _csv([HEADER, *earlier])
    known = {class_key(name) for name in [*class_names, UNKNOWN, ""]}
    added = {class_key(label): label for _, label in earlier if class_key(label) not in known}
    names = [name for name in [*class_names, *added.values()] if name != UNKNOWN]
    size = QUESTION_SIZE if len(questions) <= MANY_QUESTIONS else SMALL_QUESTION_SIZE
    images = in_threads(lambda question: thumbnail(question.image, size), questions)
    asked: list[dict[str, object]] = [
        {
            "path": _printable(question.name),
            "image": image,
            "likeliest": list(map(_printable, question.likeliest)),
        }
        for question, image in zip(questions, images, strict=True)
    ]
    # Browsers give all local files one store, so each page needs a key of its own in it.
    identity = json.dumps([str(folder.resolve()), kept, names, asked])
    for own, nearest in zip(asked, in_threads(_nearest_pictures, questions), strict=True):
        own["nearest"] = nearest
    pictures = _example_pictures(names, examples, questions)
    content = {
        "storageKey": f"keras-vda label {hashlib.sha256(identity.encode()).hexdigest()}",
        "unknown": UNKNOWN,
        "classes": list(zip(map(_printable, names), pictures, strict=True)),
        "questions": asked,
        "csvStart": kept,
    }
    with Written().replacing(page := folder / PAGE):
        write_atomically(page, render("labelling.html", content=content, signature=SIGNATURE))
    table = kept + _csv([(question.name, "") for question in questions])
    # Excel needs a byte-order mark to see UTF-8. Scripts trip over one, so ASCII gets none.
    write_atomically(folder / TABLE, table.encode("ascii" if table.isascii() else "utf-8-sig"))


def check_free(folder: Path, earlier: Sequence[tuple[str, str]], near: Sequence[str]) -> None:
    """Raise an `InputError` if `write_labelling` would destroy anything in `folder`."""
    table, page, remedy = folder / TABLE, folder / PAGE, "Give another folder as --out"
    if os.path.lexists(folder) and not folder.is_dir():
        raise InputError(f"{folder} is not a folder. {remedy}.")
    try:
        rows = _own_rows(table) if table.exists() else []
        is_own_page = not page.exists() or SIGNATURE.encode() in page.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}. {remedy}.") from error
    if rows is None or not is_own_page:
        raise InputError(
            f"{table if rows is None else page} is not as `keras-vda label` writes it, and would "
            f"be overwritten. {remedy}, or move that file."
        )

    def meanings(path: str, label: str) -> set[tuple[Path, str]]:
        places = [base / path for base in bases_of(table, near)]
        return {(each.resolve(), class_key(label)) for each in [*filter(is_file, places)] or places}

    kept = {each for row in earlier for each in meanings(*row)}
    lost = sum(kept.isdisjoint(meanings(path, label)) for path, label in rows if label)
    if lost:
        raise InputError(
            f"{table} has labels that would be lost ({lost}). {remedy}, or first train with "
            f"--target-labels {table} and label from that run, which keeps them."
        )


def _own_rows(table: Path) -> list[tuple[str, str]] | None:
    """The paths and labels, also after a spreadsheet saved them; None if it holds anything else."""
    try:
        text = read_text(table)[0]
        for delimiter in ",;\t":
            if text.replace('"', "").startswith(delimiter.join(HEADER) + "\n"):
                rows = [[*row, "", ""] for row in read_rows(table, text, delimiter, any)[1:]]
                return None if any(any(row[2:]) for row in rows) else [(r[0], r[1]) for r in rows]
    except InputError:
        pass
    return None


def _example_pictures(
    names: Sequence[str], examples: Mapping[str, Sequence[ImagePath]], questions: Sequence[Question]
) -> list[list[str]]:
    """Among many classes, one that is never suggested gets a single small picture."""
    suggested = {name for question in questions for name in question.likeliest}

    def pictures(name: str) -> list[str]:
        in_full = len(names) <= MANY_CLASSES or name in suggested
        count, size = (EXAMPLES, EXAMPLE_SIZE) if in_full else (1, SMALL_EXAMPLE_SIZE)
        readable = filter(None, (thumbnail(path, size) for path in examples.get(name, ())))
        return list(islice(readable, count))

    return in_threads(pictures, names)


def _nearest_pictures(question: Question) -> list[tuple[str, list[str]]]:
    return [
        (_printable(name), [*filter(None, (thumbnail(path, EXAMPLE_SIZE) for path in paths))])
        for name, paths in question.nearest.items()
    ]


def _csv(rows: Sequence[Sequence[str]]) -> str:
    text = io.StringIO()
    print_csv(text, rows)
    return _printable(text.getvalue())


def _printable(text: str) -> str:
    """A file name that is not UTF-8, spelled as in every CSV that we write."""
    return text.encode(errors="backslashreplace").decode()
