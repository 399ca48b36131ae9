import errno
import json
import shutil
from functools import partial
from pathlib import Path

import keras
import numpy as np
import pytest
from PIL import Image

import keras_vda as vda
from keras_vda.data.images.reading import read_image
from keras_vda.data.images.views import load_pixels
from keras_vda.data.labels.domains import read_domain
from keras_vda.runs.configs import FORMAT_VERSION
from keras_vda.runs.directory import RunDirectory
from keras_vda.training.ensemble import members_in
from tests import reference
from tests.samples import COLORS, StopAt, assert_same_weights, read_csv, write_domain

pytestmark = pytest.mark.usefixtures("no_report")
once = pytest.mark.once


@pytest.fixture
def train(studio, tmp_path):
    def train(out="run", **changes):
        return vda.train(**{"out": tmp_path / out, "progress": vda.Progress()} | studio | changes)

    return train


@pytest.mark.parametrize(
    ("settings", "stops"),
    [
        (
            {"method": "fixbi", "baseline": "mstn", "stages": {"mstn": {"discriminator_width": 8}}},
            ["mstn", "fixbi"],
        ),
        pytest.param({"recipe": "finetune"}, ["mcc"], marks=once),
    ],
    ids=["frozen", "trained"],
)
def test_a_run_ships_what_it_scored_and_resumes_exactly(train, studio, settings, stops):
    whole = train("whole", **settings)
    stored, fresh = read_csv(whole.path / "predictions.csv"), whole.predict(studio["target"])
    assert [(row["path"], row["label"]) for row in stored] == [each[:2] for each in fresh]
    confidences = [float(row["confidence"]) for row in stored]
    np.testing.assert_allclose(confidences, [each.confidence for each in fresh], atol=1e-5)
    right = [Path(each.path).parent.name == each.label for each in fresh]
    assert whole.metrics["target_accuracy"] == pytest.approx(100 * np.mean(right), abs=1e-3)
    assert np.mean(right) > 0.9

    for stage in stops:
        with pytest.raises(KeyboardInterrupt):
            train(**settings, progress=StopAt(stage, 15))
    resumed = train(**settings)
    assert_same_weights(whole.model, resumed.model)
    assert read_csv(resumed.path / "history.csv") == read_csv(whole.path / "history.csv")
    assert whole.metrics["resumed_from_step"] is None
    assert resumed.metrics["resumed_from_step"] > 20 * len(resumed.config["stages"])


@once
@pytest.mark.parametrize("method", ["auto", "mcc"])
def test_target_labels_and_file_formats_change_no_weight(method, train, studio, tmp_path):
    train = partial(train, method=method)
    for i, path in enumerate(reversed(read_domain(studio["target"]).paths)):
        for folder in (tmp_path / "flat", tmp_path / "scrambled" / list(COLORS)[i % 3]):
            folder.mkdir(parents=True, exist_ok=True)
            read_image(path).convert("RGBA").save(folder / f"图{i}.TIF")
    (tmp_path / "flat" / "broken.jpg").write_bytes(b"")
    labelled = train("a")
    flat = train("b", target=tmp_path / "flat", target_val=studio["target"])
    scrambled = train("c", target=tmp_path / "scrambled")
    assert_same_weights(labelled.model, flat.model)
    assert_same_weights(labelled.model, scrambled.model)
    assert (labelled.metrics["features_computed"], flat.metrics["features_computed"]) == (36, 0)
    assert flat.metrics["target_accuracy"] is flat.metrics["source_only_accuracy"] is None
    assert flat.metrics["target_val"]["accuracy"] == labelled.metrics["target_accuracy"]
    assert str(tmp_path / "flat" / "broken.jpg") in flat.metrics["warnings"][0]


def test_a_refusal_counts_the_differences_that_it_does_not_list(tmp_path):
    directory, names = RunDirectory(tmp_path), "abcdefghijklmno"
    stored = {"format_version": FORMAT_VERSION, "method": "mcc", "versions": {"keras": "3"}}
    directory.config.write_text(json.dumps(stored | dict.fromkeys(names, 0)))
    with pytest.raises(vda.InputError, match=r"l: 0 there, 1 now\n  and 3 more\n"):
        directory.holds(directory.read_config() | dict.fromkeys(names, 1), overwrite=False)


@once
def test_a_finished_run_is_kept_repeated_and_built_upon(train, studio, tmp_path):
    run = train(recipe="paper", temperature=2.0)
    written = run.directory.model.stat().st_mtime_ns
    assert train(recipe="paper", temperature=2.0).metrics == run.metrics
    with pytest.raises(vda.InputError, match=r"temperature: 2\.0 there, 2\.5 now"):
        train(recipe="paper")
    with pytest.raises(vda.InputError, match="the target's images changed"):
        train(recipe="paper", temperature=2.0, target=studio["source"])
    assert run.directory.model.stat().st_mtime_ns == written

    assert_same_weights(run.model, vda.train(**run.config, out=tmp_path / "again").model)
    fixbi = train("fixbi", recipe="paper", method="fixbi", baseline=run.path, steps=2)
    assert fixbi.metrics["baseline_accuracy"] == run.metrics["target_accuracy"]
    assert {row["stage"] for row in read_csv(fixbi.directory.history)} == {"fixbi"}
    assert {"backbone_2", "head_2"} < {layer.name for layer in fixbi.model.layers}

    (run.path / "notes.txt").write_text("mine")
    assert train(method="source-only", overwrite=True).config["method"] == "source-only"
    assert (run.path / "notes.txt").read_text() == "mine"


