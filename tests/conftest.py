import gc
import os
from pathlib import Path

import keras
import numpy as np
import pytest

from tests.samples import tiny_backbone, write_domain


def pytest_collection_finish():
    """Tracing makes the collector walk every imported module, again and again."""
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.fixture(autouse=True)
def _isolated(tmp_path, monkeypatch):
    monkeypatch.setenv("KERAS_VDA_CACHE", str(tmp_path / "cache"))
    keras.utils.set_random_seed(0)


@pytest.fixture
def data_dir():
    if "KERAS_VDA_DATA" not in os.environ:
        pytest.skip("KERAS_VDA_DATA is not set")
    return Path(os.environ["KERAS_VDA_DATA"])


@pytest.fixture
def lists(data_dir):
    """The benchmarks' usual list files."""
    if not (data_dir / "lists").is_dir():
        pytest.skip("KERAS_VDA_DATA has no lists/")
    return data_dir / "lists"


@pytest.fixture(scope="session")
def studio(tmp_path_factory):
    """Settings for a whole run in a second or two, on coloured squares."""
    folder = tmp_path_factory.mktemp("studio")
    backbone = tiny_backbone()
    # Each backend draws other weights from a seed, and some of those confuse two colours.
    kernel = backbone.layers[1].kernel
    kernel.assign(np.random.default_rng(0).uniform(-0.25, 0.25, kernel.shape))
    backbone.save(folder / "backbone.keras")
    return {
        "source": str(write_domain(folder / "source", seed=0)),
        "target": str(write_domain(folder / "target", seed=1, haze=60)),
        "backbone": str(folder / "backbone.keras"),
        "method": "mcc",
        "image_size": 16,
        "steps": 20,
        "batch_size": 8,
    }


@pytest.fixture
def no_report(monkeypatch):
    """Drawing takes longer than these runs' training; `test_report.py` covers it."""
    monkeypatch.setattr("keras_vda.reporting.page.render_report", lambda *_: "")
