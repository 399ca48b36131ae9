"""Folders, labels and data sets give the classes that their owners meant."""

import shutil
import zipfile
from pathlib import Path

import keras
import numpy as np
import pytest

import keras_vda as vda
from keras_vda.data.images.reading import read_image
from keras_vda.data.labels.domains import read_domain
from keras_vda.runs.request import DataRequest
from tests.samples import COLORS, write_domain

pytestmark = [pytest.mark.once, pytest.mark.usefixtures("no_report")]


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def folders(tmp_path):
    seeds = iter(range(100))

    def folders(place, names=("cat", "dog")):
        write_domain(tmp_path / place, next(seeds), 0, 2, dict.fromkeys(names, COLORS["red"]))
        return place

    return folders


@pytest.fixture
def table(tmp_path, folders):
    def table(name, rows, header="label", places=None):
        """Two images for each row, in one folder unless `places` has one for each."""
        folders(name, set(places or ["all"] * len(rows)))
        lines = [f"path,{header}"]
        for i, row in enumerate(rows):
            if not places:
                folders(f"{name}/{i}", ["all"])
            folder = places[i] if places else f"{i}/all"
            lines += [f"{name}/{folder}/{image}.png,{row}" for image in range(2)]
        (tmp_path / f"{name}.csv").write_text("\n".join(lines))
        return f"{name}.csv"

    return table


def load(source, target=None, **more):
    request = DataRequest(source=source, target=target or source, **more)
    return request.load(Path("cache"), vda.Progress())


def target_labels(task):
    return [task.answers[i] if i >= 0 else None for i in task.labels(task.targets)[::2]]


def warning(task, about):
    (found,) = [each for each in task.warnings() if about in each]
    return found


@pytest.mark.parametrize(
    "splits",
    [
        ["train", "val", "test"],
        ["Training_set", "seg_test/seg_test"],
        ["images/train"],
        ["trainval", "test_v2"],
        ["train_dir", "val_dir"],
    ],
)
def test_splits_are_pooled(splits, folders):
    for split in splits:
        folders(f"a/{split}")
    task = load("a")
    assert task.class_names == ["cat", "dog"]
    assert target_labels(task) == ["cat", "dog"] * len(splits)
    assert "used together" in warning(task, "splits")


def test_a_split_without_classes_is_named_and_a_train_is_a_vehicle(folders):
    folders("a/train"), folders("a", ["test"])
    with pytest.raises(vda.InputError, match="splits test, train"):
        load("a")
    assert load(folders("b", ["bus", "train", "test"])).class_names == ["bus", "test", "train"]
    folders("d/night_train", ["may"]), folders("d/freight_train", ["may"])
    assert load("d").class_names == ["freight_train", "night_train"]
    assert len(load(folders("e", ["bullet_train", "weight_training"])).class_names) == 2
    folders("f/train", ["Cat", "1"]), folders("f/test", ["cat", "01"])
    assert load("f").class_names == ["1", "cat"]
    folders("g/photos"), folders("g/sketches")
    assert "folders cat, dog" in warning(load("g"), "If those are the classes")
    assert read_domain(folders("c", ["train"])).labels == ["train"] * 2


def test_no_class_folder_vanishes_in_silence(folders, tmp_path):
    folders("a", [".22", "9mm", ".NET", ".ipynb_checkpoints"])
    (tmp_path / "a" / "12ga").symlink_to(tmp_path / "unplugged")
    (tmp_path / "a" / "empty").mkdir()
    task = load("a")
    assert task.class_names == [".22", "9mm"]
    assert "unplugged, which is not there" in warning(task, "12ga")
    assert "left out" in warning(task, ".NET") and "no image" in warning(task, "empty")
    assert "ipynb" not in " ".join(task.warnings())
    with pytest.raises(vda.InputError, match="12ga"):
        load("a", strict=True)


def test_copies_in_another_class_or_in_the_validation_set_are_named(folders):
    source, target = folders("a"), folders("b")
    shutil.copy("a/cat/0.png", "a/dog/copy.png")
    shutil.copy("a/dog/1.png", "b/dog/copy.png")
    task = load(source, folders("c"), target_val=target)
    assert "a/cat/0.png and a/dog/copy.png" in warning(task, "different classes")
    assert "1 of the 5 --target-val images" in warning(task, "also in the source")


