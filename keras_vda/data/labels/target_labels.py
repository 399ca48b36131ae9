"""The labels that the user hands over for training, with `--target-labels`."""

import difflib
from collections.abc import Iterator, Sequence
from dataclasses import replace

from keras_vda.data.labels.domains import Domain, why_unlabelled
from keras_vda.data.labels.matching import matched, numbers_as_names
from keras_vda.data.labels.names import ENOUGH, MISSPELT, UNKNOWN, class_key
from keras_vda.errors import InputError


def filled_in(domain: Domain, class_names: Sequence[str], class_numbers: dict[str, str]) -> Domain:
    """Only the rows that have a label."""
    domain = matched(numbers_as_names(domain, class_names), class_names, class_numbers)
    if not any(domain.labels):
        advice = why_unlabelled(domain) if domain.columns or domain.labels_are_folders else ""
        advice = advice or "Fill in its column `label`, or give the file that label.html saved."
        raise InputError(" ".join([f"{domain.name} has no labels.", *domain.remarks, advice]))
    return domain.subset([i for i, label in enumerate(domain.labels) if class_key(label or "")])


def without_unknown(domain: Domain) -> Domain:
    """What a closed set can learn from."""
    rows = [i for i, label in enumerate(domain.labels) if class_key(label or "") != UNKNOWN]
    if not rows:
        raise InputError(f"All labels of {domain.name} are {UNKNOWN}, but the set is closed.")
    if unused := len(domain) - len(rows):
        remark = f"The set is closed, so {UNKNOWN} in {domain.name} is not used ({unused} in all)."
        domain = replace(domain, remarks=[*domain.remarks, remark])
    return domain.subset(rows)


def new_classes(labelled: Sequence[Domain], class_names: Sequence[str]) -> list[str]:
    """Each in one of its spellings, with `UNKNOWN` last."""
    names = sorted(name for domain in labelled for name in domain.unknown_classes(class_names))
    spellings = {class_key(name): name for name in names}
    has_unknown = spellings.pop(UNKNOWN, None) is not None
    return sorted(spellings.values()) + [UNKNOWN] * has_unknown


def by_digest(labelled: Sequence[Domain], class_names: Sequence[str]) -> dict[bytes, int]:
    """Each picture's class. Several rounds may label it, but only alike."""
    found: dict[bytes, int] = {}
    for domain in labelled:
        labels = domain.indices(class_names).tolist()
        for digest, label, name in zip(domain.digests, labels, domain.image_names, strict=False):
            if found.setdefault(digest, label) != label:
                both = f"{class_names[found[digest]]!r} and {class_names[label]!r}"
                raise InputError(f"The picture {name} has the labels {both}. Keep one.")
    return found


def doubts(new: Sequence[str], answers: Sequence[str], labels: Sequence[int]) -> Iterator[str]:
    """About the classes that the labels add: they may be slips, or have too few images."""
    for name in (each for each in new if each != UNKNOWN):
        if (count := labels.count(answers.index(name))) < ENOUGH:
            yield f"The new class {name!r} has {count} of the {ENOUGH} labels that it should have."
        others = {class_key(each): each for each in answers if each != name}
        for key in difflib.get_close_matches(class_key(name), others, 1, MISSPELT):
            yield f"The label {name!r} adds a class. If it means {others[key]!r}, spell it so."
