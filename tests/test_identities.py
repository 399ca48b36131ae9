"""The names by which a command finds its stored work. If one changes, that work is orphaned.

The expected values are those of format version 1's release, but for `auto`'s own stage and run.
"""

import keras
import numpy as np
import pytest

from keras_vda import Progress
from keras_vda.runs.experiment import Experiment
from keras_vda.runs.planning import make_plan
from keras_vda.runs.training import default_out
from keras_vda_launcher.settings import Settings

pytestmark = pytest.mark.once

PIXELS = (np.arange(12 * 8 * 8 * 3).reshape(12, 8, 8, 3) * 7 % 251).astype("uint8")
DOMAINS = {"source": (PIXELS[:6], np.arange(6) % 2), "target": PIXELS[6:]}
CASES = {
    "auto": {"method": "auto", "recipe": "fast", "backbone": "dinov2-small"},
    "mcc": {"method": "mcc", "recipe": "fast", "temperature": 3.0, "seed": 1, "select": None},
    "fixbi": {"method": "fixbi", "recipe": "paper"},
    "finetune": {"method": "dann+mcc", "recipe": "finetune", "precision": "bfloat16"}
    | {"select": None, "weight": 1.0, "stages": {"dann+mcc-head": {"select": None}}},
}
CHECKPOINTS = {
    "auto": ["source-only-f4c215132e39720c.npz", "auto-e11f60b5122f3078.npz"],
    "mcc": ["source-only-41a77099f02ab2bc.npz", "mcc-35ca6400bd17b9e0.npz"],
    "fixbi": [
        "source-only-16dd14176c02fd55.npz",
        "mstn-ed11d13c8f82b388.npz",
        "fixbi-1a768b6a4814fdb0.npz",
    ],
    "finetune": [
        "source-only-head-446dd2ef2bfeacfc.npz",
        "source-only-1774e98f01c2a897.npz",
        "dann+mcc-head-1e04f341b431c5d1.npz",
        "dann+mcc-e45e04a36b4e8dab.npz",
    ],
}
DEFAULT_OUTS = {
    "auto": "runs/inmemory-inmemory-auto-85b19b",
    "mcc": "runs/inmemory-inmemory-mcc-fb2d7e",
    "fixbi": "runs/inmemory-inmemory-fixbi-2e3fed",
    "finetune": "runs/inmemory-inmemory-dann+mcc-891c5e",
}


def checkpoint_names(case):
    plan = make_plan(Settings(**{"precision": "float32"} | CASES[case])).sized(100)
    return [plan.checkpoint_name(stage) for stage in plan.stages]


def default_name(case):
    experiment = Experiment(
        Settings(**{"precision": "float32"} | CASES[case] | DOMAINS), Progress()
    )
    config = experiment.config(experiment.plan)
    assert config["backend"] == keras.backend.backend()
    return default_out(experiment, config["method"], config | {"backend": "jax"}).as_posix()


@pytest.mark.parametrize("case", CASES)
def test_checkpoint_names(case):
    assert checkpoint_names(case) == CHECKPOINTS[case]


@pytest.mark.parametrize("case", CASES)
def test_default_out(case):
    assert default_name(case) == DEFAULT_OUTS[case]
