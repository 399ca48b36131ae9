"""Writes a classifier for other runtimes, and keeps it only if it predicts the same there."""

import contextlib
import importlib.util
import io
import json
import logging
import os
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np
from PIL import Image

from keras_vda.backends import backend
from keras_vda.common import Array
from keras_vda.errors import InputError, check_choice
from keras_vda.files import remove_partial, replacing, write_atomically
from keras_vda.networks.surgery import clone, policies_within
from keras_vda.runs import quantization
from keras_vda.runs.onnx_graph import weights_file, write_onnx
from keras_vda.runs.outputs import check_no_runs_file
from keras_vda.runs.stored import StoredRun
from keras_vda.runs.thresholds import Rule, Rules, decided, rules_in

TOLERANCE = 1e-3  # in probability
SAVED_MODEL = "saved_model.pb"
PROBE_GRIDS = (2, 7, 30)
RESIZING = {
    "square": "bicubically, to a square",
    "center-crop": "bilinearly to a square 256/224 times as wide, of which you take the centre",
}

Predict = Callable[[Array], Array]


class Export(NamedTuple):
    path: Path
    classes: Path
    difference: float  # the largest, in probability, from the run's own model, before any int8
    int8: quantization.Quantization | None = None


class Format(NamedTuple):
    suffix: str
    backends: tuple[str, ...]
    packages: tuple[str, ...]
    write: Callable[[keras.Model, Path, dict[str, str]], None]  # only ONNX keeps the metadata
    load: Callable[[Path], Predict]
    quantize: Callable[[keras.Model, Path, Array, Path], None] | None = None


def export_run(
    run: StoredRun,
    path: str | os.PathLike[str],
    format_name: str | None = None,
    overwrite: bool = False,
    int8: bool = False,
    target: Any = None,
    threshold: Rules = None,
) -> Export:
    rules = rules_in(threshold, run.class_names, "--threshold")
    if target is not None and not int8:
        raise InputError("--target gives the images that calibrate --int8. Add that flag.")
    place = Path(path) if Path(path).name else Path(path).absolute()
    load_sample = (lambda: quantization.target_sample(run, target)) if int8 else None
    return export_model(
        lambda: _deciding(run.model, rules) if rules else run.model,
        run.class_names,
        place,
        format_name,
        overwrite,
        load_sample,
        run.config["view"],
    )


def _deciding(model: keras.Model, rules: list[Rule]) -> keras.Model:
    return keras.Model(model.input, decided(model.output, rules, keras.ops), name=model.name)


def export_model(
    load_model: Callable[[], keras.Model],
    class_names: list[str],
    path: Path,
    format_name: str | None = None,
    overwrite: bool = False,
    load_sample: Callable[[], quantization.Sample] | None = None,
    view: str = "square",
) -> Export:
    """With `load_sample`, which gives real images, the export is in int8."""
    check_no_runs_file(path)
    by_suffix = {each.suffix: name for name, each in FORMATS.items()}
    format_name = format_name or by_suffix.get(path.suffix.lower(), "savedmodel")
    check_choice("format", format_name, FORMATS)
    target = FORMATS[format_name]
    if load_sample and not target.quantize:
        raise InputError(f"--int8 is for the formats onnx and litert, not for {format_name}.")
    _check_request(format_name, path, overwrite)
    stem = path.name.removesuffix(FORMATS[format_name].suffix)
    classes, listing = path.with_name(f"{stem}.classes.txt"), "".join(f"{n}\n" for n in class_names)
    _check_class_list(classes, listing, path, stem)
    sample = load_sample() if load_sample else None
    if sample and format_name != "onnx":
        sample = sample._replace(calibration=sample.calibration[:0])
    model, int8 = load_model(), None
    if format_name != "keras" and set(policies_within(model)) != {"float32"}:
        model = clone(model, "float32")  # the converters lack kernels for 16 bits
    size = model.inputs[0].shape[1]
    probes = _probe_images(size)
    metadata = {"classes": json.dumps(class_names), "image_size": str(size), "view": view}
    metadata["input"] = f"RGB in 0-255, resized {RESIZING[view]}"
    remove_partial(path)
    # A GPU would round the model's products, and the runtimes that check an export would not.
    with backend.exactly(), _with_class_list(path, classes, listing) as scratch:
        expected = model.predict_on_batch(probes)
        with _converting(format_name):
            target.write(model, scratch, metadata)
            difference = float(np.abs(target.load(scratch)(probes) - expected).max())
        if not difference <= TOLERANCE:
            raise InputError(
                f"The {format_name} export differs from the run by {difference:.2g} in "
                "probability, so it was not kept. Try another --format."
            )
        if sample and target.quantize:
            exported = scratch.rename(scratch.with_stem(f"{scratch.stem}-float"))
            with _converting(f"{format_name} in int8"):
                target.quantize(model, exported, sample.calibration, scratch)
                int8 = quantization.compare(target.load, exported, scratch, sample, class_names)
            weights_file(scratch).unlink(missing_ok=True)  # the float model's
    return Export(path, classes, difference, int8)


