"""Files from microscopes, scanners, satellites and phones read as their owners see them."""

import struct
import sys
import threading
import time

import imagecodecs
import numpy as np
import pydicom
import pytest
import tifffile
from PIL import Image, ImageCms, PngImagePlugin

import keras_vda as vda
from keras_vda import threads
from keras_vda.data.images import reading as images
from keras_vda.data.images.reading import read_image, with_image
from keras_vda.data.labels.domains import checked, read_domain
from keras_vda.data.storing import open_domain
from keras_vda.runs.request import DataRequest
from tests.samples import assert_same_weights, read_csv

pytestmark = pytest.mark.once

GREY = np.random.default_rng(0).permutation(np.arange(24 * 32) % 256).reshape(24, 32).astype("u1")
COLOR = np.dstack([GREY, GREY[::-1], GREY[:, ::-1]])


def deep(levels, white=4095):
    return np.rint(levels * (white / 255)).astype("uint16")


def png(path, values):
    path.write_bytes(imagecodecs.png_encode(values))


def jpeg2000(path, values):
    path.write_bytes(imagecodecs.jpeg2k_encode(values, bitspersample=12, level=0))


def ppm(path, values):
    path.write_bytes(b"P6\n# dcraw\n32 24\n65535\n" + values.astype(">u2").tobytes())


def dicom(path, values, colors="MONOCHROME2", **tags):
    content = pydicom.Dataset()
    content.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
    content.set_pixel_data(values, colors, 8 * values.itemsize)
    if padding := tags.pop("PixelPaddingValue", None):
        content.add_new("PixelPaddingValue", "SS", padding)
    content.update(tags)
    content.save_as(path, enforce_file_format=True)


def assert_reads_as(path, expected, atol=0):
    expected = np.broadcast_to(np.atleast_3d(expected), (*expected.shape[:2], 3))
    np.testing.assert_allclose(np.asarray(read_image(path), int), expected, atol=atol)


def spoilt(values, mark):
    """With the mark in place of a black pixel, or of a white one if it is high."""
    values = values.copy()
    values.flat[values.argmax() if mark > 0 else values.argmin()] = mark
    return values


tiff = tifffile.imwrite
DEEP_FILES = {
    "grey PNG": (png, deep(GREY), GREY, {}),
    "RGB PNG": (png, deep(COLOR), COLOR, {}),
    "RGBA PNG": (png, np.dstack([deep(COLOR), deep(0 * GREY + 255, 65535)]), COLOR, {}),
    "8 bits in 16": (png, deep(GREY, 255), GREY, {}),
    "10 bits": (tiff, deep(GREY, 1023), GREY, {"compression": "lzw"}),
    "packed": (tiff, deep(GREY), GREY, {"bitspersample": 12}),
    "big-endian": (tiff, deep(COLOR, 16383), COLOR, {"byteorder": ">", "bigtiff": True}),
    "planes": (tiff, deep(COLOR).transpose(2, 0, 1), COLOR, {"photometric": "rgb"}),
    "offset": (tiff, deep(GREY, 2550) + 29000, GREY, {}),
    "hot pixel": (tiff, spoilt(deep(np.tile(GREY, (2, 2))), 65535), np.tile(GREY, (2, 2)), {}),
    "signed": (tiff, GREY.astype("int16") * 8 - 1000, GREY, {}),
    "inverted": (tiff, deep(255 - GREY), GREY, {"photometric": "miniswhite"}),
    "turned": (tiff, deep(np.rot90(GREY)), GREY, {"extratags": [(274, "H", 1, 6)]}),
    "decibels": (tiff, (GREY / 10 - 30).astype("f4"), GREY, {}),
    "overshoot": (tiff, (COLOR / 250).astype("f4"), COLOR, {"photometric": "rgb"}),
    "float64": (tiff, GREY / 255, GREY, {}),
    "infinity": (tiff, spoilt(GREY / 255, np.inf), GREY, {}),
    "not a number": (tiff, spoilt(GREY / 255, np.nan), GREY, {}),
    "no data": (tiff, spoilt(GREY / 255, -9999), GREY, {}),
    "tagged": (tiff, spoilt(GREY / 255, -0.5), GREY, {"extratags": [(42113, "s", 0, "-0.5")]}),
    "colour JPEG 2000": (jpeg2000, deep(COLOR), COLOR, {}),
    "colour PPM": (ppm, deep(COLOR), COLOR, {}),
    "whole no data": (
        tiff,
        spoilt(deep(GREY).astype("i2"), -99),
        GREY,
        {"extratags": [(42113, "s", 0, "-99.0")]},
    ),
    "WebP inside": (
        tiff,
        COLOR,
        COLOR,
        {"compression": "webp", "compressionargs": {"lossless": True}},
    ),
    "padded": (
        dicom,
        spoilt(deep(GREY).astype("int16"), -2000),
        GREY,
        {"PixelPaddingValue": -2000},
    ),
    "DICOM": (dicom, deep(GREY), GREY, {}),
    "DICOM in colour": (dicom, COLOR, COLOR, {"colors": "RGB"}),
    "X-ray": (dicom, deep(255 - GREY), GREY, {"colors": "MONOCHROME1"}),
    "CT": (
        dicom,
        deep(GREY, 510) + 1000,
        np.clip(2 * GREY.astype(int) - 100, 0, 255),
        {"RescaleSlope": 1, "RescaleIntercept": -1000, "WindowCenter": 228, "WindowWidth": 256},
    ),
}


