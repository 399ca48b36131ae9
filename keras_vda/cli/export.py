"""`keras-vda export`"""

from collections.abc import Sequence
from pathlib import Path

from keras_vda.runs.export import RESIZING, export_run
from keras_vda.runs.quantization import Quantization
from keras_vda.runs.stored import StoredRun


def main(
    run: Path,
    format: str | None,
    out: Path,
    overwrite: bool,
    int8: bool,
    target: Sequence[str],
    threshold: Sequence[str] = (),
) -> None:
    loaded = StoredRun(run)
    print("Converting the model and checking the result", flush=True)
    export = export_run(loaded, out, format, overwrite, int8, list(target) or None, threshold)
    size = loaded.config["image_size"]
    print(f"Wrote {export.path} and {export.classes}")
    output = "scores, of which the highest is the decision" if threshold else "class probabilities"
    print(f"Input: float32 (batch, {size}, {size}, 3), RGB in 0-255. Output: {output}.")
    print(f"Resize images to that as the run did: {RESIZING[loaded.config['view']]}.")
    if export.int8:
        _describe(export.int8)
    else:
        print(f"In its own runtime it agrees with the run to {export.difference:.1e}.")


def _describe(int8: Quantization) -> None:
    if int8.calibration_images:
        print(f"It was calibrated on {int8.calibration_images} target images.")
    else:
        print("It scales its activations as it runs, so it needs no calibration.")
    print(
        f"Agreement with the float model: {int8.agreement:.1f} % of {int8.compared_images} "
        "views of the target."
    )
    print(f"Size: {int8.megabytes:.1f} MB (float {int8.float_megabytes:.1f} MB).")
    print(
        f"Speed on this machine: {int8.milliseconds:.1f} ms an image "
        f"(float {int8.float_milliseconds:.1f} ms)."
    )
