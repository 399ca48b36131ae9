import csv
import io
import os
import sys

import numpy as np
import openpyxl
import pytest
from PIL import Image
from playwright.sync_api import expect

from keras_vda import InputError
from keras_vda.data.labels.domains import read_domain
from keras_vda.data.labels.names import UNKNOWN
from keras_vda.reporting.labelling import Question, check_free, write_labelling

pytestmark = pytest.mark.once

CLASSES = ["cat", "Alarm_Clock", "caterpillar", "Straße", "007", "café"]
ODD_CLASSES = ["=1+1", "007", "a,b", "é", "#3", "3", 'say "x";', "</script><img src=x>", "שלום"]
ODD_FILES = ["=a.png", "a,b;c.png", '"q".png', "<b>&amp;.png", "#1.png", "קובץ.png", "a\\b.png"]
ODD_FILES += [
    "{{ x }}<!--.png",
    os.fsdecode(b"caf\xe9.png") if sys.platform == "linux" else "e.png",
]
PHONE = {"viewport": {"width": 360, "height": 640}, "has_touch": True, "is_mobile": True}


def write_image(path, size=(24, 20)):
    pixels = np.random.default_rng(0).integers(0, 255, (6, 6, 3), "uint8")
    Image.fromarray(pixels).resize(size).save(path)
    return path


@pytest.fixture
def ask(tmp_path):
    def ask(files=("a.png", "b.png", "c.png", "d.png"), likeliest=("caterpillar", "cat")):
        paths = [write_image(tmp_path / name) for name in files]
        return [Question(str(path), path, list(likeliest)) for path in paths]

    return ask


@pytest.fixture
def visit(browser):
    """Opens a folder's page, which may neither fail nor ask for anything but itself."""
    contexts, faults = [], []

    def visit(folder, script="", **device):
        if not contexts:
            contexts.append(browser.new_context(offline=True, **device))
        page, address = contexts[0].new_page(), (folder / "label.html").as_uri()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda line: line.type == "error" and faults.append(line.text))
        page.on("request", lambda r: r.url.startswith(("blob:", address)) or faults.append(r.url))
        page.add_init_script(script)
        page.goto(address)
        return page

    yield visit
    contexts[0].close()
    assert not faults


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def pause(page):
    """As long as a person takes to look at an image."""
    page.wait_for_timeout(500)


def enter(page, name):
    page.keyboard.press("/")
    page.keyboard.insert_text(name)
    page.keyboard.press("Enter")


def choices(page):
    return page.locator("#choices .name").all_text_contents()


def download(page, file, act=None):
    with page.expect_download() as saving:
        act() if act else press(page, "Control+s")
    assert saving.value.suggested_filename == "labels.csv"
    saving.value.save_as(file)
    return file


def saved_labels(page, tmp_path):
    return read_domain(download(page, tmp_path / "saved.csv")).labels


def test_keys_label_skip_undo_and_change(visit, ask, tmp_path):
    questions = ask()
    examples = {"cat": [tmp_path / "gone.png", *(each.image for each in questions)]}
    write_labelling(tmp_path, questions, CLASSES, examples)
    page = visit(tmp_path)
    assert choices(page) == ["caterpillar", "cat", "Alarm_Clock", "Straße", "007", "café"]
    assert page.locator("#choices button").nth(1).locator("img").count() == 3
    assert page.locator("#image").evaluate("e => [e.naturalWidth, e.height > 400]") == [24, True]

    page.keyboard.down("2")
    page.keyboard.down("2")  # held down
    page.keyboard.up("2")
    press(page, "ArrowRight", "?", "3")
    assert saved_labels(page, tmp_path) == ["cat", None, UNKNOWN, "Alarm_Clock"]
    assert page.inner_text("#summary") == "Skipped: 1 of 4."
    press(page, "Backspace", "Control+z")
    assert page.inner_text("h1") == "Image 3 of 4"
    press(page, "ArrowLeft", "ArrowLeft")
    assert page.inner_text("#choices [aria-pressed=true] .name") == "cat"
    press(page, "1", "ArrowDown", "ArrowDown", "Enter", "4", "ArrowLeft", "Delete")
    assert saved_labels(page, tmp_path) == ["caterpillar", "cat", None, None]
    press(page, "Backspace", "Backspace", "Backspace", "Backspace")
    assert saved_labels(page, tmp_path) == ["cat", None, None, None]


def test_typing_finds_a_class_or_adds_one(visit, ask, tmp_path):
    typed = {" alarm  CLOCK": "Alarm_Clock", "STRASSE": "Straße", "7.0": "007", "CAT": "cat"}
    typed |= {"cafe": "café", "unknown": UNKNOWN, "Red fox": "Red fox", "red_FOX": "Red fox"}
    write_labelling(tmp_path, ask([f"{i}.png" for i in range(11)]), CLASSES, {})
    page = visit(tmp_path)
    for name in typed:
        enter(page, name)
    assert page.locator("#choices button", has_text="Red fox").locator("img").count() == 2
    press(page, "7")
    pause(page)
    press(page, "o", "w", "l", "Escape", "c", "a")
    assert choices(page) == ["caterpillar", "cat", "café", "ca"]
    press(page, "ArrowUp", "Enter", "r", "2", "d", "Backspace", "Enter")
    assert saved_labels(page, tmp_path) == [*typed.values(), "Red fox", "ca", "r2"]


