"""`keras-vda search`"""

from keras_vda.cli.console import note_validation
from keras_vda.common import Config
from keras_vda.runs.plan import REFERENCE
from keras_vda.runs.progress import StudyProgress
from keras_vda.search import tune
from keras_vda.search.results import ACCURACY_COLUMN


def main(settings: Config) -> None:
    console = StudyProgress()
    search = tune(**settings, progress=console)
    if search is None:
        return
    best, (unadapted, defaults, *_) = search.best, search.trials
    title = REFERENCE if best is unadapted else f"trial {best['trial']}"
    console.note(f"\nReport: {search.directory.report}\nSettings: {search.directory.best_config}")
    console.note(f"Model: {search.run.path}")
    rivals = {f"Chosen: {title}": best, "The defaults": defaults}
    rivals |= {} if best is unadapted else {"Source-only": unadapted}
    for name, row in rivals.items():
        score = row["status"] if row["score"] is None else f"{search.objective} {row['score']:.4f}"
        truth = row[ACCURACY_COLUMN]
        beside = "" if truth is None else f" (true accuracy {truth:.1f} %, not used for the choice)"
        console.note(f"{name}, {score}{beside}")
    note_validation(console, search.run)
