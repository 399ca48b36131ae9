import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import keras_vda as vda
from keras_vda.data.labels.domains import checked, read_domain
from keras_vda.data.tasks import Task
from keras_vda.reporting.outcome import Outcome, Snapshot
from keras_vda.selection import DEFAULT_SCORE
from keras_vda.verdict import paired_gain
from tests.samples import COLORS, read_csv, write_domain

pytestmark = pytest.mark.once

TRUTH = np.repeat([0, 1, 2], 6)
HALF_WRONG = np.where(np.arange(18) % 2, TRUTH, (TRUTH + 1) % 3)


def metrics_of(studio, before, after, labelled=True, shares=(1 / 3,) * 3, scores=None):
    source, target = (checked(read_domain(studio[side])) for side in ("source", "target"))
    if not labelled:
        target.labels[:] = [None] * len(target)
    scores = scores or [(each == TRUTH).mean() for each in (before, after)]
    reference, adapted = (
        Snapshot(np.eye(3)[each], [], [], {DEFAULT_SCORE: score})
        for each, score in zip((before, after), scores, strict=True)
    )
    task = Task([source], [target])
    return Outcome(task, adapted, reference, None, [], None, np.array(shares)).metrics()


@pytest.mark.parametrize(
    ("before", "after", "labelled", "result"),
    [
        (HALF_WRONG, TRUTH, True, "helped"),
        (TRUTH, HALF_WRONG, True, "hurt"),
        (np.r_[1, TRUTH[1:]], TRUTH, True, "unclear"),
        (HALF_WRONG, TRUTH, False, "probably helped"),
        (TRUTH, HALF_WRONG, False, "probably hurt"),
        (TRUTH, TRUTH, False, "unknown"),
        (TRUTH, 0 * TRUTH, False, "collapsed"),
    ],
)
def test_the_verdict(studio, before, after, labelled, result):
    metrics = metrics_of(studio, before, after, labelled)
    assert metrics["verdict"]["result"] == result
    assert any("collapsed" in text for text in metrics["warnings"]) == (result == "collapsed")


@pytest.mark.parametrize(
    ("scores", "result"),
    [
        ((-np.inf, 0.9), "unknown"),
        ((-np.inf, -np.inf), "unknown"),
        ((0.1, -np.inf), "probably hurt"),
    ],
)
def test_beating_a_disqualified_model_is_no_sign_of_help(studio, scores, result):
    verdict = metrics_of(studio, TRUTH, HALF_WRONG, labelled=False, scores=scores)["verdict"]
    assert verdict["result"] == result
    assert "inf" not in verdict["text"]


@pytest.mark.parametrize("labelled", [True, False])
def test_spreading_is_doubted_unless_labels_show_that_it_helped(studio, labelled):
    warnings = metrics_of(studio, 0 * TRUTH, TRUTH, labelled, (0.9, 0.05, 0.05))["warnings"]
    assert any("may be the better model" in text for text in warnings) == (not labelled)


def test_the_interval_covers_the_true_gain_as_often_as_it_says():
    rng, labels, covered = np.random.default_rng(0), np.zeros(40, int), 0
    for _ in range(2000):
        kind = rng.choice(3, 40, p=[0.2, 0.05, 0.75])  # mended, broken, unchanged
        gain = paired_gain(labels, (kind == 0) * 1, (kind == 1) * 1)
        covered += gain.low <= 15 <= gain.high
    assert 0.93 < covered / 2000 < 0.97


def test_the_page_loads_in_a_browser_and_names_stay_text(studio, tmp_path, browser):
    names = ["<img src=x onerror=alert(1)>", "=1+1", "猫 $x$"]
    colors = dict(zip(names, COLORS.values(), strict=True))
    sides = {
        side: write_domain(tmp_path / side, seed, colors=colors)
        for seed, side in enumerate(["source", "target"])
    }
    (sides["target"] / "=1+1" / "<b>.jpg").touch()
    run = vda.train(**studio | sides | {"method": "auto"}, out=tmp_path / "run")
    labels = {row["label"] for row in read_csv(run.directory.predictions)}
    assert labels == {names[0], "'=1+1", names[2]}

    page = browser.new_page(offline=True)
    page.goto(run.directory.report.as_uri())
    text = page.inner_text("body")
    assert page.inner_text("h1") == run.metrics["verdict"]["headline"]
    assert names[0] in text and "<b>.jpg" in text and "What auto found" in text
    pictures = [image.get_attribute("src")[:11] for image in page.locator("img").all()]
    assert set(pictures) == {"data:image/"} and page.locator(".nearest img").count() >= 18


def test_the_first_screen_has_the_verdict_and_a_command_that_runs(studio, tmp_path, browser):
    flat = write_domain(tmp_path / "it's new", seed=1, haze=60, colors={"day": COLORS["red"]})
    out = tmp_path / """a 'b' "c" $d"""
    run = vda.train(**studio | {"method": "auto", "target": flat}, out=out)
    for width, height in [(1280, 720), (360, 640)]:
        page = browser.new_page(offline=True, viewport={"width": width, "height": height})
        page.goto(run.directory.report.as_uri())
        for selector in ("h1", ".totals", ".shares", ".step code"):
            box = page.locator(selector).first.bounding_box()
            assert box["y"] + box["height"] < height and box["x"] + box["width"] <= width
        assert page.evaluate("document.documentElement.scrollWidth") <= width
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    command = page.locator(".step code").first.inner_text()
    subprocess.run(command, shell=True, check=True, cwd=tmp_path, env=os.environ | {"PATH": path})
    assert len(list(tmp_path.rglob("label.html"))) == 1