def test_a_digit_is_the_key_of_its_class_and_a_sample_shows_no_guess(visit, ask, tmp_path):
    write_labelling(tmp_path, ask(likeliest=[]), list("0123456789"), {})
    page = visit(tmp_path)
    assert "Likeliest" not in page.inner_text("main") and tmp_path.name not in page.inner_text(
        "body"
    )
    press(page, "7", "0", "?")
    assert saved_labels(page, tmp_path) == ["7", "0", UNKNOWN, None]


def test_answers_outlast_the_page_and_stay_with_it(visit, ask, tmp_path):
    for name in ("one", "two"):
        write_labelling(tmp_path / name, ask(), CLASSES, {})
    page = visit(tmp_path / "one")
    enter(page, "owl")
    press(page, "1")
    page.close()
    write_labelling(tmp_path / "one", ask(), CLASSES, {})
    page, other_tab = visit(tmp_path / "one"), visit(tmp_path / "one")
    assert page.inner_text("h1") == "Image 3 of 4" and "owl" in choices(page)
    press(other_tab, "Backspace")
    expect(page.locator("h1")).to_have_text("Image 2 of 4")
    assert saved_labels(page, tmp_path) == ["owl", None, None, None]

    assert visit(tmp_path / "two").inner_text("#count") == "0 labelled"
    write_labelling(tmp_path / "one", ask()[::-1], CLASSES, {})
    page.reload()
    assert page.inner_text("#count") == "0 labelled"


def test_without_storage_or_an_image_it_says_so_and_works(visit, ask, tmp_path):
    questions = ask()
    questions[0].image.write_bytes(b"broken")
    write_labelling(tmp_path, questions, CLASSES, {})
    refusal = "Object.defineProperty(window, 'localStorage', {get() { throw Error('refused') }})"
    page = visit(tmp_path, refusal)
    assert page.is_visible("#no-storage") and page.is_visible("#no-image")
    press(page, "2", "1")
    with page.expect_event("dialog") as leaving:
        page.close(run_before_unload=True)
    leaving.value.dismiss()
    assert saved_labels(page, tmp_path) == ["cat", "caterpillar", None, None]


def test_hundreds_of_classes_on_a_phone(visit, ask, tmp_path):
    names = [f"class {i}" for i in range(400)] + ["long" * 40]
    photo = write_image(tmp_path / "photo.jpg", (160, 160))
    questions = ask(likeliest=[names[-1], "class 7", UNKNOWN])
    write_labelling(tmp_path, questions, names, dict.fromkeys(names, [photo] * 3))
    assert (tmp_path / "label.html").stat().st_size < 1_500_000
    page = visit(tmp_path, **PHONE)
    for part in ("#image", "#search", "#choices", "#save", "#undo", "#unknown"):
        box = page.locator(part).bounding_box()
        assert box["x"] + box["width"] <= 360 and box["y"] + box["height"] <= 640, part
        assert box["height"] >= {"#image": 150, "#choices": 260}.get(part, 44), part
    page.get_by_text("class 7", exact=True).tap()
    pause(page)
    page.fill("#search", "399")
    page.get_by_text("class 399").tap()
    for button in ("#skip", "#unknown", "#undo", "#unknown", "#cards .skipped"):
        page.tap(button)
    page.get_by_text("class 250").tap()
    file = download(page, tmp_path / "saved.csv", lambda: page.tap("#save"))
    assert read_domain(file).labels == ["class 7", "class 399", "class 250", UNKNOWN]


@pytest.fixture
def page(visit, ask, tmp_path):
    write_labelling(tmp_path, ask(likeliest=[]), ["bolt", "washer", "10 mm", "1x"], {})
    return visit(tmp_path, has_touch=True)


def test_a_double_tap_labels_one_image(page, tmp_path):
    page.get_by_text("bolt").dblclick()
    page.dblclick("#unknown")
    pause(page)
    page.tap("#unknown")
    assert saved_labels(page, tmp_path) == ["bolt", UNKNOWN, UNKNOWN, None]


def test_enter_presses_the_button_that_the_keyboard_is_on(page, tmp_path):
    press(page, "ArrowDown")
    page.focus("#skip")
    press(page, "Enter", "ArrowDown", "Enter")
    page.click("#unknown")
    press(page, "Enter")
    assert saved_labels(page, tmp_path) == [None, "bolt", UNKNOWN, None]


def test_a_digit_is_a_key_again_once_a_typo_is_deleted(page, tmp_path):
    press(page, "x", "Backspace", "Backspace", "3", "Enter")
    assert saved_labels(page, tmp_path) == ["washer", None, None, None]


