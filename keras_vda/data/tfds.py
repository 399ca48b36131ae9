"""Reads `tfds:NAME/CONFIG:SPLIT`. The only input that needs TensorFlow."""

import importlib
import os
import re
from collections.abc import Iterator

from keras_vda.errors import InputError

TFDS_PREFIX = "tfds:"
# What protobuf says when it is too old or too new for the code that uses it.
CLASH = re.compile(
    r"gencode|google[./]protobuf|Descriptors cannot|GetPrototype|FieldDescriptor' object has no",
    re.IGNORECASE,
)


def read_tfds(address: str) -> tuple[Iterator[tuple[bytes, str | None]], list[str] | None]:
    """The encoded images with their class names, and the classes in TFDS's order."""
    location, bracket, rows = address.removeprefix(TFDS_PREFIX).partition("[")
    name, _, split = location.rpartition(":")
    if not name or not split:
        raise InputError(f"Write {address} as tfds:NAME:SPLIT or tfds:NAME/CONFIG:SPLIT.")
    try:
        import tensorflow
        import tensorflow_datasets as tfds

        if not hasattr(tfds, "builder"):  # it logs a failure of its own import, and goes on
            importlib.import_module("tensorflow_datasets.public_api")
    except Exception as error:  # protobuf's errors are no ImportErrors
        raise _clash(address, error) or _unimportable(address, error) from error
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
        raise _clash(address, error) or InputError(
            f"Cannot load {address}: {_first_line(error)}\n"
            "TFDS looks in TFDS_DATA_DIR, or else in ~/tensorflow_datasets."
        ) from error
    names = builder.info.features[label_key].names if label_key else None

    def examples() -> Iterator[tuple[bytes, str | None]]:
        try:
            for row in dataset.as_numpy_iterator():
                label = names[row[label_key]] if names and row[label_key] >= 0 else None
                yield row[image_key], label
        except tensorflow.errors.OpError as error:
            raise InputError(
                f"The files of {address} are damaged: {_first_line(error)}\nDelete "
                f"{builder.data_dir}, and TFDS prepares them again."
            ) from error

    return examples(), names


def _clash(address: str, error: BaseException | None) -> InputError | None:
    """TFDS imports its generated protobuf code late, and wraps what goes wrong there."""
    if error is None:
        return None
    if not CLASH.search(str(error)):
        return _clash(address, error.__cause__ or error.__context__)
    return InputError(
        f"Cannot load {address}: the installed protobuf does not fit the code that TensorFlow or "
        f"TFDS was generated with. {_first_line(error)}\n"
        "Install versions that fit each other: pip install --upgrade protobuf tensorflow "
        "tensorflow-metadata tensorflow-datasets googleapis-common-protos"
    )


def _unimportable(address: str, error: Exception) -> InputError:
    return InputError(
        f"{address} needs TensorFlow and TFDS, which do not import: {_first_line(error)}\n"
        "Install them: pip install --upgrade tensorflow tensorflow-datasets importlib-resources"
    )


def _first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0]


def _feature(features: dict[str, object], kind: type, usual_key: str) -> str | None:
    keys = [key for key, feature in features.items() if isinstance(feature, kind)]
    return usual_key if usual_key in keys else keys[0] if len(keys) == 1 else None
