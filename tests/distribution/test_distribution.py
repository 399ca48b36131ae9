"""Several devices and several processes train what one device trains. `-s` prints the gaps."""

import json
import signal
import sqlite3
from contextlib import closing, nullcontext

import click
import keras
import numpy as np
import pytest
from PIL import Image

import keras_vda as vda
from keras_vda.data.cache import features
from keras_vda.data.feeding.sides import Share
from keras_vda.methods import METHODS
from keras_vda_launcher import commands
from tests.clusters import PATIENCE_S, finished, started
from tests.distribution_probe import fitted
from tests.samples import assert_same_weights, blob_pairs, blobs, mlp, tiny_backbone

once, slow = pytest.mark.once, pytest.mark.slow
ON_TORCH = keras.backend.backend() == "torch"

TOLERANCE = 1e-4
WORKERS = {"cluster": {"worker": ["a:1", "b:1"]}, "task": {"type": "worker", "index": 1}}
TORCHRUN = {"RANK": "0", "WORLD_SIZE": "2"}
# `keras-vda` without the slow report. It signals itself where its first argument says.
PROGRAM = """
import json, signal, sys, keras_vda_launcher, keras_vda.reporting.page as page
from keras_vda.training.stepping import Stepper
page.render_report = lambda *_: ""
stage, step, number = json.loads(sys.argv.pop(1))
end = Stepper.on_train_batch_end
def on_train_batch_end(self, batch, logs):
    if self.stage.name == stage and self.step >= step:
        signal.raise_signal(number)
    end(self, batch, logs)
Stepper.on_train_batch_end = on_train_batch_end
keras_vda_launcher.main()
"""


def command(settings, stop=(None, 0, 0), **more):
    flags = [f"--{key.replace('_', '-')}={value}" for key, value in (settings | more).items()]
    return ["-c", PROGRAM, json.dumps(stop), "train", *flags]


def gap(first, second):
    pairs = zip(first.model.get_weights(), second.model.get_weights(), strict=True)
    return max(float(np.abs(a - b).max()) for a, b in pairs)


def train(settings, out):
    return vda.train(**settings, out=out, progress=vda.Progress())


@pytest.fixture(scope="module")
def tints(tmp_path_factory):
    """Five classes of colour that overlap, so that confusion and thresholds have work to do."""
    folder, rng = tmp_path_factory.mktemp("tints"), np.random.default_rng(0)
    colors = rng.uniform(60, 180, (5, 3))
    for domain, haze in {"source": 0, "target": 25}.items():
        for row in range(150):
            pixels = rng.normal(rng.normal(colors[row % 5] + haze, 15), 25, (16, 16, 3))
            file = folder / domain / str(row % 5) / f"{row}.png"
            file.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels.clip(0, 255).astype("uint8")).save(file)
    keras.utils.set_random_seed(0)
    tiny_backbone().save(folder / "backbone.keras")
    places = {"source": "source", "target": "target", "backbone": "backbone.keras"}
    return {key: str(folder / name) for key, name in places.items()} | {"image_size": 16}


def check_fit(tmp_path, mode, cases):
    mode = "cluster" if ON_TORCH else mode  # there each device has a process
    files = [tmp_path / f"{place}.npz" for place in range(1 + (mode == "cluster"))]
    finished(*(["-m", "tests.distribution_probe", file, mode, *cases] for file in files))
    expected = {key: value for case in cases for key, value in fitted(case, nullcontext).items()}
    for found in map(np.load, files):
        assert set(found) == set(expected)
        for key, value in expected.items():
            np.testing.assert_allclose(found[key], value, atol=TOLERANCE, rtol=0, err_msg=key)


def test_fit_on_two_devices(tmp_path):
    check_fit(tmp_path, "devices", ["mcc"])


@slow
def test_every_method_on_two_devices(tmp_path):
    check_fit(tmp_path, "devices", [*METHODS, "mcc+bsp", "fixbi:paper", "mcc:scaled"])


