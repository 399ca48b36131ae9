import hashlib
import io
import shutil
import tarfile
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest

import keras_vda as vda
from keras_vda import InputError
from keras_vda.cli import datasets
from keras_vda.data.benchmarks import catalogue as benchmarks
from keras_vda.data.benchmarks import download
from keras_vda.data.benchmarks.catalogue import BENCHMARKS, OFFICE31, OFFICE_HOME
from keras_vda.data.benchmarks.files import BenchmarkFiles
from keras_vda.data.images.reading import read_image
from keras_vda.runs.experiment import Experiment
from keras_vda.studies.published import ROWS
from keras_vda_launcher.settings import Settings
from tests import benchmark_trees as trees
from tests.samples import read_csv

pytestmark = pytest.mark.once


def archive(*names):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w:gz") as tar:
        for name in names:
            tar.addfile(tarfile.TarInfo(name))
    return content.getvalue()


GOOD = archive(*(f"{d}/images/{c}/1.jpg" for d in OFFICE31.sizes for c in ("bike", "mug")))


@pytest.fixture
def server(monkeypatch):
    """Serves `files`. Cuts the next transfer short if told to, and notes the ranges asked for."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = http.files.get(self.path[1:])
            first = int(self.headers.get("Range", "bytes=0-")[6:-1]) * http.honours_ranges
            http.ranges.append(first)
            self.send_response(404 if body is None else 206 if first else 200)
            self.send_header("Content-Length", str(len(body or b"") - first))
            self.end_headers()
            self.wfile.write((body or b"")[first : http.cut_at])
            http.cut_at = None

    monkeypatch.setattr(download, "CHUNK_BYTES", 10)
    with HTTPServer(("127.0.0.1", 0), Handler) as http:
        http.files, http.ranges, http.cut_at, http.honours_ranges = {}, [], None, True
        http.url = f"http://127.0.0.1:{http.server_port}/"
        for name in BENCHMARKS:
            monkeypatch.setenv(f"KERAS_VDA_{name.upper()}_URL", http.url)
        threading.Thread(target=http.serve_forever, args=[0.01], daemon=True).start()
        yield http
        http.shutdown()


@pytest.fixture
def fetch(server, tmp_path):
    def fetch(served, expected=GOOD):
        (usual,) = OFFICE31.archives
        server.files[usual.name] = served
        own = usual._replace(checksum=f"md5:{hashlib.md5(expected).hexdigest()}")
        files = BenchmarkFiles(replace(OFFICE31, archives=(own,)), tmp_path, print)
        return files.read_task("A-W", partial=False)

    return fetch


@pytest.fixture
def small(monkeypatch):
    for name, benchmark in trees.SMALL.items():
        monkeypatch.setitem(benchmarks.BENCHMARKS, name, benchmark)


@pytest.mark.parametrize(
    ("served", "cause"), [(None, "404"), (b"<!DOCTYPE html>", "web page"), (GOOD[::-1], "checksum")]
)
def test_a_failed_download_says_why_and_leaves_nothing(fetch, tmp_path, served, cause):
    with pytest.raises(InputError, match=rf"(?s){cause}.*office31/\{{amazon,dslr,webcam\}}/images"):
        fetch(served)
    assert {each.name for each in tmp_path.iterdir()} <= {".office31.lock"}
    assert fetch(GOOD).sources[0].labels == ["bike", "mug"]
    assert fetch(None).sources[0].labels == ["bike", "mug"]  # no second download


@pytest.mark.parametrize("honours_ranges", [True, False])
def test_a_cut_transfer_goes_on(fetch, server, honours_ranges):
    server.cut_at, server.honours_ranges = 50, honours_ranges
    with pytest.raises(InputError, match="cut short"):
        fetch(GOOD)
    assert len(fetch(GOOD).targets[0]) == 2
    assert server.ranges == [0, 50 * honours_ranges]


def test_an_archive_cannot_write_outside_its_folder(fetch, tmp_path):
    escaping = archive("../escaped.jpg")
    with pytest.raises(InputError, match="outside"):
        fetch(escaping, escaping)
    assert not list(tmp_path.rglob("*.jpg"))


@pytest.mark.parametrize("kind", [tarfile.SYMTYPE, tarfile.LNKTYPE])
def test_links_become_copies_and_cannot_lead_out(kind, tmp_path, monkeypatch):
    monkeypatch.delattr(tarfile.TarFile, "extractall")  # before Python 3.11.4 it has no filter

    def unpack(link_to):
        file, link = tarfile.TarInfo("file"), tarfile.TarInfo("link")
        file.size, link.type, link.linkname = 4, kind, link_to
        with tarfile.open(tmp_path / "a.tar", "w") as tar:
            tar.addfile(file, io.BytesIO(b"data"))
            tar.addfile(link)
        download.unpack(tmp_path / "a.tar", tmp_path / "out", print)
        return tmp_path / "out" / "link"

    (tmp_path / "private").write_text("mine")
    for target in ("../private", str(tmp_path / "private"), "link"):
        with pytest.raises(download.DownloadError, match="neither a file nor"):
            unpack(target)
    assert not (tmp_path / "out").exists()
    assert (copy := unpack("file")).read_bytes() == b"data" and not copy.is_symlink()


def test_archives_without_a_checksum_are_verified_by_counts(server, small, tmp_path, capsys):
    trees.domainnet(origin := tmp_path / "origin")

    def publish():
        for name in trees.SMALL["domainnet"].sizes:
            shutil.make_archive(origin / name, "zip", origin, name)
        server.files |= {file.name: file.read_bytes() for file in origin.glob("*.*")}

    (lost := next(origin.glob("sketch/zebra/*"))).rename(tmp_path / "aside.jpg")
    publish()
    data = tmp_path / "data"
    with pytest.raises(InputError, match=r"sketch\.zip holds 11 images, not 12"):
        datasets.main("fetch", ("DomainNet",), data)
    (tmp_path / "aside.jpg").rename(lost)
    publish()
    server.ranges.clear()
    datasets.main("fetch", ("domainnet",), data)
    assert len(server.ranges) == 3 and "has all its images" in capsys.readouterr().out
    (data / "domainnet" / lost.relative_to(origin)).unlink()
    with pytest.raises(InputError, match="1 listed files are missing"):
        datasets.main("verify", (), data)


def test_task_names_and_scenarios():
    assert OFFICE31.parse_task("a,dslr-W") == (["amazon", "dslr"], ["webcam"])
    assert OFFICE_HOME.task_name("rest-Rw") == OFFICE_HOME.task_name("Pr,Cl,Ar-Real World")
    assert OFFICE31.tasks("multi-target-partial") == ["A-D,W", "D-A,W", "W-A,D"]
    for task in ("A", "A-X", "A-W-D", "A-A", "A-", "rest-rest", "A,D,W-rest"):
        with pytest.raises(InputError, match="task"):
            OFFICE31.parse_task(task)


def test_published_rows_average_to_their_published_means():
    for (name, scenario, _), rows in ROWS.items():
        for label, row in rows.items():
            figures, tasks = np.array(row.split(), float), len(BENCHMARKS[name].tasks(scenario))
            assert len(figures) == tasks + (tasks > 1)
            # The MCC paper's own mean of this row does not fit its twelve figures.
            mean = 55.45 if (scenario, label) == ("partial", "dan") else figures[-1]
            assert figures[:tasks].mean() == pytest.approx(mean, abs=0.2), (name, label)


@pytest.mark.parametrize(
    ("home", "real_world"),
    [
        ("officehome/OfficeHomeDataset_10072016", "Real World"),
        ("Office-Home/images", "Real_World"),
        ("OfficeHomeDataset_10072016", "RealWorld"),
    ],
)
def test_office_home_as_it_circulates(home, real_world, tmp_path):
    trees.office_home(tmp_path / home, real_world)
    files = BenchmarkFiles(trees.SMALL["officehome"], tmp_path, pytest.fail)
    sources, (target,), _ = files.read_task("rest-R", partial=True)
    assert [len(each) for each in sources] == [10] * 3
    assert sorted(set(target.labels)) == trees.HOME_CLASSES[:3]


@pytest.mark.parametrize("method", ["mcc", "fixbi"])
@pytest.mark.parametrize(
    ("dataset", "task"), [("officehome", "A-C,P"), ("visda2017", "S-R"), ("domainnet", "p-s")]
)
def test_each_paper_recipe_runs(dataset, task, method, studio, small, tmp_path, no_report):
    trees.TREES[dataset](tmp_path / dataset)
    scale = {key: studio[key] for key in ("backbone", "image_size", "batch_size")}
    scale |= {"steps": 30 if method == "mcc" else 2, "learning_rate": 0.02}
    settings = {"dataset": dataset, "task": task, "data_dir": tmp_path, "recipe": "paper"}
    run = vda.train(**settings, **scale, method=method, out=tmp_path / "run")
    metrics, predictions = run.metrics, read_csv(run.directory.predictions)
    if dataset == "officehome":
        assert list(metrics["per_domain"]) == ["Clipart", "Product"]
    elif dataset == "domainnet":
        assert run.class_names == trees.DOMAINNET_CLASSES
        assert run.config["data"]["target_images"] == 8
        assert [row["path"][-10:] for row in predictions] == ["000002.jpg"] * 4
    else:
        by_class = np.mean([each["accuracy"] for each in metrics["per_class"].values()])
        assert metrics["target_accuracy"] == pytest.approx(by_class, abs=1e-3)
        assert metrics["target_accuracy"] != metrics["overall_accuracy"]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        (
            {"dataset": "officehome", "task": "A-C"},
            ("resnet50-tv", 2048, 36, 30_000, 0.005, 2.5, 1),
        ),
        ({"dataset": "visda", "task": "S-R"}, ("resnet101-tv", 256, 36, 30_000, 0.002, 3.0, 1)),
        ({"dataset": "domainnet", "task": "c-p"}, ("resnet101-tv", 2048, 32, 75_000, 0.005, 2, 10)),
        (
            {"dataset": "domainnet", "task": "rest-p"},
            ("resnet101-tv", 2048, 36, 200_000, 0.005, 2.5, 1),
        ),
        (
            {"dataset": "visda", "task": "S-R", "preset": "official"},
            ("resnet101-tv", 256, 36, 10_004, 0.003, 3.0, 1),
        ),
    ],
)
def test_mcc_has_each_benchmarks_published_settings(settings, expected):
    settings = settings | {"method": "mcc", "recipe": "paper"}
    found = Experiment(Settings(**settings), vda.Progress()).draft.config()
    keys = (
        "backbone",
        "bottleneck",
        "batch_size",
        "steps",
        "learning_rate",
        "temperature",
        "weight",
    )
    assert tuple(found[key] for key in keys) == expected


def test_domainnet_through_tfds_is_the_same_task(small, tmp_path, monkeypatch):
    import tensorflow_datasets as tfds

    trees.domainnet(tmp_path / "domainnet", lists="txt")
    settings = {"dataset": "domainnet", "task": "p-s"}
    from_files = Experiment(Settings(**settings | {"data_dir": tmp_path}), vda.Progress()).task
    features = {"image": tfds.features.Image()}
    features["label"] = tfds.features.ClassLabel(names=trees.DOMAINNET_CLASSES)
    for name in ("painting", "sketch"):
        splits = {}
        for split in ("train", "test"):
            rows = (tmp_path / "domainnet" / "txt" / f"{name}_{split}.txt").read_text().splitlines()
            splits[split] = [
                (i, {"image": np.asarray(read_image(tmp_path / "domainnet" / p)), "label": int(y)})
                for i, (p, y) in enumerate(map(str.split, rows))
            ]
        tfds.dataset_builders.store_as_tfds_dataset(
            name="domainnet",
            version="1.0.0",
            config=name,
            features=tfds.features.FeaturesDict(features),
            split_datasets=splits,
            data_dir=tmp_path / "tfds",
        )
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "tfds"))
    # The real builder would insist on its 345 classes, and download the images.
    monkeypatch.setattr(tfds, "builder", lambda name, data_dir: prepared(tfds, data_dir, name))
    from_tfds = Experiment(Settings(**settings | {"data_dir": "tfds:"}), vda.Progress()).task
    unordered = {"scoring_digest": None}
    assert from_tfds.summary() | unordered == from_files.summary() | unordered
    assert sorted(from_tfds.labels(from_tfds.targets)) == [0, 1, 2, 3]


def prepared(tfds, data_dir, name):
    return tfds.builder_from_directory(f"{data_dir}/{name}/1.0.0")


def test_the_real_lists_and_images(data_dir, lists, tmp_path):
    (source,), (target,), _ = BenchmarkFiles(OFFICE31, data_dir, pytest.fail).read_task("A-W", True)
    assert (len(source), len(target), len(set(target.labels))) == (2817, 295, 10)

    def paths(name):
        lines = (lists / name).read_text().splitlines()
        return {line.rpartition(" ")[0].partition("/images/")[2] for line in lines}

    for path in paths("officehome_art.txt"):
        for domain in ("Art", "Clipart"):
            file = tmp_path / "officehome" / path.replace("Art", domain, 1)
            file.parent.mkdir(parents=True, exist_ok=True)
            file.touch()
    (art,) = BenchmarkFiles(OFFICE_HOME, tmp_path, print).read_task("C-A", partial=True).targets
    found = {path.relative_to(tmp_path / "officehome").as_posix() for path in art.paths}
    assert found == paths("officehome_art_partial.txt") and len(found) == 1089


@pytest.mark.once
@pytest.mark.parametrize(("split", "in_source"), [("open", 10), ("universal", 20)])
def test_the_open_splits_of_office31(split, in_source, data_dir):
    files = BenchmarkFiles(OFFICE31, data_dir, print)
    (source,), (target,), _ = files.read_task("A-W", False, split)
    known, shown = set(source.labels), set(target.labels)
    assert (len(known), len(known & shown), len(shown - known)) == (in_source, 10, 11)
    assert (min(shown - known), max(shown - known), len(target)) == ("pen", "trash_can", 564)
