import pytest

import keras_vda as vda


@pytest.fixture
def train(studio, tmp_path, no_report):
    def train(out="run", **changes):
        usual = {"out": tmp_path / out, "progress": vda.Progress(), "method": None}
        return vda.train(**studio | usual | changes)

    return train
