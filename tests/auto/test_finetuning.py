"""`auto --recipe finetune`."""

import keras
import numpy as np
import pytest
from keras import layers
from PIL import Image

import keras_vda as vda
from keras_vda.auto.confidence import Calibration
from keras_vda.auto.decision import decide, revised
from keras_vda.auto.problem import Problem
from keras_vda.data.feeding.rows import ArrayTable
from keras_vda.data.feeding.sides import Alternating
from keras_vda.data.images.views import strong
from keras_vda.files import write_csv
from keras_vda.networks.backbones import feature_widths
from keras_vda.runs.export import FORMATS
from keras_vda.runs.finetuning import estimate_statistics, surest
from keras_vda.runs.planning import make_plan
from keras_vda.training.ensemble import members_in
from keras_vda_launcher.settings import Settings
from tests.samples import COLORS, StopAt, assert_same_weights, write_domain

QUIET = vda.Progress()
once = pytest.mark.once


def write_shapes(folder, seed, ink):
    """Rings and discs of equal area, so that their mean colours are alike."""
    rng, (y, x) = np.random.default_rng(seed), np.mgrid[-1:1:32j, -1:1:32j]
    for name, (inner, outer) in {"disc": (0, 0.5), "ring": (0.5, 0.5**0.5)}.items():
        (folder / name).mkdir(parents=True)
        for i in range(16):
            radius = np.hypot(x - rng.uniform(-0.2, 0.2), y - rng.uniform(-0.2, 0.2))
            shape = (inner <= radius) & (radius < outer)
            pixels = rng.normal(60, 15, (32, 32, 3)) + shape[..., None] * np.array(ink)
            Image.fromarray(pixels.clip(0, 255).astype("uint8")).save(folder / name / f"{i}.png")
    return folder


@pytest.fixture
def train(studio, tmp_path, no_report):
    def train(out="run", **changes):
        usual = {"method": "auto", "recipe": "finetune", "steps": 4, "progress": QUIET}
        return vda.train(**studio | usual | changes, out=tmp_path / out)

    return train


@once
def test_it_learns_what_the_frozen_features_lack(train, tmp_path):
    mean_color = [keras.Input((32, 32, 3)), layers.Rescaling(1 / 64, -1)]
    settings = {
        "source": write_shapes(tmp_path / "source", 0, (150, 150, 150)),
        "target": write_shapes(tmp_path / "target", 1, (150, 90, 20)),
        "backbone": keras.Sequential([*mean_color, layers.GlobalAveragePooling2D()]),
        "image_size": 32,
        "steps": 20,
        "closed_set": True,
    }
    fast, tuned = train("fast", **settings, recipe="fast"), train(**settings)
    assert fast.metrics["target_accuracy"] < 75 and tuned.metrics["target_accuracy"] > 90
    advised = ["finetune is likely" in " ".join(r.metrics["warnings"]) for r in (fast, tuned)]
    assert advised == [True, False]


def test_the_model_gives_the_predictions_that_came_from_the_cache(train, studio):
    run = train()
    stored, again = run.predictions, run.predict_frame(studio["target"], progress=QUIET)
    assert list(stored.label) == list(again.label)
    np.testing.assert_allclose(stored.confidence, again.confidence, atol=2e-3)
    assert feature_widths(members_in(run.model)[0].backbone) == [256, 8]


@pytest.mark.slow
def test_it_resumes_repeats_and_adapts(train, studio, tmp_path):
    whole = train("whole")
    with pytest.raises(KeyboardInterrupt):
        train(progress=StopAt("finetune-2", 2))
    assert_same_weights(train().model, whole.model, atol=1e-5)
    assert vda.train(**whole.config, out=whole.path).metrics == whole.metrics
    adapted = whole.adapt(studio["target"], out=tmp_path / "adapted", steps=20, progress=QUIET)
    assert adapted.metrics["auto"]["estimated_interval"] == [0, 100]


@pytest.mark.slow
def test_it_keeps_foreign_images_and_new_classes(train, tmp_path):
    colors = COLORS | {"grey": (128, 128, 128), "yellow": (220, 220, 20)}
    target = write_domain(tmp_path / "five", seed=1, count=12, colors=colors)
    answers = {"yellow": "yellow", "grey": "(unknown)", "red": "red"}
    rows = [(target / name / f"{i}.png", answers[name]) for name in answers for i in range(3)]
    write_csv(tmp_path / "labels.csv", [("path", "label"), *rows])
    run = train(target=target, target_labels=tmp_path / "labels.csv", steps=40)
    assert run.class_names == ["blue", "green", "red", "yellow", "(unknown)"]
    assert run.metrics["h_score"] > 90


