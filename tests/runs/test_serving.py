"""A finished run in a notebook or a service."""

import shutil

import pytest
from bs4 import BeautifulSoup

import keras_vda as vda
from keras_vda.cli import evaluate
from keras_vda.files import write_csv
from keras_vda.reporting.metrics import wilson_interval
from tests.samples import COLORS, write_domain

once = pytest.mark.once

NAMES = dict(zip(["007", "=1+1", "NA"], COLORS.values(), strict=True))


class Heard(vda.Progress):
    def __init__(self):
        self.warnings = []

    def warn(self, message):
        self.warnings.append(message)


@pytest.fixture(scope="module")
def run(studio, tmp_path_factory):
    """Trained on the labels of three target images, with names that look like other things."""
    folder = tmp_path_factory.mktemp("serving")
    target = write_domain(folder / "target", seed=1, haze=60, count=40, colors=NAMES)
    write_csv(
        folder / "labels.csv", [("path", "label"), *((target / n / "0.png", n) for n in NAMES)]
    )
    settings = studio | {
        "source": write_domain(folder / "source", colors=NAMES),
        "target": target,
        "target_labels": folder / "labels.csv",
        "cache_dir": folder / "cache",
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("keras_vda.reporting.page.render_report", lambda *_: "")
        return vda.train(**settings, out=folder / "<i>run", progress=vda.Progress())


@pytest.fixture
def target(run):
    return run.path.parent / "target"


@once
def test_frames_keep_names_as_text(run, target):
    stored, fresh = run.predictions, run.predict_frame(target, top_k=9, min_confidence=1e-3)
    assert set(stored["label"]) == set(NAMES)
    assert list(fresh)[3:] == ["label_2", "confidence_2", "label_3", "confidence_3"]
    assert stored[["path", "label"]].equals(fresh[["path", "label"]])
    assert (stored["confidence"] - fresh["confidence"]).abs().max() < 1e-4
    assert run.predict_frame(stored["path"][:3])["path"].equals(stored["path"][:3])
    assert run.evaluate(stored[["path", "label"]], progress=vda.Progress())["accuracy"] == 100
    heard = Heard()
    run.evaluate(run.directory.predictions, progress=heard)
    assert any("agreement, not accuracy" in warning for warning in heard.warnings)


@once
def test_a_notebook_gets_the_report_but_not_its_styles(run, tmp_path):
    copy = vda.load_run(shutil.copytree(run.path, tmp_path / run.path.name))
    report = '<style>p { color: red }</style><p title="&lt;b&gt;">"></iframe>'
    copy.directory.report.write_text(report)
    cell = BeautifulSoup(copy._repr_html_(), "html.parser")
    assert cell.iframe["srcdoc"].endswith(report) and not cell.iframe["sandbox"]
    assert not cell.find(["style", "i"]) and "<i>run" in cell.text
    assert f"accuracy {run.metrics['target_accuracy']:.1f}" in cell.text

    copy.directory.report.unlink()
    copy.directory.predictions.unlink()
    headline = run.metrics["verdict"]["headline"]
    assert headline in copy._repr_html_() and headline in repr(copy)
    with pytest.raises(vda.InputError, match=r"predictions\.csv"):
        _ = copy.predictions


@once
def test_images_that_were_trained_on_never_count(run, target, tmp_path, capsys):
    renamed = shutil.copy(target / "NA" / "0.png", tmp_path / "renamed.png")
    (tmp_path / "broken.png").write_bytes(b"\x89PNG\r\n\x1a\n")
    rows = [("path", "label"), (renamed, "NA"), (tmp_path / "broken.png", "")]
    write_csv(tmp_path / "seen.csv", rows)
    with pytest.raises(vda.InputError, match="label RUN --random"):
        run.evaluate(tmp_path / "seen.csv")

    rows += [(target / "007" / f"{i}.png", "007" if i > 3 else "=1+1") for i in range(1, 31)]
    write_csv(tmp_path / "labels.csv", rows)
    # Strict, so reading the broken file that has no label would fail.
    evaluate.main(run.path, (str(tmp_path / "labels.csv"),), None, None, True, False)
    printed = capsys.readouterr()
    assert "90.0 % of 30 images" in printed.out and "74.4 to 96.5 %" in printed.out
    assert "1 images are left out" in printed.err


@once
@pytest.mark.parametrize(("images", "ends"), [(100, [82.6, 94.5]), (400, [86.7, 92.6])])
def test_wilson_intervals(images, ends):
    assert wilson_interval(images * 9 // 10, images) == pytest.approx(ends, abs=0.05)


def test_predict_names_adapt_for_enough_images_of_another_domain(run, tmp_path):
    def notices(images):
        heard = Heard()
        run.predict(images, progress=heard)
        return [warning for warning in heard.warnings if "keras-vda adapt" in warning]

    same = write_domain(tmp_path / "same", seed=5, haze=60, count=20, colors=NAMES)
    dark = write_domain(tmp_path / "dark", seed=6, haze=-20, count=7, colors=NAMES)
    files = sorted(dark.glob("*/*"))
    assert len(notices(dark)) == 1
    assert not notices(same) + notices(same / "NA") + notices(files[:19])


@once
def test_one_image_is_not_padded_to_a_batch(run, target, monkeypatch):
    sizes, predict = [], run.model.predict_on_batch
    monkeypatch.setattr(run.model, "predict_on_batch", lambda x: sizes.append(len(x)) or predict(x))
    files = sorted(target.glob("*/1.png"))
    alone, together = run.predict(files[0])[0], run.predict(files)[0]
    assert sizes == [1, 4] and alone.confidence == pytest.approx(together.confidence, abs=1e-5)


@once
def test_a_sample_with_numbers_for_classes_is_scored_by_its_labels(studio, tmp_path, no_report):
    colors = dict(zip("123", COLORS.values(), strict=True))
    source = write_domain(tmp_path / "numbers", colors=colors)
    run = vda.train(**studio | {"source": source}, out=tmp_path / "run", progress=vda.Progress())
    days = write_domain(tmp_path / "days", seed=1, haze=60)
    rows = [(days / name / "0.png", number) for name, number in zip(COLORS, colors, strict=True)]
    write_csv(tmp_path / "sample.csv", [("path", "label"), *rows])
    assert run.evaluate(tmp_path / "sample.csv")["accuracy"] == 100