@pytest.mark.parametrize("name", ["10 mm", "1x", "4x4", "23a"])
def test_a_name_may_start_with_a_digit(name, page, tmp_path):
    page.keyboard.type(f"{name}\n")
    assert saved_labels(page, tmp_path) == [name, None, None, None]


def test_undo_takes_back_a_skip_and_no_answer(page, tmp_path):
    press(page, "2", "ArrowRight", "Backspace")
    assert page.inner_text("h1") == "Image 2 of 4"
    assert saved_labels(page, tmp_path) == ["bolt", None, None, None]


def test_saving_takes_the_name_that_is_typed_unless_it_is_unclear(page, tmp_path):
    page.keyboard.type("Washer")
    assert saved_labels(page, tmp_path) == ["washer", None, None, None]
    page.keyboard.type("nut")
    assert saved_labels(page, tmp_path) == ["washer", "nut", None, None]
    press(page, "b", "o", "Control+s")
    assert "Not saved" in page.inner_text("#status") and page.input_value("#search") == "bo"


@pytest.mark.parametrize("typo", ["wahser", "wsher", "washers"])
def test_a_near_miss_is_suggested_and_not_taken_unseen(typo, page, tmp_path):
    page.keyboard.type(f"{typo}\n")
    assert choices(page) == ["washer", typo] and page.inner_text("#count") == "0 labelled"
    press(page, "Enter")
    assert saved_labels(page, tmp_path)[0] == "washer"


def saved_by_spreadsheets(file):
    """They keep the apostrophe before a formula, and turn 007 into 7."""
    with file.open(encoding="utf-8-sig", newline="") as content:
        rows = [[7 if cell == "007" else cell for cell in row] for row in csv.reader(content)]
    rows[3:3] = [["", ""]]
    for delimiter, encoding in [(";", "utf-8-sig"), (",", "utf-8"), ("\t", "utf-16")]:
        text = io.StringIO()
        csv.writer(text, delimiter=delimiter).writerows(rows)
        file.write_bytes(text.getvalue().encode(encoding))
        yield file
    workbook = openpyxl.Workbook()
    for row in rows:
        workbook.active.append(row)
    workbook.save(file.with_suffix(".xlsx"))
    yield file.with_suffix(".xlsx")


def test_names_stay_text_from_the_page_to_training(visit, ask, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    asked = ask(["old.png", *ODD_FILES, "skipped.png"], ODD_CLASSES)
    old, *questions = [each._replace(name=each.image.name) for each in asked]
    earlier = [(old.name, "-owl")]
    write_labelling(tmp_path, questions, ODD_CLASSES, {}, earlier)
    page, blank = visit(tmp_path), (tmp_path / "labels.csv").read_bytes()
    assert download(page, tmp_path / "saved.csv").read_bytes() == blank
    assert blank.startswith(b"\xef\xbb\xbfpath,label\nold.png,'-owl\n'=a.png,\n")
    assert choices(page) == [*ODD_CLASSES, "-owl"]
    for key, name in enumerate(ODD_FILES, 1):
        assert key in (7, 9) or page.text_content("#file") == name
        page.locator("#choices button").nth(key - 1).press("Enter")

    file = download(page, tmp_path / "saved.csv")
    assert b"\n'=a.png,'=1+1\n" in file.read_bytes()
    paths, labels = [each.image for each in asked], ["-owl", *ODD_CLASSES, None]
    domain = read_domain(file)
    assert (domain.paths, domain.labels) == (paths, labels)
    for again in map(read_domain, saved_by_spreadsheets(file)):
        assert again.paths == paths
        assert list(again.indices(labels[:-1])) == [*range(10), -1]


def test_a_second_round_keeps_the_first_rounds_labels(ask, tmp_path):
    first, *rest = ask()
    folder, earlier = tmp_path / "out", [(first.name, "007")]
    write_labelling(folder, [first], CLASSES, {})
    assert (folder / "labels.csv").read_text() == f"path,label\n{first.name},\n"
    (folder / "labels.csv").write_text("path;label\r\n../a.png;7\r\n", "utf-8-sig")
    with pytest.raises(InputError, match="would be lost"):
        check_free(folder, [(first.name, "cat")], [])
    for _ in range(2):
        write_labelling(folder, rest, CLASSES, {}, earlier)
    assert read_domain(folder / "labels.csv").labels == ["007", None, None, None]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("labels.csv", b"path,label\na.png,cat\n"),
        ("labels.csv", b"path,label\na.png,,look again\n"),
        ("labels.csv", b"path,label;\na.png,;cat\n"),
        ("labels.csv", b"name,price\n"),
        ("labels.csv", b"\0\1\2"),
        ("label.html", b"<p>Mine</p>"),
    ],
)
def test_nothing_is_overwritten(name, content, ask, tmp_path):
    folder = tmp_path / "out"
    folder.mkdir()
    (folder / name).write_bytes(content)
    with pytest.raises(InputError, match=f"{name}.*--out"):
        write_labelling(folder, ask(), CLASSES, {})
    assert {file.name: file.read_bytes() for file in folder.iterdir()} == {name: content}
    with pytest.raises(InputError, match="not a folder"):
        check_free(folder / name, [], [])
