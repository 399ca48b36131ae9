"""`keras-vda train`"""

from keras_vda.cli.console import summarize
from keras_vda.distribution.cluster import open_cluster
from keras_vda.runs.experiment import Experiment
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
    summarize(console, run)
