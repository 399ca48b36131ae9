import unicodedata

import numpy as np
import pytest
from PIL import Image

from keras_vda import InputError
from keras_vda.data.images import reading as images
from keras_vda.data.images.reading import read_image
from keras_vda.data.images.views import VIEWS, PixelReader
from keras_vda.data.labels.domains import checked, class_names_of, read_domain
from keras_vda.data.storing import open_domain
from keras_vda.data.tasks import Task
from tests.samples import COLORS, write_domain

pytestmark = pytest.mark.once

UPRIGHT = np.random.default_rng(0).integers(256, size=(4, 6, 3), dtype="uint8")
GREY = UPRIGHT[..., 0]
AS_STORED = {  # by EXIF orientation
    1: UPRIGHT,
    2: UPRIGHT[:, ::-1],
    3: UPRIGHT[::-1, ::-1],
    4: UPRIGHT[::-1],
    5: UPRIGHT.swapaxes(0, 1),
    6: np.rot90(UPRIGHT),
    7: UPRIGHT[::-1, ::-1].swapaxes(0, 1),
    8: np.rot90(UPRIGHT, -1),
}


@pytest.mark.parametrize("suffix", ["png", "tiff", "webp"])
@pytest.mark.parametrize("orientation", AS_STORED)
def test_orientation(orientation, suffix, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(AS_STORED[orientation]).save(tmp_path / f"a.{suffix}", exif=exif, lossless=True)
    np.testing.assert_array_equal(read_image(tmp_path / f"a.{suffix}"), UPRIGHT)


@pytest.mark.parametrize(
    ("image", "kind", "expected"),
    [
        (Image.fromarray(GREY), "PNG", GREY[..., None]),
        (Image.fromarray(GREY.astype("uint16") * 257), "PNG", GREY[..., None]),
        (Image.fromarray(GREY.astype("uint16") * 257), "TIFF", GREY[..., None]),
        (Image.fromarray(GREY.astype("float32") / 255), "TIFF", GREY[..., None]),
        (Image.fromarray(UPRIGHT).quantize(256), "GIF", UPRIGHT),
        (Image.fromarray(UPRIGHT).convert("RGBA"), "PNG", UPRIGHT),
        (Image.new("RGBA", (6, 4), (9, 9, 9, 0)), "PNG", 255),
        (Image.fromarray(UPRIGHT).convert("CMYK"), "TIFF", UPRIGHT),
        (Image.fromarray(UPRIGHT), "BMP", UPRIGHT),
    ],
)
def test_modes_and_formats_under_a_wrong_extension(image, kind, expected, tmp_path):
    image.save(tmp_path / "a.JPG", kind)
    np.testing.assert_array_equal(
        read_image(tmp_path / "a.JPG"), np.broadcast_to(expected, (4, 6, 3))
    )


@pytest.mark.parametrize("view", VIEWS)
def test_views_are_seeded(view, tmp_path):
    Image.fromarray(UPRIGHT).save(tmp_path / "a.png")
    reader = PixelReader(32, view)
    first, again, other = (reader.read([tmp_path / "a.png"] * 4, [s]) for s in (0, 0, 1))
    assert first.shape == (4, 32, 32, 3)
    assert (first == again).all()
    assert (first == other).all() == (view in ("square", "center-crop"))


def test_junk_is_ignored_and_damage_is_listed(tmp_path, monkeypatch):
    folder = write_domain(tmp_path, count=1)
    whole = (folder / "red" / "0.png").read_bytes()
    for name in (".git/a.png", "__MACOSX/red/a.png", "red/._0.png", "red/no extension"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(whole)
    for name, content in {
        "cut.png": whole[:200],
        "a.HEIC": b"x",
        "Thumbs.db": b"",
        "n.txt": b"x",
    }.items():
        (folder / "red" / name).write_bytes(content)
    (folder / "red" / "loop").symlink_to(folder)
    Image.new("L", (40, 40)).save(folder / "red" / "huge.png")
    monkeypatch.setattr(images, "MAX_PIXELS", 1000)

    domain = checked(read_domain(folder))
    assert domain.labels == ["blue", "green", "red", "red"]
    reasons = {path.rpartition("/")[2]: why for path, why in domain.skipped.items()}
    assert reasons.keys() == {"cut.png", "a.HEIC", "huge.png"}
    assert "not that of an image" in reasons["a.HEIC"] and "megapixels" in reasons["huge.png"]
    assert "PNG file is damaged" in reasons["cut.png"]
    assert not domain.remarks
    with pytest.raises(InputError, match=r"cut\.png.*Mend them"):
        checked(read_domain(folder), strict=True)


def task_of(tmp_path, source_names, target_names):
    def domain(side, names, seed):
        folder = write_domain(tmp_path / side, seed, colors=dict.fromkeys(names, COLORS["red"]))
        return [checked(read_domain(folder))]

    return Task(domain("source", source_names, 0), domain("target", target_names, 1))


def test_classes_are_matched_by_name(tmp_path):
    source = ["ant", "café", "polar_bear"]
    task = task_of(tmp_path, source, ["Polar Bear", unicodedata.normalize("NFD", "café"), "zebra"])
    assert task.labels(task.targets)[::6].tolist() == [2, 1, 3]
    assert "the source lacks: zebra" in task.warnings()[0]


def test_subfolders_that_are_not_classes_leave_the_target_unlabelled(tmp_path):
    task = task_of(tmp_path, ["ant", "bee"], ["2024-05", "2024-06"])
    assert set(task.labels(task.targets)) == {-1}
    assert "counts as unlabelled" in task.warnings()[0]


def test_numbered_classes_keep_their_order_and_case_keeps_folders_apart(tmp_path):
    assert task_of(tmp_path, ["10", "2", "a", "A"], ["2"]).class_names == ["2", "10", "A", "a"]


def test_sources_that_cannot_teach_are_refused(tmp_path):
    with pytest.raises(InputError, match="no images"):
        read_domain(tmp_path)
    folder = write_domain(tmp_path, colors={"red": COLORS["red"]})
    with pytest.raises(InputError, match="two classes"):
        class_names_of([read_domain(folder)])
    with pytest.raises(InputError, match="needs a class for every image"):
        class_names_of([read_domain(folder / "red")])


def test_camera_raw_is_not_read_as_its_thumbnail(tmp_path):
    Image.new("RGB", (8, 8)).save(tmp_path / "a.NEF", "TIFF")
    with pytest.raises(InputError, match="NEF is not supported"):
        read_image(tmp_path / "a.NEF")


@pytest.mark.parametrize(
    ("dtype", "white"),
    [("uint8", 255), ("uint16", 255), ("uint16", 4095), ("uint16", 65535), ("float32", 1)],
)
def test_arrays_keep_their_brightness(dtype, white, tmp_path):
    levels = np.array([0, 1, 255])
    pixels = (np.ones((3, 4, 4, 3)) * levels[:, None, None, None] * white / 255).astype(dtype)
    stored = checked(open_domain(pixels, "x", tmp_path)).scaled_paths
    assert [np.asarray(read_image(path)).max() for path in stored] == levels.tolist()


def test_a_run_refuses_images_without_end(tmp_path):
    data = pytest.importorskip("tensorflow").data.Dataset.from_tensors(np.zeros((4, 4, 3)))
    with pytest.raises(InputError, match="repeat"):
        open_domain(data.repeat(), "x", tmp_path)


def test_a_folder_of_unlabelled_images_is_no_unknown_class(tmp_path):
    task = task_of(tmp_path, ["ant", "bee"], ["(Unknown)", "ant", "unlabelled", "wasp"])
    assert task.labels(task.targets)[::6].tolist() == [2, 0, -1, 2]
