import keras
import numpy as np
import pytest

import keras_vda as vda
from tests.samples import blobs, mlp, write_domain


def numbered(count, first=0):
    ids = np.arange(first, first + count)
    return np.stack([ids, -ids], axis=1).astype("float32"), ids % 3


class Batches(keras.utils.PyDataset):
    def __init__(self, *arrays):
        super().__init__()
        self.arrays = arrays

    def __len__(self):
        return -(-len(self.arrays[0]) // 4)

    def __getitem__(self, i):
        return tuple(array[4 * i : 4 * i + 4] for array in self.arrays)


def tf_data(*arrays):
    tf = pytest.importorskip("tensorflow")
    return tf.data.Dataset.from_tensor_slices(arrays if len(arrays) > 1 else arrays[0])


def torch_dataset(*arrays):
    torch = pytest.importorskip("torch")
    return torch.utils.data.TensorDataset(*map(torch.tensor, arrays))


def torch_loader(*arrays):
    return pytest.importorskip("torch").utils.data.DataLoader(torch_dataset(*arrays), 4)


KINDS = {
    "arrays": lambda *arrays: arrays,
    "PyDataset": Batches,
    "tf.data": tf_data,
    "batched tf.data": lambda *arrays: tf_data(*arrays).batch(4, drop_remainder=False),
    "uncounted tf.data": lambda *arrays: tf_data(*arrays).filter(lambda *_: True),
    "torch Dataset": torch_dataset,
    "torch DataLoader": torch_loader,
}


@pytest.mark.parametrize("kind", KINDS)
def test_an_epoch_is_one_pass_over_the_longer_side(kind):
    make = KINDS[kind]
    batches = list(vda.pair(make(*numbered(10)), make(numbered(30, 100)[0]), batch_size=5))
    source, target = (np.concatenate([x[key][:, 0] for x, _ in batches]) for key in batches[0][0])
    assert sorted(target) == list(range(100, 130)) != list(target)
    assert sorted(source) == sorted([*range(10)] * 3)
    assert np.concatenate([y for _, y in batches]).tolist() == (source % 3).tolist()


@pytest.mark.parametrize("kind", ["PyDataset", "batched tf.data", "torch DataLoader"])
def test_streams_feed_fit(kind):
    model = vda.MCC(mlp())
    model.compile()
    model.fit(vda.pair(KINDS[kind](*blobs()), KINDS[kind](*blobs(20)), 16), epochs=2, verbose=0)
    assert int(model.step.numpy()) == 8


@pytest.mark.once
class TestPairs:
    @pytest.mark.parametrize("kind", KINDS)
    def test_labels_beyond_the_networks_outputs_are_refused(self, kind):
        model, (x, y) = vda.MCC(mlp()), blobs()
        model.compile()
        with pytest.raises(vda.InputError, match="from 0 to 2; they run from 1 to 3"):
            model.fit(vda.pair(KINDS[kind](x, y + 1), x))

    def test_domains_are_pooled_by_image(self):
        sources = [numbered(4), Batches(*numbered(8, 4))]
        (inputs, labels), *_ = vda.pair(sources, [numbered(3)[0], numbered(3, 3)], batch_size=12)
        assert sorted(inputs["source"][:, 0]) == list(range(12))
        assert labels.tolist() == (inputs["source"][:, 0] % 3).tolist()
        assert sorted(inputs["target"][:, 0]) == sorted([*range(6)] * 2)

    def test_a_batch_is_a_function_of_seed_and_step(self):
        def rows(seed, step):
            pairs = vda.pair(numbered(20), numbered(20), 20, seed=seed)
            return pairs.at_step(step)[0]["source"].tolist()

        assert rows(1, 5) == rows(1, 5) != rows(1, 6) != rows(2, 6)

    def test_an_endless_side_leaves_the_epoch_to_the_other(self):
        assert len(vda.pair(tf_data(*numbered(5)).repeat(), numbered(20)[0], 4)) == 5

    def test_folders(self, tmp_path):
        folder = write_domain(tmp_path)
        pairs = vda.pair(folder, str(folder / "red"), 8, image_size=10, view="random-resized-crop")
        inputs, labels = pairs[0]
        assert pairs.class_names == ["blue", "green", "red"]
        assert inputs["target"].shape == (8, 10, 10, 3)
        assert (2 - inputs["source"].mean((1, 2)).argmax(1)).tolist() == labels.tolist()

    @pytest.mark.parametrize(
        ("source", "target", "message"),
        [
            (numbered(4)[0], numbered(4)[0], "needs labels"),
            ((numbered(4)[0], [0, 1]), numbered(4)[0], r"differ in length: \[4, 2\]"),
            (numbered(4), np.zeros((4, 3)), "shape"),
            (numbered(4), np.zeros((0, 2)), "empty"),
            ((numbered(2)[0], ["a", "b"]), numbered(4)[0], "class indices"),
            (iter([numbered(4)]), numbered(4)[0], "more than once"),
            ("nowhere", numbered(4)[0], "no folder or file"),
        ],
    )
    def test_mistakes_are_named(self, source, target, message):
        with pytest.raises(vda.InputError, match=message):
            vda.pair(source, target)
