"""`keras-vda evaluate`"""

from pathlib import Path

from keras_vda.files import Written, write_json
from keras_vda.reporting.metrics import commonest_confusions
from keras_vda.runs.outputs import check_output
from keras_vda.runs.run import load_run
from keras_vda.training.progress import ConsoleProgress


def main(
    run: Path,
    labelled: tuple[str, ...],
    out: Path | None,
    root: str | None,
    strict: bool | None,
    overwrite: bool,
    **columns: str | None,
) -> None:
    loaded, console = load_run(run), ConsoleProgress()
    if out:
        check_output(out, labelled, overwrite)
    figures = loaded.evaluate(list(labelled), root, bool(strict), console, **columns)
    width = max(len(name) for name in figures["per_class"])
    for name, own in figures["per_class"].items():
        console.note(f"{name:<{width}}  {own['accuracy']:5.1f} % of {own['images']}")
    if confusions := commonest_confusions(figures["confusion"], figures["classes"]):
        console.note("\nMost often confused:")
    for true, predicted, count in confusions:
        console.note(f"  {true} taken for {predicted}: {count}")
    console.note(
        f"\nAccuracy: {figures['accuracy']:.1f} % of {figures['images']} images "
        f"(balanced {figures['mean_class_accuracy']:.1f} %)"
    )
    low, high = figures["accuracy_interval"]
    console.note(f"95 % interval: {low:.1f} to {high:.1f} %, if the images were drawn at random")
    if "h_score" in figures:
        console.note(f"H-score of known and unknown classes: {figures['h_score']:.1f} %")
    if out:
        write_json(out, figures)
        Written().add(out)