@pytest.mark.parametrize("kind", DEEP_FILES)
def test_deep_pixels(kind, tmp_path):
    write, values, expected, options = DEEP_FILES[kind]
    write(tmp_path / "IM0001", values, **options)
    (file,) = checked(read_domain(tmp_path)).scaled_paths
    assert_reads_as(file, expected)


def test_a_domain_shares_one_scale_and_says_when_that_hides_an_image(tmp_path):
    for name, share in {"bright": 1, "dim": 1 / 3}.items():
        png(tmp_path / f"{name}.png", deep(GREY, 4095 * share))
    domain = checked(read_domain(tmp_path))
    assert_reads_as(domain.scaled_paths[1], GREY / 3, atol=0.6)
    assert not domain.remarks
    png(tmp_path / "faint.png", deep(GREY, 255))
    (remark,) = checked(read_domain(tmp_path)).remarks
    assert "faint.png: nearly blank" in remark and "0 to 4095" in remark


def test_a_target_without_the_bright_class_keeps_the_sources_scale(tmp_path):
    for name, white in {"a/bright": 4095, "a/dim": 1500, "b/dim": 1500}.items():
        (tmp_path / name).mkdir(parents=True)
        png(tmp_path / name / "0.png", deep(GREY, white))
    task = DataRequest(source=tmp_path / "a", target=tmp_path / "b").load(tmp_path, vda.Progress())
    assert task.targets[0].scales == task.sources[0].scales == {"uint16": (0, 4095)}


@pytest.mark.parametrize("white", [1, 255])
def test_floats_that_overshoot_keep_their_range(white, tmp_path):
    values = spoilt(spoilt(COLOR / 255, 1.05), -0.05) * white
    assert_reads_as(checked(open_domain(values[None], "x", tmp_path)).scaled_paths[0], COLOR)


def test_a_pair_of_folders_scales_deep_pixels(tmp_path):
    for name, white in {"bright": 4095, "dim": 4095 / 3}.items():
        (tmp_path / name).mkdir()
        png(tmp_path / name / "0.png", deep(np.full((4, 4), 255), white) * np.eye(4, dtype="u2"))
    batch, _ = vda.pair(tmp_path, tmp_path, 2, shuffle=False, image_size=4)[0]
    assert batch["source"].max(axis=(1, 2, 3)).tolist() == [255, 85]


@pytest.mark.usefixtures("no_report")
def test_a_run_reads_new_images_with_the_scale_of_its_own(studio, tmp_path):
    def twin(side, white):
        for path in read_domain(studio[side]).paths:
            (folder := tmp_path / side / path.parent.name).mkdir(parents=True, exist_ok=True)
            png(folder / path.name, deep(np.asarray(read_image(path)), white))
        return tmp_path / side

    def train(out, **sides):
        return vda.train(**studio | sides, out=tmp_path / out, progress=vda.Progress())

    source, target = twin("source", 65535), twin("target", 4095)
    plain = train("plain")
    run = train("deep", source=source, target=target)
    assert_same_weights(plain.model, run.model)
    assert [entry["scales"] for entry in run.config["pixel_scales"]] == [
        {"uint16": [0, 65535]},
        {"uint16": [0, 4095]},
    ]

    def confidences(run, images):
        return [each.confidence for each in run.predict(images)]

    stored = [float(row["confidence"]) for row in read_csv(run.directory.predictions)]
    np.testing.assert_allclose(confidences(run, target), stored, atol=1e-5)
    assert confidences(run, source) == confidences(plain, studio["source"])
    with pytest.warns(match="own scale: 0 to 4095"):
        assert confidences(plain, target) == confidences(plain, studio["target"])
    dim = COLOR // 2  # on a scale of its own, it would be twice as bright
    png(tmp_path / "dim.png", deep(dim))
    assert confidences(run, [tmp_path / "dim.png", deep(dim)]) == confidences(plain, [dim, dim])
    with pytest.raises(vda.InputError, match="far outside"), pytest.warns(match="Skipped"):
        run.predict(deep(COLOR, 65535))
    with pytest.raises(vda.InputError, match="range of values has changed"):
        train("deep", source=source, target=twin("target", 65535))


def linear_profile():
    """sRGB's profile with straight tone curves."""
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    start = profile.index(b"para")
    return profile[:start] + b"para" + struct.pack(">8xi", 65536) + profile[start + 16 :]


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "WEBP"])
def test_a_colour_profile_is_applied_unless_it_is_srgb_or_broken(kind, tmp_path):
    def save(profile):
        Image.fromarray(COLOR).save(tmp_path / "a", kind, icc_profile=profile, lossless=True)
        return tmp_path / "a"

    light = COLOR / 255
    encoded = np.where(light > 0.0031308, 1.055 * light ** (1 / 2.4) - 0.055, 12.92 * light)
    assert_reads_as(save(linear_profile()), 255 * encoded, atol=1.5)
    assert_reads_as(save(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()), COLOR)
    assert_reads_as(save(b"no profile"), COLOR)