@pytest.mark.parametrize(("root", "top"), [(".", "a"), ("a", "")])
def test_a_zip_reads_as_its_folder(root, top, folders):
    folders("a")
    shutil.make_archive("zipped", "zip", root, top or ".")
    task = load("zipped.zip")
    assert task.summary() == load("a").summary()
    assert Path(task.target_names[0]) == Path("zipped.zip", top, "cat/0.png")
    with zipfile.ZipFile("windows.zip", "w") as archive:
        for path in read_domain("a").paths:
            archive.writestr("\\".join(path.parts), path.read_bytes())
    assert load("windows.zip").summary() == task.summary()
    with pytest.raises(vda.InputError, match="Unpack it"):
        load(shutil.make_archive("packed", "gztar", "a"))


def test_a_number_is_one_class_in_any_spelling(table, folders):
    assert load(table("a", ["01", "1.0", "1", "2.0", "2"])).class_names == ["1", "2"]
    assert load(table("b", ["1.1", "1.10", "007"])).class_names == ["007", "1.1", "1.10"]
    task = load(folders("c", ["01", "02", "10"]), table("d", ["1", "2.0", "10"]))
    assert target_labels(task) == ["01", "02", "10"]


@pytest.mark.parametrize(
    ("source_places", "numbers", "target_places", "expected"),
    [
        (["1", "2"], [0, 1], None, ["1", "2"]),
        (["1", "2"], [1], None, ["2"]),
        (["1", "2"], [1, 2], None, ["1", "2"]),  # 2 is no number of the source's, but a name
        (["cat", "dog"], [1, 0, 5], None, ["dog", "cat", "(unknown)"]),
        (["cat", "dog"], [0, 1], ["dog", "cat"], ["dog", "cat"]),
        (None, [0, 1], ["1", "2"], ["0", "1"]),
    ],
)
def test_numbers_mean_the_same_in_two_lists(table, source_places, numbers, target_places, expected):
    source = table("a", [0, 1], places=source_places)
    assert target_labels(load(source, table("b", numbers, places=target_places))) == expected


def test_marks_for_a_missing_label_are_no_classes(table, folders):
    marked = table("a", ["cat", "dog", "NA", "#N/A", "-1"])
    with pytest.raises(vda.InputError, match=r"look missing.*: #N/A, -1, NA.*--allow-class"):
        load(marked)
    task = load(folders("b"), marked, target_val=marked)
    assert target_labels(task) == ["cat", "dog", None, None, None]
    assert "#N/A, -1, NA" in warning(task, "look missing")
    assert target_labels(load(folders("c", ["NA", "cat"]), marked))[2] == "NA"
    assert load(table("e", ["+", "-"])).class_names == ["+", "-"]
    assert load(table("d", [-1, 1])).class_names == ["1", "-1"]


def test_a_mark_can_be_a_class(table):
    source, given = table("a", ["EU", "NA", "-1"]), table("b", ["-1", "NA", "?"])
    task = load(source, given, allow_class=["NA", -1])
    assert task.class_names == ["-1", "EU", "NA"] and target_labels(task) == ["-1", "NA", None]
    numbered = table("c", [-1, 0, 1])
    assert target_labels(load(numbered, table("d", [0, -1, 7]), allow_class="-1"))[:2] == [
        "0",
        "-1",
    ]


@pytest.mark.parametrize("untagged", ["no_label", "_Unlabeled", "not labelled", "untagged"])
def test_a_folder_of_untagged_images_is_no_class(untagged, folders):
    export = folders("b", ["cat", untagged])
    task = load(folders("a"), export, target_labels=export)
    assert task.class_names == ["cat", "dog"] and len(task.training_data.labelled) == 2
    assert not task.unknown_images
    with pytest.raises(vda.InputError, match=untagged):
        load(export)


@pytest.mark.parametrize(
    "both", ["cat dog", "dog|cat", '"cat, dog"', '"{""choices"": [""cat"", ""dog""]}"']
)
def test_several_labels_in_a_cell_are_no_class(both, table, folders):
    mixed = table("a", ["cat", "dog", both])
    with pytest.raises(vda.InputError, match="several classes"):
        load(mixed)
    task = load(folders("b"), mixed, target_labels=mixed)
    assert task.class_names == ["cat", "dog"] and warning(task, "several classes")
    assert len(load(table("c", ["dog", "hot dog", "cat"])).class_names) == 3


