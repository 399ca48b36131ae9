"""Reads `tfds:NAME/CONFIG:SPLIT`. The only input that needs TensorFlow."""

import os
from collections.abc import Iterator

from keras_vda.errors import InputError

TFDS_PREFIX = "tfds:"


def read_tfds(address: str) -> tuple[Iterator[tuple[bytes, str | None]], list[str] | None]:
    """The encoded images with their class names, and the classes in TFDS's order."""
    location, bracket, rows = address.removeprefix(TFDS_PREFIX).partition("[")
    name, _, split = location.rpartition(":")
    if not name or not split:
        raise InputError(f"Write {address} as tfds:NAME:SPLIT or tfds:NAME/CONFIG:SPLIT.")
    try:
        import tensorflow  # noqa: F401  (TFDS would miss it only later)
        import tensorflow_datasets as tfds
    except ImportError as error:
        raise InputError(f"{address} needs tensorflow and tensorflow-datasets.") from error
    try:
        builder = tfds.builder(name, data_dir=os.environ.get("TFDS_DATA_DIR"))
        builder.download_and_prepare()
        image_key = _feature(builder.info.features, tfds.features.Image, "image")
        label_key = _feature(builder.info.features, tfds.features.ClassLabel, "label")
        if image_key is None:
            raise ValueError("it has no single image feature")
        decoders = {image_key: tfds.decode.SkipDecoding()}
        dataset = builder.as_dataset(split + bracket + rows, decoders=decoders)
    except Exception as error:  # builders raise whatever their sources do
        reason = str(error).strip().partition("\n")[0]
        raise InputError(
            f"Cannot load {address}: {reason}\n"
            "TFDS looks in TFDS_DATA_DIR, or else in ~/tensorflow_datasets."
        ) from error
    names = builder.info.features[label_key].names if label_key else None
    examples = (
        (row[image_key], names[row[label_key]] if names and row[label_key] >= 0 else None)
        for row in dataset.as_numpy_iterator()
    )
    return examples, names


def _feature(features: dict[str, object], kind: type, usual_key: str) -> str | None:
    keys = [key for key, feature in features.items() if isinstance(feature, kind)]
    return usual_key if usual_key in keys else keys[0] if len(keys) == 1 else None
