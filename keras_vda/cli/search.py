"""`keras-vda search`"""

from keras_vda.cli.console import note_validation, repeat_warnings
from keras_vda.search.directory import ACCURACY_COLUMN, START
from keras_vda.search.searching import tune_with
from keras_vda.training.plan import AUTO, REFERENCE
from keras_vda.training.progress import StudyProgress
from keras_vda_launcher.settings import SearchSettings


def main(settings: SearchSettings) -> None:
    console = StudyProgress()
    search = tune_with(settings, console)
    if search is None:
        return
    repeat_warnings(console, search.run)
    best, (unadapted, defaults, *_) = search.best, search.trials
    title = REFERENCE if best is unadapted else f"trial {best['trial']}"
    console.note(f"\nReport: {search.directory.report}\nSettings: {search.directory.best_config}")
    console.note(f"Model: {search.run.path}")
    rivals = {f"Chosen: {title}": best, "The defaults": defaults}
    rivals |= {} if best is unadapted else {"Source-only": unadapted}
    titles = {START: "The starting model", AUTO: AUTO}
    rivals |= {titles[row["trial"]]: row for row in search.trials if row["trial"] in titles}
    for name, row in rivals.items():
        score = row["status"] if row["score"] is None else f"{search.objective} {row['score']:.4f}"
        score = "the default of `train`, is usually better" if name == AUTO else score
        truth = row[ACCURACY_COLUMN]
        beside = "" if truth is None else f" (true accuracy {truth:.1f} %, not used for the choice)"
        console.note(f"{name}, {score}{beside}")
    note_validation(console, search.run)
