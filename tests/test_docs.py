import re
from pathlib import Path

import pytest

from keras_vda.runs.plan import make_plan
from keras_vda_launcher.settings import read_config

pytestmark = pytest.mark.any_backend

ROOT = Path(__file__).parents[1]


def test_the_api_pages_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    page = (ROOT / "docs" / "api.md").read_text("utf-8")
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), names)
    assert names["probabilities"].shape == (200, 3)
    assert "entropy_loss" in names["model"].history.history


def test_the_example_config_holds_the_defaults():
    example = make_plan(read_config(ROOT / "tuning" / "fixbi.yaml"), shorter_domain=1)
    assert example == make_plan({"method": "fixbi", "recipe": "fast"}, shorter_domain=1)
