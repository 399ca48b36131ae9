"""Chooses images of a run's target for the user to label."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

import numpy as np

from keras_vda.auto.active_learning import POOL, most_informative
from keras_vda.data.images.reading import ImagePath
from keras_vda.data.labels.finding import is_file
from keras_vda.data.labels.names import UNKNOWN
from keras_vda.data.tasks import Images, Task, images_of
from keras_vda.errors import InputError
from keras_vda.networks.backbones import feature_widths
from keras_vda.reporting.labelling import Question, write_labelling
from keras_vda.runs.derived import Parent
from keras_vda.runs.directory import endings, without_dots
from keras_vda.runs.stored import StoredRun
from keras_vda.training.ensemble import Trained
from keras_vda.training.inference import Predictor
from keras_vda.training.progress import Progress
from keras_vda_launcher.settings import LabelSettings

LIKELIEST, EXAMPLES = 5, 3  # classes shown for an image, and source images for a class


class Choice(NamedTuple):
    parent: Parent
    task: Task
    images: Images
    questions: list[Question]
    files: list[str]  # their names, where those lead to the images from the current folder


def choose(run: StoredRun, settings: LabelSettings, progress: Progress) -> Choice:
    """Never an image that the run has a label for. The target's own labels play no part."""
    parent = Parent(run, settings.cache_dir, progress)
    validation = [] if settings.random or settings.target else parent.validation()
    task = parent.task(parent.request(settings.target or None).changed(target_val=validation))
    domains, given = task.adapted_to, {*run.given_labels, *images_of(task.validation).digests}
    files = [path for domain in domains for path in domain.paths]
    images = images_of(domains)
    row_of = {digest: row for row, digest in enumerate(images.digests) if digest not in given}
    if not row_of:
        raise InputError(f"Every image of the target of {run.path} has a label already.")
    if len(row_of) < settings.count:
        progress.warn(f"Only {len(row_of)} images are left to label.")

    # Shuffled by content, so that a later run gets much the same sample.
    salt = str(settings.seed).encode()
    shuffled = sorted(row_of, key=lambda digest: hashlib.sha256(salt + digest).digest())
    rows = [row_of[digest] for digest in shuffled[: max(POOL, settings.count)]]
    count = min(settings.count, len(rows))
    if settings.random:
        picks: list[tuple[int, list[str]]] = [(place, []) for place in range(count)]
    else:
        model = parent.predictor(task), parent.trained, run.class_names
        picks = informative(*model, images.take(rows), count)
    name_of, lasting = namer(run), [path for domain in domains for path in domain.lasting_paths]
    questions = [
        Question(name_of(path) or str(path.absolute()), images.paths[rows[place]], likeliest)
        for place, likeliest in picks
        for path in [lasting[rows[place]]]
    ]
    chosen = zip(questions, (files[rows[place]].absolute() for place, _ in picks), strict=True)
    readable = [q.name if Path(q.name).resolve() == f.resolve() else str(f) for q, f in chosen]
    return Choice(parent, task, images.take(rows[place] for place, _ in picks), questions, readable)


def prepare_labelling(run: StoredRun, settings: LabelSettings, progress: Progress) -> Path:
    """Writes `labels.csv` and `label.html`, and returns their folder."""
    kind = "sample" if settings.random else "labels"
    folder = Path(settings.out or f"{run.path.resolve()}-{kind}").expanduser()
    parent, task, asked, questions, _ = choose(run, settings, progress)
    earlier = [] if settings.random else _earlier_rows(run, task, not settings.target, progress)
    names = [name for name in task.class_names if name != UNKNOWN]
    name_of = namer(run)
    named = [(name_of(path) or str(path.absolute()), label) for path, label in earlier]
    if not settings.random:
        nearest = parent.nearest(task, asked, EXAMPLES)
        questions = [q._replace(nearest=own) for q, own in zip(questions, nearest, strict=True)]
    write_labelling(folder, questions, names, _examples(task, earlier), named, run.config["target"])
    return folder


def informative(
    predictor: Predictor,
    trained: Trained,
    class_names: Sequence[str],
    images: Images,
    count: int,
) -> list[tuple[int, list[str]]]:
    """Places among `images`, each with its likeliest classes."""
    names = np.array(class_names)
    features = predictor.extractor.pretrained_features(images)
    ends = list(accumulate(feature_widths(predictor.extractor.pretrained)))[:-1]
    probabilities = predictor.probabilities(trained, images)
    foreign = names[probabilities.argmax(axis=1)] == UNKNOWN
    places = most_informative(np.hsplit(features, ends), probabilities, foreign, count)
    return [(i, names[np.argsort(-probabilities[i])[:LIKELIEST]].tolist()) for i in places]


def namer(run: StoredRun) -> Callable[[Path], str | None]:
    """Names an image as the run's `predictions.csv` does, if that has it."""
    names = {without_dots(name): name for name in run.directory.predicted_images()}
    bases = [base for each in run.config["target"] for base in (Path(each), *Path(each).parents)]

    def name_of(path: Path) -> str | None:
        whole = path.absolute()
        found = next(filter(None, map(names.get, endings(whole))), None)
        places = [base / found for base in bases] if found else []
        # Only if it leads back to this image from the target, where labels are looked for.
        return found if found and whole.resolve() in map(Path.resolve, places) else None

    return name_of


def _earlier_rows(
    run: StoredRun, task: Task, is_own_target: bool, progress: Progress
) -> list[tuple[Path, str]]:
    """The run's labels of this target's images, and those given beside it, but no other site's."""
    found = {
        digest.hex(): path
        for domain in task.adapted_to
        for digest, path in zip(domain.digests, domain.lasting_paths, strict=True)
    }
    rows = [
        (found.get(each["digest"], Path(each["path"])), each["label"])
        for each in run.config.get("labelled_images", ())
        if each["digest"] in found or (is_own_target and not each.get("inherited"))
    ]
    kept = [(path, label) for path, label in rows if is_file(path)]
    if gone := len(rows) - len(kept):
        progress.warn(f"{gone} images that were labelled earlier are gone, and are left out.")
    return kept


def _examples(task: Task, earlier: list[tuple[Path, str]]) -> dict[str, list[ImagePath]]:
    """A class without source images is shown by those that the user labelled."""
    data, found = task.training_data, defaultdict[str, list[ImagePath]](list)
    for path, label in zip(data.source.paths, data.source_labels, strict=True):
        found[task.answers[label]].append(path)
    for file, answer in earlier:
        found[answer].append(file)
    return {name: paths[:EXAMPLES] for name, paths in found.items()}