@slow
def test_fit_in_two_processes(tmp_path):
    check_fit(tmp_path, "cluster", ["mcc:weighted", "fixbi"])


@pytest.mark.skipif(keras.backend.backend() != "jax", reason="the slow tests do the others")
def test_two_processes_train_the_run_of_one(studio, tmp_path, no_report):
    settings = studio | {"steps": 4}
    finished(*[command(settings, out=tmp_path / "run")] * 2)
    assert gap(train(settings, tmp_path / "alone"), vda.load_run(tmp_path / "run")) < TOLERANCE


@slow
@pytest.mark.parametrize("method", ["mcc", "fixbi", "auto"])
def test_the_fast_recipe_ends_with_the_same_weights(tints, tmp_path, method, no_report):
    settings = tints | {"method": method, "steps": 60}
    alone = train(settings, tmp_path / "alone")
    finished(command(settings, devices=2, out=tmp_path / "devices", cache_dir=tmp_path / "c"))
    # As on two machines, neither process can rely on the other's files.
    finished(
        command(settings, out=tmp_path / "processes", cache_dir=tmp_path / "c0"),
        command(settings, out=tmp_path / "unused", cache_dir=tmp_path / "c1"),
    )
    runs = {name: vda.load_run(tmp_path / name) for name in ("devices", "processes")}
    gaps = {name: gap(alone, run) for name, run in runs.items()}
    print(f"\n{method}: {gaps}")
    assert max(gaps.values()) < TOLERANCE
    assert all(run.config == alone.config for run in runs.values())
    assert not (tmp_path / "unused").exists()
    with closing(sqlite3.connect(next(tmp_path.glob("c1/features/*")))) as cache:
        assert cache.execute("SELECT count(*) FROM features").fetchone() == (300,)


@slow
def test_the_chief_alone_trains_autos_small_network(studio, tmp_path, no_report):
    settings = studio | {"method": "auto", "recipe": "finetune", "steps": 2}
    finished(*[command(settings, out=tmp_path / "run")] * 2)
    assert gap(train(settings, tmp_path / "alone"), vda.load_run(tmp_path / "run")) < 1e-2


@slow
def test_a_backbones_batch_norm_is_global(tints, tmp_path, no_report):
    settings = tints | {"method": "source-only", "recipe": "finetune", "steps": 10}
    settings |= {"select": "source_accuracy"}
    alone = train(settings, tmp_path / "alone")
    finished(*[command(settings, out=tmp_path / "run")] * 2)
    run = vda.load_run(tmp_path / "run")
    print(f"\nfinetune: {gap(alone, run)}")
    assert gap(alone, run) < TOLERANCE
    assert run.metrics["selected_step"] == alone.metrics["selected_step"]
    assert run.metrics["target_accuracy"] == alone.metrics["target_accuracy"]


@slow
def test_a_run_survives_a_kill_a_stop_and_another_number_of_devices(tints, tmp_path, no_report):
    settings, out = tints | {"method": "mcc", "steps": 60}, tmp_path / "run"
    usual = command(settings, out=out)
    with started(command(settings, ("source-only", 30, signal.SIGKILL), out=out), usual) as both:
        outputs = [process.communicate(timeout=PATIENCE_S)[0] for process in both]
        assert both[0].returncode == -signal.SIGKILL and both[1].returncode, outputs
    stopping = command(settings, ("mcc", 20, signal.SIGTERM), out=out)
    chief, _ = finished(usual, stopping, status=128 + signal.SIGTERM)
    assert "Resuming source-only at step" in chief and "Traceback" not in chief
    resumed, alone = train(settings, out), train(settings, tmp_path / "alone")
    print(f"\nresumed: {gap(alone, resumed)}")
    assert 60 + 20 <= resumed.metrics["resumed_from_step"] < 2 * 60
    assert gap(alone, resumed) < TOLERANCE


