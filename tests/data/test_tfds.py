"""TFDS that does not import is blamed on its true cause."""

import sys
from types import ModuleType

import numpy as np
import pytest

import keras_vda as vda
from keras_vda.data.tfds import read_tfds

CLASH = "Detected incompatible Protobuf Gencode/Runtime versions: gencode 6.31.1 runtime 5.29.5."


@pytest.mark.once
@pytest.mark.parametrize(
    ("failure", "message"),
    [
        (f"Exception({CLASH!r})", r"(?s)runtime 5\.29\.5.*pip install --upgrade protobuf"),
        ("TypeError('Descriptors cannot be created directly.')", "protobuf does not fit"),
        ("ImportError('No module named promise')", "do not import: No module named promise"),
    ],
)
def test_a_failure_that_tfds_swallows_is_named(failure, message, tmp_path, monkeypatch):
    (tmp_path / "public_api.py").write_text(f"raise {failure}")
    hollow = ModuleType("tensorflow_datasets")
    hollow.__path__ = [str(tmp_path)]
    monkeypatch.setitem(sys.modules, "tensorflow", ModuleType("tensorflow"))
    monkeypatch.setitem(sys.modules, "tensorflow_datasets", hollow)
    monkeypatch.delitem(sys.modules, "tensorflow_datasets.public_api", raising=False)
    with pytest.raises(vda.InputError, match=message):
        read_tfds("tfds:mnist:train")


@pytest.mark.once
@pytest.mark.slow
def test_a_cut_shard_is_named(tmp_path, monkeypatch):
    import tensorflow_datasets as tfds

    images = np.random.default_rng(0).integers(256, size=(9, 8, 8, 3), dtype="uint8")
    features = tfds.features.FeaturesDict({"image": tfds.features.Image(shape=(8, 8, 3))})
    splits = {"train": [(key, {"image": image}) for key, image in enumerate(images)]}
    tfds.dataset_builders.store_as_tfds_dataset("cut", "1.0.0", features, splits, data_dir=tmp_path)
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))
    assert len(list(read_tfds("tfds:cut:train")[0])) == 9
    (shard,) = tmp_path.rglob("*.tfrecord*")
    shard.write_bytes(shard.read_bytes()[:-50])
    with pytest.raises(vda.InputError, match="are damaged"):
        list(read_tfds("tfds:cut:train")[0])
