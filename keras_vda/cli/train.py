"""`keras-vda train`"""

from keras_vda.cli.console import note_validation
from keras_vda.common import Config
from keras_vda.runs.progress import ConsoleProgress
from keras_vda.runs.training import train


def main(settings: Config) -> None:
    console = ConsoleProgress()
    run = train(**settings, progress=console)
    metrics, method = run.metrics, run.config["method"]
    for warning in metrics["warnings"]:
        if warning not in console.warned:
            console.warn(warning)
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
    beside.append(f"{run.config['recipe']} recipe")
    beside += ["mean over classes"] * (metrics["metric"] == "mean_class_accuracy")
    console.note(
        f"Target accuracy: {method} {metrics['target_accuracy']:.1f} % ({', '.join(beside)})"
    )
