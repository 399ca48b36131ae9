"""Expresses a domain's labels in the source's classes."""

from collections.abc import Sequence
from dataclasses import replace

from keras_vda.data.labels.domains import Domain
from keras_vda.data.labels.names import class_key, number_in
from keras_vda.errors import abridged


def class_numbers_of(sources: Sequence[Domain]) -> dict[str, str]:
    """The class that each number stands for in the source's lists; nothing if they disagree."""
    numbered = [domain for domain in sources if domain.numbers]
    pairs = {
        (class_key(number), label)
        for domain in list(filter(_has_names, numbered)) or numbered
        for number, label in zip(domain.numbers or (), domain.labels, strict=True)
        if number and label
    }
    return dict(sorted(pairs)) if len(dict(pairs)) == len(pairs) else {}


def matched(domain: Domain, class_names: Sequence[str], class_numbers: dict[str, str]) -> Domain:
    """Labels that are no class stay as they are, unless they only mark a missing one."""
    if all(name.isdecimal() for name in class_names):
        domain = renamed(domain, class_names)
    domain = by_number(domain, class_numbers)
    if domain.unknown_classes(class_names):
        domain = _respelled(numbers_as_names(domain, class_names), class_names)
    if not (marks := domain.doubtful_labels(class_names)):
        return domain
    remark = (
        f"In {domain.name}, these labels look missing, or like several classes, and are not used: "
        f"{abridged(marks, 10)}."
    )
    labels = [None if label in marks else label for label in domain.labels]
    return replace(domain, labels=labels, remarks=[*domain.remarks, remark])


def numbers_as_names(domain: Domain, class_names: Sequence[str]) -> Domain:
    """If a list's numbers are all classes, they hold whatever folders its images are in."""
    keys = set(map(class_key, class_names))
    if domain.numbers and all(class_key(number) in keys for number in domain.numbers if number):
        labels = [n or label for n, label in zip(domain.numbers, domain.labels, strict=True)]
        return replace(domain, labels=labels, numbers=None)
    return domain


def _respelled(domain: Domain, class_names: Sequence[str]) -> Domain:
    """A label such as `0,5` as the one class that has its value."""
    names = {}
    for label in domain.unknown_classes(class_names):
        equal = [name for name in class_names if number_in(name) == number_in(label)]
        if number_in(label) is not None and len(equal) == 1:
            names[label] = equal[0]
    return replace(domain, labels=[names.get(y or "", y) for y in domain.labels])


def renamed(domain: Domain, class_names: Sequence[str]) -> Domain:
    """A data set's classes by their places, if there are as many and none has such a name."""
    own = domain.class_order or []
    if len(own) != len(class_names) or set(map(class_key, own)) & set(map(class_key, class_names)):
        return domain
    names = dict(zip(own, class_names, strict=True))
    labels = [label and names[label] for label in domain.labels]
    return replace(domain, labels=labels, class_order=list(class_names))


def by_number(domain: Domain, class_numbers: dict[str, str]) -> Domain:
    """A number means the same in two lists, unless the folders of both name their classes."""
    source_has_names = any(class_key(name) != number for number, name in class_numbers.items())
    if not (domain.numbers and class_numbers) or source_has_names == _has_names(domain):
        return domain
    numbers = {number for number in domain.numbers if number}
    names = {number: class_numbers.get(class_key(number)) for number in numbers}
    if None in names.values() and not domain.unknown_classes(list(class_numbers.values())):
        return domain  # its numbers are the classes' names
    prefix = "number " * source_has_names  # or it could be taken for a class of that name
    labels = [number and (names[number] or prefix + number) for number in domain.numbers]
    return replace(domain, labels=labels, numbers=None)


def _has_names(domain: Domain) -> bool:
    pairs = set(zip(domain.numbers or (), domain.labels, strict=False))
    return any(n and name and class_key(n) != class_key(name) for n, name in pairs)
