"""`keras-vda export`"""

from pathlib import Path

from keras_vda.runs.run import load_run

RESIZING = {
    "square": "bicubically, to a square",
    "center-crop": "bilinearly to a square 256/224 times as wide, of which you take the centre",
}


def main(run: Path, format: str | None, out: Path, overwrite: bool) -> None:
    loaded = load_run(run)
    print("Converting the model and checking the result", flush=True)
    export = loaded.export(out, format, overwrite)
    size = loaded.config["image_size"]
    print(f"Wrote {export.path} and {export.classes}")
    print(f"Input: float32 (batch, {size}, {size}, 3), RGB in 0-255. Output: class probabilities.")
    print(f"Resize images to that as the run did: {RESIZING[loaded.config['view']]}.")
    print(f"In its own runtime it agrees with the run to {export.difference:.1e}.")
