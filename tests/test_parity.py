import os
import subprocess
import sys

import numpy as np
import pytest

from keras_vda.methods import METHODS
from tests.networks.test_backbones import tiny_dino
from tests.samples import blobs, small_method

pytestmark = pytest.mark.once


def test_one_step_and_dinov2_features_agree_across_backends(tmp_path):
    models = {name: small_method(name) for name in METHODS}
    models["fixbi-late"] = small_method("fixbi", warmup_steps=0, preset="paper")
    for name, model in models.items():
        model(blobs()[0])
        model.save(tmp_path / f"{name}.keras")
    tiny_dino().save_to_preset(tmp_path / "dino")
    command = [sys.executable, "-m", "tests.parity_probe", tmp_path, tmp_path / "dino"]
    results = []
    for backend in ("tensorflow", "jax", "torch"):
        subprocess.run(command, env=os.environ | {"KERAS_BACKEND": backend}, check=True)
        results.append(dict(np.load(tmp_path / f"{backend}.npz")))
    assert {key.split()[0] for key in results[0]} == {*models, "features"}
    for other in results[1:]:
        for key, value in results[0].items():
            np.testing.assert_allclose(other[key], value, atol=2e-5, err_msg=key)
