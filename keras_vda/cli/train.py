"""`keras-vda train`"""

from keras_vda.cli.console import note_validation
from keras_vda.distribution.cluster import open_cluster
from keras_vda.runs.experiment import Experiment
from keras_vda.runs.run import Run
from keras_vda.runs.training import train_with
from keras_vda.runs.worker import release_workers, serve
from keras_vda.training.progress import ConsoleProgress, Progress
from keras_vda_launcher.settings import TrainSettings


def main(settings: TrainSettings, clustered: bool = False) -> None:
    console = ConsoleProgress()
    with open_cluster(settings.devices, clustered) as cluster:
        if cluster and not cluster.is_chief:
            console.note(
                f"This is process {cluster.share.place}; process 0 reports and writes the run"
            )
            serve(cluster, Experiment(settings, Progress()))
            return
        run = train_with(settings, console)
        if cluster:
            release_workers(cluster)
    _summarize(run, console)


def _summarize(run: Run, console: ConsoleProgress) -> None:
    metrics, method = run.metrics, run.config["method"]
    for warning in metrics["warnings"]:
        if warning not in console.warned:
            console.warn(warning)
    if metrics.get("auto"):
        console.note(f"\n{metrics['auto']['text']}")
    console.note(f"\nReport: {run.directory.report}\n{metrics['verdict']['text']}")
    note_validation(console, run)
    if metrics["target_accuracy"] is None:
        return
    if len(metrics["per_domain"]) > 1:
        for name, figures in metrics["per_domain"].items():
            if figures["accuracy"] is not None:
                console.note(
                    f"  {name}: {figures['accuracy']:.1f} % "
                    f"(source-only {figures['source_only_accuracy']:.1f} %)"
                )
    beside = [f"source-only {metrics['source_only_accuracy']:.1f} %"] * (method != "source-only")
    if metrics["baseline_accuracy"] is not None:
        beside.append(f"starting model {metrics['baseline_accuracy']:.1f} %")
    if "h_score" in metrics:
        beside.append(f"H-score {metrics['h_score']:.1f} %")
    beside.append(f"{run.config['recipe']} recipe")
    beside += ["mean over classes"] * (metrics["metric"] == "mean_class_accuracy")
    console.note(
        f"Target accuracy: {method} {metrics['target_accuracy']:.1f} % ({', '.join(beside)})"
    )