@pytest.mark.slow
@pytest.mark.skipif(keras.backend.backend() not in FORMATS["onnx"].backends, reason="needs ONNX")
def test_it_exports(train, tmp_path):
    assert train().export(tmp_path / "model.onnx").difference < 1e-4


@once
def test_the_plan():
    def names(plan):
        return [stage.name for stage in plan.stages]

    fast, plan = (make_plan(Settings(recipe=recipe)) for recipe in ("fast", "finetune"))
    assert (names(fast), names(plan)) == ([], ["finetune-1", "finetune-2", "finetune-3"])
    assert make_plan(Settings(**plan.config())) == plan
    whole = make_plan(Settings(recipe="finetune", backbone_rate=0.1))
    assert names(whole) == ["source-only-head", "source-only", "auto-head", "auto"]
    with pytest.raises(vda.InputError, match="--backbone-rate 1"):
        make_plan(Settings(recipe="paper", optimizer="adam"))


@once
def test_each_class_keeps_its_own_surest_rows():
    sureness = np.array([0.99, 0.98, 0.97, 0.96, 0.4, 0.3, 0.2])
    labels = np.c_[sureness, 1 - sureness]
    assert surest(labels, 0.5, np.arange(7) > 0).tolist() == [1, 2, 5, 6]


@once
def test_a_revision_corrects_labels_and_leaves_foreign_images():
    rng, labels = np.random.default_rng(0), np.repeat([0, 1], 30)

    def features(noise):
        return [np.eye(6)[labels] + rng.normal(0, noise, (60, 6)) for _ in range(2)]

    (source, target), (more_source, more_target) = features(0.9), features(0.05)
    calibration, foreign = Calibration.of(""), np.arange(60) < 2
    first = decide(Problem.of(source, labels, target, [6]), calibration, True)
    with_column = np.where(foreign[:, None], [0, 0, 1], np.pad(first.labels, [(0, 0), (0, 1)]))
    ranges = np.pad(first.share_intervals, [(0, 0), (0, 1)])
    first = first._replace(labels=with_column, foreign=foreign, share_intervals=ranges)
    both = Problem.of(np.c_[more_source, source], labels, np.c_[more_target, target][2:], [6, 6])
    second = revised(first, decide(both, calibration, True))
    errors = [(each.labels.argmax(axis=1) != labels)[2:].sum() for each in (first, second)]
    assert errors[1] < errors[0] / 2
    np.testing.assert_array_equal(second.labels[:2], first.labels[:2])
    np.testing.assert_allclose(second.labels.sum(axis=1), 1, atol=1e-5)


@once
def test_batches_alternate_and_cover_each_table():
    tables = [ArrayTable(np.arange(6) + 10 * i, np.full(6, i)) for i in range(2)]
    side = Alternating(tables, (0,))
    rows, labels = zip(*(side.batch(step, 3) for step in range(4)), strict=True)
    assert [set(each) for each in labels] == [{0}, {1}, {0}, {1}]
    assert sorted(np.concatenate(rows)) == [*range(6), *range(10, 16)]


def test_batch_norm_takes_the_statistics_of_the_images():
    norm = layers.BatchNormalization()
    pixels = np.random.default_rng(0).normal([1, 5, -3], [1, 2, 3], (12, 8, 8, 3)).astype("float32")
    estimate_statistics(keras.Sequential([keras.Input((8, 8, 3)), norm]), [pixels[:8], pixels[8:]])
    np.testing.assert_allclose(norm.moving_mean.numpy(), pixels.mean(axis=(0, 1, 2)), rtol=1e-4)
    np.testing.assert_allclose(norm.moving_variance.numpy(), pixels.var(axis=(0, 1, 2)), rtol=0.02)
    assert norm.momentum == 0.99


@once
def test_the_strong_view_varies_but_keeps_the_subject():
    pixels = np.full((64, 64, 3), 50, "uint8")
    pixels[22:42, 22:42] = 170
    image = Image.fromarray(pixels)
    views = [np.asarray(strong(image, 32, np.random.default_rng(i)), float) for i in range(50)]
    assert all(view[16, 16].mean() > view[0, 0].mean() + 20 for view in views)
    assert len({view.tobytes() for view in views}) == 50