@pytest.mark.parametrize(("ink", "background"), [(0, 255), (200, 255), (255, 0)])
@pytest.mark.parametrize("mode", ["RGBA", "LA"])
def test_a_shape_on_transparency_stays_visible(mode, ink, background, tmp_path):
    shape = GREY > 127
    pixels = np.dstack([np.full_like(COLOR, ink), 255 * shape.astype("uint8")])
    Image.fromarray(pixels).convert(mode).save(tmp_path / "a.png")
    assert_reads_as(tmp_path / "a.png", np.where(shape, ink, background))


def test_odd_metadata_spoils_no_picture(tmp_path):
    history = PngImagePlugin.PngInfo()
    history.add_itxt("XML:com.adobe.xmp", "<step/>" * 300_000, zip=True)
    for options in ({"pnginfo": history}, {"exif": b"Exif\0\0nonsense"}):
        Image.fromarray(COLOR).save(tmp_path / "a.png", **options)
        assert_reads_as(tmp_path / "a.png", COLOR)


def test_heic_is_read_upright_under_any_name(tmp_path):
    upright = np.kron([[[200, 40, 40], [40, 40, 200]]], np.ones((32, 32, 1))).astype("uint8")
    exif = Image.Exif()
    exif[0x0112] = 6
    picture = pytest.importorskip("pillow_heif").from_pillow(Image.fromarray(np.rot90(upright)))
    picture.save(tmp_path / "a.jpg", exif=exif.tobytes(), quality=-1, chroma=444)
    assert_reads_as(tmp_path / "a.jpg", upright, atol=3)


def test_further_pages_are_named_but_previews_are_not(tmp_path):
    tiff(tmp_path / "stack.tif", np.stack([GREY] * 5))
    with tifffile.TiffWriter(tmp_path / "pyramid.tif") as file:
        file.write(GREY[::4, ::4], subfiletype=1)
        file.write(GREY)
        file.write(GREY[::2, ::2], subfiletype=1)
    assert_reads_as(tmp_path / "pyramid.tif", GREY)
    assert checked(read_domain(tmp_path)).remarks == [
        f"{tmp_path / 'stack.tif'}: only the first of 5 pages is used."
    ]


def test_only_a_damaged_file_is_called_so(tmp_path, monkeypatch):
    png(tmp_path / "good.png", GREY)
    tiff(tmp_path / "bands.tif", np.dstack([GREY] * 7), planarconfig="contig")
    dicom(tmp_path / "scan", deep(GREY))
    (tmp_path / "drawing.png").write_bytes(b"8BPS" + bytes(40))
    (tmp_path / "page.jpg").write_text("<html>Not found</html>")
    (tmp_path / "bare.dcm").write_bytes((tmp_path / "scan").read_bytes()[132:])
    (tmp_path / "none.jpg").touch()
    (tmp_path / "cut.png").write_bytes(imagecodecs.png_encode(deep(COLOR))[:900])
    reasons = {k.rpartition("/")[2]: v for k, v in checked(read_domain(tmp_path)).skipped.items()}
    causes = {
        "bands.tif": "7 bands",
        "drawing.png": "PSD is not supported",
        "page.jpg": "not that of an image",
        "none.jpg": "empty",
        "bare.dcm": "DICOM without its file header",
        "cut.png": "damaged",
    }
    assert reasons.keys() == causes.keys()
    for name, cause in causes.items():
        assert cause in reasons[name] and ("damaged" in reasons[name]) == (name == "cut.png")


def test_threads_decode_no_more_pixels_at_once_than_the_bound(tmp_path, monkeypatch):
    png(tmp_path / "a.png", GREY)
    monkeypatch.setattr(images, "_decoded_pixels", threads.Budget(2 * GREY.size))
    monkeypatch.setattr("keras_vda.threads.cores", lambda: 6)
    holding, pair = set(), threading.Barrier(2, timeout=30)

    def hold(image):
        holding.add(threading.get_ident())
        pair.wait()
        time.sleep(0.02)  # lets others in, if they can get in
        count = len(holding)
        holding.remove(threading.get_ident())
        return count

    assert (
        max(threads.in_threads(lambda path: with_image(path, hold), [tmp_path / "a.png"] * 6)) == 2
    )


@pytest.mark.parametrize(
    ("module", "extra"), [("pydicom", "dicom"), ("imagecodecs", "codecs"), ("pillow_heif", "heic")]
)
def test_a_missing_extra_is_named_and_no_file_is_skipped(module, extra, tmp_path, monkeypatch):
    dicom(tmp_path / "scan", deep(GREY))
    (tmp_path / "deep.png").write_bytes(imagecodecs.png_encode(deep(COLOR)))
    pytest.importorskip("pillow_heif").from_pillow(Image.new("RGB", (8, 8))).save(
        tmp_path / "a.heic"
    )
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(vda.InputError, match=f"`{extra}` extra"):
        checked(read_domain(tmp_path))
