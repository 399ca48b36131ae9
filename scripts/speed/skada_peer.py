"""skada's MCC on the same head and rows. It has no FixBi, and no input from files."""

import time

import numpy as np
import torch
from skada.deep import MCC
from skorch.callbacks import Callback

from speed import torch_networks
from speed import workload as w
from speed.workload import Marks, Workload


def head_training(work: Workload) -> Marks:
    marks = [time.time()]

    class Clock(Callback):
        def on_epoch_end(self, *_: object, **__: object) -> None:
            marks.append(time.time())

    # Repeated, so that an epoch has as many steps as the others' round.
    source, labels, target = (
        np.resize(x, (w.HEAD_STEPS * w.HEAD_BATCH, *x.shape[1:])) for x in w.cached_features()
    )
    model = MCC(
        _Head(),
        layer_name="layers.2",
        T=2.5,
        batch_size=w.HEAD_BATCH,
        max_epochs=1 + work.rounds,
        train_split=None,
        optimizer__momentum=0.9,
        callbacks=[Clock()],
        device="cuda" if torch.cuda.is_available() else "cpu",
        verbose=0,
    )
    domains = np.repeat([1, -1], len(source))
    model.fit(np.concatenate([source, target]), np.tile(labels, 2), sample_domain=domains)
    return marks


class _Head(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = torch_networks.head(w.FEATURE_WIDTH, 256)

    def forward(self, x: torch.Tensor, sample_weight: object = None) -> torch.Tensor:
        return self.layers(x)


if __name__ == "__main__":
    w.serve({"head_training": head_training})