@contextlib.contextmanager
def _with_class_list(path: Path, classes: Path, listing: str) -> Iterator[Path]:
    """As `replacing`. Wherever it is stopped, no model is left beside another's class list."""

    def identity() -> int | None:
        file = path / SAVED_MODEL if path.is_dir() else path
        return file.stat().st_ino if file.exists() else None

    before, old = identity(), classes.read_bytes() if classes.exists() else None
    try:
        with replacing(path) as scratch:
            yield scratch
            if old != listing.encode(errors="backslashreplace"):
                classes.unlink(missing_ok=True)
            if weights_file(scratch).exists():
                path.unlink(missing_ok=True)
                weights_file(scratch).replace(weights_file(path))
    finally:
        if not classes.exists() and (content := old if identity() == before else listing):
            write_atomically(classes, content)


@contextlib.contextmanager
def _converting(name: str) -> Iterator[None]:
    """Silences the converters, which narrate their work, and words their failures."""
    logging.disable(logging.ERROR)
    try:
        with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
            yield
    except (OSError, InputError):
        raise
    except Exception as error:  # each converter and runtime has its own
        raise InputError(
            f"This model cannot be exported as {name}: {error!s:.400}\nTry another --format."
        ) from error
    finally:
        logging.disable(logging.NOTSET)


def _check_request(name: str, path: Path, overwrite: bool) -> None:
    target, current = FORMATS[name], keras.backend.backend()
    if current not in target.backends:
        raise InputError(
            f"The {current} backend cannot write {name}. Export with --backend "
            f"{target.backends[0]}, which opens a run from any backend."
        )
    if missing := [each for each in target.packages if importlib.util.find_spec(each) is None]:
        raise InputError(
            f"Exporting {name} needs the `{name}` extra of keras-vda: "
            f"pip install {' '.join(missing)}"
        )
    if path.suffix != target.suffix and target.suffix:
        raise InputError(f"The name of a {name} export must end in {target.suffix}; got {path}.")
    if path.exists() and path.is_dir() == bool(target.suffix):
        kind = "folder" if path.is_dir() else "file"
        raise InputError(f"{path} is a {kind}, and no {name} export. Choose a new name.")
    is_export = (path / SAVED_MODEL).exists() or (path / "variables/variables.index").exists()
    if path.is_dir() and any(path.iterdir()) and not is_export:
        raise InputError(f"{path} is a folder with other things in it. Choose a new name.")
    is_empty_folder = path.is_dir() and not any(path.iterdir())
    if path.exists() and not is_empty_folder and not overwrite:
        raise InputError(f"{path} exists. Choose another name, or add --overwrite.")


def _check_class_list(classes: Path, listing: str, path: Path, stem: str) -> None:
    """Exports that differ only in their extensions share this file."""
    if not classes.exists() or classes.read_text("utf-8", "replace") == listing:
        return
    alike = (path.with_name(stem + each.suffix) for each in FORMATS.values())
    others = [each for each in alike if each.exists() and each != path]
    if others or not path.exists():
        owner = f", those of {others[0]}" if others else ""
        raise InputError(f"{classes} lists other classes{owner}. Give this export another name.")


def _probe_images(size: int) -> Array:
    """Coarse to fine colour fields: real images would saturate the softmax and hide errors."""
    rng = np.random.default_rng(0)
    fields = [
        Image.fromarray(rng.integers(256, size=(n, n, 3), dtype="uint8")) for n in PROBE_GRIDS
    ]
    return np.stack([np.asarray(field.resize((size, size)), "float32") for field in fields])


def _load_keras(path: Path) -> Predict:
    return keras.saving.load_model(path).predict_on_batch


def _load_saved_model(path: Path) -> Predict:
    import tensorflow as tf

    loaded = tf.saved_model.load(str(path))  # its functions do not keep its variables alive
    return lambda pixels: loaded.serve(pixels).numpy()


def _load_onnx(path: Path) -> Predict:
    import onnxruntime

    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return lambda pixels: session.run(None, {"pixels": pixels})[0]


def _load_litert(path: Path) -> Predict:
    from ai_edge_litert.interpreter import Interpreter

    runner = Interpreter(str(path)).get_signature_runner()
    (name,) = runner.get_input_details()
    return lambda pixels: np.array(*runner(**{name: pixels}).values())


FORMATS = {
    "keras": Format(
        ".keras",
        ("tensorflow", "jax", "torch"),
        (),
        lambda model, path, _: model.save(path),
        _load_keras,
    ),
    "savedmodel": Format(
        "",
        ("tensorflow",),
        (),
        lambda model, path, _: model.export(str(path), "tf_saved_model", verbose=False),
        _load_saved_model,
    ),
    "onnx": Format(
        ".onnx",
        ("tensorflow",),
        ("tf2onnx", "onnxruntime"),
        write_onnx,
        _load_onnx,
        quantization.quantize_onnx,
    ),
    "litert": Format(
        ".tflite",
        ("tensorflow",),
        ("ai_edge_litert",),
        lambda model, path, _: model.export(str(path), "litert", verbose=False),
        _load_litert,
        quantization.quantize_litert,
    ),
}