@once
def test_finetuned_fixbi_ships_its_start_with_half_of_the_vote(train):
    run = train(recipe="finetune", method="fixbi", steps=4, precision="bfloat16", select=None)
    paths = [row["path"] for row in read_csv(run.directory.predictions)]
    pixels = load_pixels(list(map(Path, paths)), run.config["image_size"], run.config["view"])
    members = members_in(keras.saving.load_model(run.directory.model))
    assert [members.count(each) for each in members] == [1, 1, 2, 2]
    votes = [
        reference.softmax(head.predict_on_batch(body.predict_on_batch(pixels.astype("f"))))
        for body, head in members
    ]
    np.testing.assert_allclose(run.model.predict_on_batch(pixels), np.mean(votes, 0), atol=1e-5)
    confidences = [float(row["confidence"]) for row in read_csv(run.directory.predictions)]
    np.testing.assert_allclose(confidences, np.mean(votes, 0).max(1), atol=1e-2)


@once
def test_other_peoples_directories_are_refused(train, tmp_path):
    with RunDirectory(tmp_path / "run").locked(), pytest.raises(vda.InputError, match="Another"):
        train()
    (tmp_path / "run" / "model.keras").write_text("mine")
    with pytest.raises(vda.InputError, match=r"no run, but has model\.keras"):
        train(overwrite=True)


@once
def test_a_full_disk_leaves_the_last_checkpoint(train, monkeypatch):
    with pytest.raises(KeyboardInterrupt):
        train(progress=StopAt("mcc", 3))

    def full(file, *_, **__):
        file.write_bytes(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(vda.InputError, match="No space left"):
        patch.setattr(np, "savez", full)
        train()
    assert train().metrics["resumed_from_step"] > 20


@once
def test_a_diverging_loss_ends_the_run_with_finite_checkpoints(train, tmp_path):
    with pytest.raises(vda.InputError, match=r"not finite.*--learning-rate"):
        train(learning_rate=1e12)
    with np.load(tmp_path / "run" / "checkpoints" / "source-only.npz") as saved:
        assert all(np.isfinite(saved[key]).all() for key in saved if key != "history")


@once
def test_tiny_domains_train_with_warnings(train, tmp_path):
    folder = write_domain(tmp_path / "few", count=1)
    run = train(source=folder, target=folder / "red" / "0.png", method="fixbi", tensorboard=True)
    text = " ".join(run.metrics["warnings"])
    assert "only one source image" in text and "also in the source" in text
    assert len(read_csv(run.directory.predictions)) == 1
    assert b"threshold_td" in next((run.path / "tensorboard" / "fixbi").iterdir()).read_bytes()


@once
def test_images_in_memory_and_in_tfds_train_like_their_files(train, studio, tmp_path, monkeypatch):
    import tensorflow as tf
    import tensorflow_datasets as tfds
    import torch

    source, target = (read_domain(studio[side]) for side in ("source", "target"))
    x, x_target = (np.stack([read_image(path) for path in d.paths]) for d in (source, target))
    y, names = source.indices(list(COLORS)), list(COLORS)
    features = {"image": tfds.features.Image(), "label": tfds.features.ClassLabel(names=names)}
    tfds.dataset_builders.store_as_tfds_dataset(
        name="squares",
        version="1.0.0",
        config="plain",
        features=tfds.features.FeaturesDict(features),
        split_datasets={"train": [(i, {"image": x[i], "label": y[i]}) for i in range(len(y))]},
        data_dir=tmp_path / "tfds",
    )
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "tfds"))
    channels_first = torch.tensor(x_target / 255).permute(0, 3, 1, 2)
    files = train("files")
    for name, sides in {
        "arrays": ((x, y), tf.data.Dataset.from_tensor_slices(x_target).batch(5)),
        "tfds": ("tfds:squares/plain:train", torch.utils.data.TensorDataset(channels_first)),
    }.items():
        run = train(name, source=sides[0], target=sides[1], class_names=names)
        assert run.class_names == names
        assert_same_weights(files.model, run.model)


@once
def test_predict_and_evaluate_from_a_copy(train, studio, tmp_path):
    run = vda.load_run(shutil.copytree(train().path, tmp_path / "copy"))
    file = Path(studio["target"], "red", "0.png")
    forms = run.predict([file, Image.open(file), np.asarray(Image.open(file))], top_k=9)
    assert [each.label for each in forms] == ["red"] * 3
    assert sum(share for _, share in forms[0].top) == pytest.approx(1)
    assert run.predict(file, min_confidence=1.0)[0].label is None
    (tmp_path / "bad.jpg").touch()
    with pytest.warns(UserWarning, match=r"bad\.jpg"):
        assert len(run.predict([tmp_path / "bad.jpg", file])) == 1

    mislabelled = {"red": COLORS["red"], "green": COLORS["blue"]}
    figures = run.evaluate(write_domain(tmp_path / "wrong", haze=60, colors=mislabelled))
    assert (figures["accuracy"], figures["per_class"]["green"]["accuracy"]) == (50, 0)
    assert figures["confusion"] == [[0, 0, 0], [6, 0, 0], [0, 0, 6]]
    with pytest.raises(vda.InputError, match="unknown classes: pink"):
        run.evaluate(write_domain(tmp_path / "odd", colors={"pink": COLORS["red"]}))

    run.directory.config.write_text(json.dumps(run.config | {"format_version": 99}))
    with pytest.raises(vda.InputError, match="newer"):
        vda.load_run(run.path)


@once
def test_a_keras_model_as_backbone_is_left_unchanged(train, studio):
    backbone, original = (keras.saving.load_model(studio["backbone"]) for _ in range(2))
    run = train(backbone=backbone, method="source-only", recipe="paper", steps=2)
    assert_same_weights(backbone, original)
    assert (run.model.get_weights()[0] != original.get_weights()[0]).any()
