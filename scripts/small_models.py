"""Measures `distill` and `export --int8`, as a Markdown table. Repeat it to resume.

Each fold keeps another third of the target from both the teacher and the student, and scores them
on that. --data-dir is as for auto_accuracy.py. It needs the tensorflow backend.
"""

import json
import time
from collections import Counter
from collections.abc import Callable
from itertools import product
from pathlib import Path

import click
import numpy as np
from cases.catalogue import OFFICE, Case

import keras_vda as vda
from keras_vda.common import Array, Config
from keras_vda.data.images.views import load_pixels
from keras_vda.data.tasks import images_of
from keras_vda.files import write_csv, write_json
from keras_vda.runs.derived import Parent
from keras_vda.runs.export import FORMATS, export_run
from keras_vda.runs.stored import StoredRun
from keras_vda.training.progress import Progress

CASES = {
    "A-W": Case(OFFICE, "amazon", "webcam"),
    "aerial": Case("aerial", "ucm", "aid"),
    "blood": Case("blood_cells", "pbc", "jtsc"),
    "tiles": Case("magnetic_tiles", "bright", "dim"),
}
FOLDS = 3
EXPORTS = [(name, int8) for name in ("onnx", "litert") for int8 in (False, True)]
TIMED_IMAGES = 20


@click.command(help=__doc__)
@click.option("--data-dir", envvar="KERAS_VDA_DATA", required=True, type=click.Path(path_type=Path))
@click.option("--out", default="runs/small", type=click.Path(path_type=Path))
@click.option("--case", "names", multiple=True, type=click.Choice(list(CASES)))
@click.option("--folds", default=FOLDS, type=click.IntRange(1, FOLDS), help="Each has its seed.")
def main(data_dir: Path, out: Path, names: tuple[str, ...], folds: int) -> None:
    for name in names or CASES:
        for seed in range(folds):
            Fold(CASES[name], data_dir.absolute(), out / f"{name}-{seed}", seed).measure()
    print_table(out)
    print_losses(out)


class Fold:
    """Keeps each model's figures in a file of its own."""

    def __init__(self, case: Case, data_dir: Path, folder: Path, seed: int) -> None:
        self.folder, self.seed = folder, seed
        source, target = case.listings(data_dir, None, 0)  # by class, and shuffled within each
        self.unseen = target[seed::FOLDS]
        seen = [(path, "") for row, (path, _) in enumerate(target) if row % FOLDS != seed]
        for name, rows in {"source": source, "seen": seen, "unseen": self.unseen}.items():
            write_csv(folder / f"{name}.csv", [("path", "label"), *rows])

    def measure(self) -> None:
        self.keep("teacher", self.teacher)
        self.keep("student", self.student)
        for name, int8 in EXPORTS:
            self.keep(f"student {name}{' int8' * int8}", self.exported, name, int8)
        if not any(self.folder.parent.glob("*/teacher onnx.json")):  # all cost the same
            self.keep("teacher onnx", self.exported_teacher)

    def keep(self, title: str, measure: Callable[..., Config], *arguments: object) -> None:
        if not (file := self.folder / f"{title}.json").exists():
            started = time.process_time()
            figures = measure(*arguments) | {"cpu_seconds": round(time.process_time() - started)}
            write_json(file, figures)
            print(self.folder.name, title, figures, flush=True)

    def teacher(self) -> Config:
        source, target = (self.folder / f"{name}.csv" for name in ("source", "seen"))
        run = vda.train(source, target, seed=self.seed, out=self.folder / "teacher")
        parent = Parent(run, None, Progress())  # which reads cached features
        task = parent.task(parent.request(self.folder / "unseen.csv").without("source"))
        found = parent.predictor(task).probabilities(parent.trained, images_of(task.targets))
        return self.scored(run, found, run.directory.model)

    def student(self) -> Config:
        teacher = vda.load_run(self.folder / "teacher")
        run = teacher.distill(out=self.folder / "student", seed=self.seed)
        found = run.model.predict(self.pixels(run), verbose=0)
        agreement = run.metrics["distillation"]["agreement"]
        return self.scored(run, found, run.directory.model) | {"agreement": agreement}

    def exported(self, name: str, int8: bool) -> Config:
        run = StoredRun(self.folder / "student")
        path = self.folder / f"student{'-int8' * int8}{FORMATS[name].suffix}"
        try:
            export = export_run(run, path, overwrite=True, int8=int8)
        except vda.InputError as error:
            return {"refused": str(error)}
        found, milliseconds = on_one_thread(path, self.pixels(run))
        figures = self.scored(run, found, path) | {"milliseconds": milliseconds}
        return figures | ({"agreement": export.int8.agreement} if export.int8 else {})

    def exported_teacher(self) -> Config:
        run = StoredRun(self.folder / "teacher")
        path = export_run(run, self.folder / "teacher.onnx", overwrite=True).path
        _, milliseconds = on_one_thread(path, self.pixels(run)[:TIMED_IMAGES])
        return {"megabytes": path.stat().st_size / 1e6, "milliseconds": milliseconds}

    def pixels(self, run: StoredRun) -> Array:
        return load_pixels([path for path, _ in self.unseen], run.config["image_size"])

    def scored(self, run: StoredRun, probabilities: Array, file: Path) -> Config:
        answers = np.array(run.class_names)[probabilities.argmax(axis=1)]
        return {
            "images": len(answers),
            "correct": int((answers == [label for _, label in self.unseen]).sum()),
            "found": Counter(
                a for a, (_, y) in zip(answers.tolist(), self.unseen, strict=True) if a == y
            ),
            "confidence": round(float(probabilities.max(axis=1).mean()), 3),
            "megabytes": file.stat().st_size / 1e6,
        }


