"""The pixel scales that a run keeps, so that it reads new images as it read its own."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from keras_vda.common import Config
from keras_vda.data.images.reading import measure_scales
from keras_vda.data.images.scales import Scale, Scales
from keras_vda.data.labels.domains import Domain, scaled
from keras_vda.data.tasks import Task

# A run that records no scales was trained with this one.
FULL_RANGE = {"uint16": Scale(0, 65535)}


def record_scales(task: Task) -> list[Config]:
    """`pixel_scales` in `config.json`: an entry for each domain with deep pixels."""
    return [
        {"side": side, "domain": _location(domain), "scales": domain.scales}
        for side, domains in {"source": task.sources, "target": task.adapted_to}.items()
        for domain in domains
        if domain.scales
    ]


def deep_types(config: Config) -> set[str]:
    return {kind for entry in config.get("pixel_scales", ()) for kind in entry["scales"]}


def scaled_like(config: Config, domains: Sequence[Domain]) -> list[Domain]:
    """Each with the scale that it had in the run, or else with the target's.

    Where the run has none, each domain gets its own, and images given one by one share one.
    """
    loose = [domain for domain in domains if len(domain) == 1 and not _own_entries(config, domain)]
    shared = measure_scales([domain.paths[0] for domain in loose], usual_scales(config))
    is_loose = set(map(id, loose))
    return [
        replace(domain, scales=shared)
        if id(domain) in is_loose
        else scaled(domain, _scales(_own_entries(config, domain)) or usual_scales(config))
        for domain in domains
    ]


def new_scales(config: Config, domains: Sequence[Domain]) -> list[str]:
    """A warning for each scale that the run did not give, since it depends on the batch."""
    known = {*deep_types(config), *(kind for each in usual_scales(config) for kind in each)}
    found = {each for domain in domains for each in domain.scales.items() if each[0] not in known}
    return [
        f"The run has seen no {kind} pixels, so these images gave their own scale: {scale}."
        for kind, scale in sorted(found)
    ]


def _own_entries(config: Config, domain: Domain) -> list[Config]:
    entries = [entry for entry in config.get("pixel_scales", ()) if entry["domain"]]
    place = _location(domain) if entries else None
    return [entry for entry in entries if place and Path(place).is_relative_to(entry["domain"])]


def usual_scales(config: Config) -> list[Scales]:
    if "pixel_scales" not in config:
        return [FULL_RANGE]
    entries = config["pixel_scales"]
    return _scales([entry for entry in entries if entry["side"] == "target"] or entries)


def _scales(entries: list[Config]) -> list[Scales]:
    return [{kind: Scale(*ends) for kind, ends in entry["scales"].items()} for entry in entries]


def _location(domain: Domain) -> str | None:
    """Data in memory has a name, but no place."""
    is_in_memory = domain.titles and not Path(domain.name).is_file()
    return None if is_in_memory else str(Path(domain.name).resolve())
