"""Run on each backend by `test_parity.py`: one step of each saved model, and saved features."""

import sys
from pathlib import Path

import keras
import numpy as np

from keras_vda.networks import load_backbone
from tests.samples import blob_pairs, without_dropout

folder, results = Path(sys.argv[1]), {}
for file in folder.glob("*.keras"):
    model = without_dropout(keras.saving.load_model(file))
    model.compile(keras.optimizers.SGD(0.5))
    model.step.assign(1)
    logs = model.train_on_batch(*blob_pairs().at_step(0), return_dict=True)
    results |= {f"{file.stem} {name}": value for name, value in logs.items()}
    results |= {f"{file.stem} weight {i}": value for i, value in enumerate(model.get_weights())}
pixels = np.random.default_rng(0).uniform(0, 255, (2, 56, 56, 3)).astype("float32")
results["features"] = load_backbone(sys.argv[2], 56).predict_on_batch(pixels)
np.savez(folder / keras.backend.backend(), **results)
