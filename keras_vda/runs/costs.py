"""What an `auto` run will download, and how long it will take."""

from keras_vda.hardware import has_bfloat16_products, operations_per_second
from keras_vda.networks.backbones import (
    BACKBONES,
    FULL,
    IMAGE_TEXT,
    LOW_RESOLUTION,
    QUICK,
    named_parts,
)
from keras_vda.networks.hub import PINNED, megabytes_to_download
from keras_vda.training.plan import Plan

OPERATIONS = {FULL: 47e9, QUICK: 12e9, IMAGE_TEXT: 35e9}  # for an image of 224 px, by their sizes
BFLOAT16_SHARE = 0.6  # of the time in float32
# For a pass of the small network. It needs 0.4e9, but runs far below a matrix product's speed.
SMALL_OPERATIONS = 1e9


def addresses_of(plan: Plan) -> list[str]:
    """Of the pinned models that it needs."""
    names = named_parts(plan.backbone) + [LOW_RESOLUTION] * plan.adds_network
    return [each for each in dict.fromkeys(map(BACKBONES.__getitem__, names)) if each in PINNED]


def costs(plan: Plan, images: int) -> list[str]:
    """What will be downloaded, and how long the run will take."""
    backbone, sizes = plan.backbone, {a: megabytes_to_download(a) for a in addresses_of(plan)}
    notes = [f"Downloading {each} ({size:,} MB), once" for each, size in sizes.items() if size]
    if backbone in OPERATIONS:
        share = BFLOAT16_SHARE if IMAGE_TEXT in backbone and has_bfloat16_products() else 1
        minutes = _minutes(share * images * OPERATIONS[backbone] * (plan.image_size / 224) ** 2)
        notes.append(
            f"This takes about {minutes} min, or far less if the features are cached"
            + f". --backbone {QUICK} takes far less" * (backbone == FULL and minutes > 4)
        )
    if plan.adds_network:
        notes.append(f"Fine-tuning adds about {finetuning_minutes(plan, images)} min")
    return notes


def finetuning_minutes(plan: Plan, images: int) -> int:
    """For the rounds in which this plan trains its small network."""
    rounds = [stage for stage in plan.stages if stage.alternates]
    trained = sum(stage.steps * stage.batch_size for stage in rounds)
    return _minutes(SMALL_OPERATIONS * (3 * trained + (len(rounds) + 1) * images))


def _minutes(operations: float) -> int:
    return 1 + round(operations / operations_per_second() / 60)
