"""What a finished run offers to those that go on from it."""

import shutil

import numpy as np
import pytest

import keras_vda as vda
from keras_vda.data.tasks import images_of
from keras_vda.runs.derived import Parent
from tests.samples import read_csv

pytestmark = pytest.mark.once


def test_a_parent_predicts_from_the_cache_and_does_without_its_source(studio, tmp_path, no_report):
    source = shutil.copytree(studio["source"], tmp_path / "source")
    settings = studio | {"source": source, "method": "fixbi", "steps": 4}
    run = vda.train(**settings, out=tmp_path / "run", progress=vda.Progress())
    shutil.rmtree(source)
    parent = Parent(run, None, vda.Progress())
    task = parent.task(parent.request())
    found = parent.predictor(task).probabilities(parent.trained, images_of(task.targets))
    stored = [float(row["confidence"]) for row in read_csv(run.directory.predictions)]
    np.testing.assert_allclose(found.max(axis=1), stored, atol=1e-5)
    assert (parent.features.computed, task.sources, task.class_names) == (0, [], run.class_names)