def on_one_thread(path: Path, pixels: Array) -> tuple[Array, float]:
    """The probabilities, and the median CPU time of an image in milliseconds."""
    predict = _onnx(path) if path.suffix == ".onnx" else FORMATS["litert"].load(path)
    outputs, ends = [], [time.process_time()]
    for image in pixels:
        outputs.append(predict(image[None]))
        ends.append(time.process_time())
    return np.concatenate(outputs), round(1000 * float(np.median(np.diff(ends))), 2)


def _onnx(path: Path) -> Callable[[Array], Array]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    return lambda pixels: session.run(None, {"pixels": pixels})[0]


def print_table(out: Path) -> None:
    print("| Model | MB | ms |", " | ".join(CASES), "|\n" + "|---" * (3 + len(CASES)) + "|")
    for title in sorted({file.stem for file in out.glob("*/*.json")}):
        by_case = [
            [json.loads(file.read_bytes()) for file in out.glob(f"{name}-*/{title}.json")]
            for name in CASES
        ]
        cells = [title]
        for key in ("megabytes", "milliseconds"):
            values = [each[key] for folds in by_case for each in folds if key in each]
            cells.append(f"{np.median(values):.1f}" if values else "")
        for folds in by_case:
            correct, images = (sum(f.get(key, 0) for f in folds) for key in ("correct", "images"))
            cells.append(f"{100 * correct / images:.1f}" if images else "")
        print("|", " | ".join(cells), "|")


def print_losses(out: Path) -> None:
    """Of the int8 exports that were kept, against the same folds' float ones."""
    for name, format_name in product(CASES, ("onnx", "litert")):
        files = sorted(out.glob(f"{name}-*/student {format_name} int8.json"))
        kept = [file for file in files if "found" in json.loads(file.read_bytes())]
        if not files:
            continue
        small, whole = (
            [json.loads(file.with_stem(stem).read_bytes()) for file in kept]
            for stem in (f"student {format_name} int8", f"student {format_name}")
        )
        after, before = (
            sum((Counter(f["found"]) for f in each), Counter()) for each in (small, whole)
        )
        loss = 100 * (before.total() - after.total()) / max(sum(f["images"] for f in small), 1)
        by_class = ", ".join(f"{y} {count} to {after[y]}" for y, count in sorted(before.items()))
        print(f"- {name}, {format_name}: {len(kept)} of {len(files)} kept, {loss:.1f} points lost.")
        print(f"  Images found: {by_class}")


if __name__ == "__main__":
    main()