@slow
def test_one_process_with_other_images_stops_both(tints, studio, tmp_path):
    chief = command(tints, out=tmp_path / "run")
    for output in finished(chief, command(tints, target=studio["target"]), status=2):
        assert "150 of the chief's images are missing" in output and "Traceback" not in output


@once
def test_shares_make_up_the_batch(studio):
    def rows():
        yield from zip(*blobs(7, seed=3), strict=True)

    stream = type("Rows", (), {"__iter__": lambda self: rows()})()
    folders = [studio["source"], studio["target"]]
    for make in (
        lambda: vda.pair(folders, folders, 6, seed=0, image_size=8, view="random-resized-crop"),
        lambda: vda.pair([blobs(5), stream], blobs(9)[0], 6, seed=0),
    ):
        whole, thirds = make(), [make() for _ in range(3)]
        for step in range(4):
            parts = [pairs.for_training(step, Share(i, 3)) for i, pairs in enumerate(thirds)]
            joined = keras.tree.map_structure(lambda *each: np.concatenate(each), *parts)
            np.testing.assert_equal(joined, whole.for_training(step))


@once
def test_features_left_on_disk_train_the_same_head(studio, tmp_path, monkeypatch, no_report):
    held = train(studio, tmp_path / "held")
    monkeypatch.setattr(features, "MAX_HELD_BYTES", 0)
    monkeypatch.setattr("keras_vda.data.cache.vectors.ROWS_PER_QUERY", 5)
    monkeypatch.setattr("keras_vda.training.inference.HEAD_BATCH_SIZE", 7)
    read = train(studio, tmp_path / "read")
    assert_same_weights(held.model, read.model)
    assert held.directory.predictions.read_text() == read.directory.predictions.read_text()


@pytest.mark.skipif(not ON_TORCH, reason="only torch needs a process for each device")
def test_torch_refuses_processes_that_would_each_train_alone(studio, monkeypatch):
    with pytest.raises(vda.InputError, match="jax or the tensorflow"):
        vda.train(**studio, devices=2)
    model = vda.MCC(mlp())
    model.compile()
    for name, value in TORCHRUN.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(vda.InputError, match="init_process_group"):
        model.fit(blob_pairs())


@pytest.mark.skipif(ON_TORCH, reason="torch starts processes instead")
def test_devices_that_are_not_there_are_refused(studio):
    keras.ops.ones(1)
    with pytest.raises(vda.InputError, match="999 devices were asked for"):
        vda.train(**studio, devices=999)


@once
@pytest.mark.parametrize(
    ("flags", "variables", "message"),
    [
        ("--backend=torch", TORCHRUN, "MASTER_ADDR"),
        ("--backend=torch", {"TF_CONFIG": json.dumps(WORKERS)}, "MASTER_ADDR"),
        ("--backend=jax", TORCHRUN, "KERAS_DISTRIBUTION_PROCESS_ID"),
        ("--backend=jax", {"TF_CONFIG": json.dumps(WORKERS)}, "KERAS_DISTRIBUTION_PROCESS_ID"),
        ("--backend=jax", {"KERAS_DISTRIBUTION_NUM_PROCESSES": "2"}, "HOST:PORT"),
        ("--backend=tensorflow", {"TF_CONFIG": "{"}, "TF_CONFIG must"),
        ("--backend=tensorflow --devices=2", {"TF_CONFIG": json.dumps(WORKERS)}, "Leave out"),
        ("--devices=0", {}, "all or a number"),
    ],
)
def test_the_command_refuses_at_once(flags, variables, message, monkeypatch):
    monkeypatch.setattr("os.environ", dict(variables))
    with pytest.raises(click.ClickException, match=message) as refusal:
        commands.main(["train", "--task=A-W", *flags.split()], standalone_mode=False)
    assert refusal.value.exit_code == 2