def test_a_number_is_its_class_however_a_spreadsheet_saves_it(table, folders):
    source = folders("a", ["0.50", "10%", "1.1", "1.10"])
    given = table("b", ['"0,5"', "0.1", "10.00 %", "1.10"])
    task = load(source, given)
    assert target_labels(task) == ["0.50", "10%", "10%", "1.10"]
    assert len(load(source, given, target_labels=given).class_names) == 4


def test_a_new_class_keeps_its_number(table):
    given = table("b", [0, 7], places=["blue", "red"])
    assert load(table("a", [0, 1]), target_labels=given).class_names == ["0", "1", "7"]


def test_a_label_column_of_another_name(table, folders):
    task = load(table("a", ["cat", "dog"], "species"))
    assert task.class_names == ["cat", "dog"] and "a.csv" in warning(task, "species")
    two = table("b", ["3.1,Ann", "2.4,Bo", "3.3,Ann"], "tumor_size,operator")
    with pytest.raises(vda.InputError, match=r"columns tumor_size, operator.*--label-column"):
        load(two)
    assert load(two, label_column="Operator").class_names == ["Ann", "Bo"]
    assert "--label-column" in warning(load(folders("c"), two), "unlabelled")
    with pytest.raises(vda.InputError, match="No table has the --label-column 'spceies'"):
        load("a.csv", label_column="spceies")
    with pytest.raises(vda.InputError, match="No table has the --path-column 'phtoo'"):
        load("a.csv", path_column="phtoo")
    with pytest.raises(vda.InputError, match="columns species"):
        load("a.csv", two, label_column="operator")
    with pytest.raises(vda.InputError, match="single 1 in each row"):
        load(table("d", ["1,1", "0,1", "1,0"], "cat,dog"))


def dataset(folder, **options):
    return keras.utils.image_dataset_from_directory(
        folder, image_size=(16, 16), shuffle=False, verbose=False, **options
    )


def test_a_data_set_keeps_its_own_class_names(folders):
    unsorted, plain = dataset(folders("a"), class_names=["dog", "cat"]), dataset(folders("b"))
    task = load(unsorted, plain)
    assert task.class_names == ["dog", "cat"] and target_labels(task) == ["cat", "dog"]
    with pytest.raises(vda.InputError, match="sample weights"):
        load(plain.map(lambda x, y: (x, y, y)))
    arrays = np.zeros((4, 4, 4, 3), "uint8"), np.array([0, 0, 1, 1])
    assert target_labels(load(unsorted, arrays)) == ["dog", "cat"]
    assert target_labels(load(arrays, plain)) == ["0", "1"]
    assert target_labels(load(plain, class_names=["Katze", "Hund"])) == ["Katze", "Hund"]


def test_evaluate_and_predict_read_as_training_did(studio, tmp_path):
    def numbered(name, paths, labels):
        rows = [
            f"{path} {2 - list(COLORS).index(y)}" for path, y in zip(paths, labels, strict=True)
        ]
        Path(name).write_text("\n".join(rows))
        return name

    source, target = read_domain(studio["source"]), read_domain(studio["target"])
    in_folders = numbered("a.txt", source.paths, source.labels)
    flat = [shutil.copy(path, f"{i}.png") for i, path in enumerate(target.paths)]
    run = vda.train(**studio | {"source": in_folders}, out="run", progress=vda.Progress())
    assert run.evaluate(numbered("b.txt", flat, target.labels))["accuracy"] == 100
    two = write_domain(tmp_path / "two", haze=60, colors={k: COLORS[k] for k in ("green", "red")})
    assert run.evaluate(dataset(two))["accuracy"] == 100

    file = two / "red" / "0.png"
    with file.open("rb") as opened:
        forms = run.predict(
            [file, file.read_bytes(), opened, np.array([file.read_bytes()], object)]
        )
    tensor = pytest.importorskip("torch").tensor(np.array(read_image(file)))
    forms += run.predict([tensor, tensor.permute(2, 0, 1)])
    assert [each[1:] for each in forms] == [forms[0][1:]] * 6 and forms[0].label == "red"
