import unicodedata
from urllib.parse import quote

import openpyxl
import pytest

from keras_vda import InputError
from keras_vda.data.labels import manifests
from keras_vda.data.labels.domains import read_domain
from keras_vda.data.labels.manifests import Hints

pytestmark = pytest.mark.once

A, B = "my cats/a 1.jpg", "dogs/б.PNG"
LOCAL = "/data/local-files/?d="  # as Label Studio exports it


@pytest.fixture
def read(tmp_path):
    for name in (A, B):
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).touch()

    def read(name, content, root=None, **hints):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        domain = read_domain(tmp_path / name, Hints(root, **hints))
        return [str(path.relative_to(tmp_path)) for path in domain.paths], domain.labels

    return read


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", f"{A} big cat\n{B} dog\n"),
        ("a.txt", f"# photos\r\n\r\n{A}\tbig cat\r\n{B}\tdog"),
        ("a.txt", f'path label\n"{A}"  big cat\n  {B} dog  \n'),
        ("a.csv", f"path,label\n{A},big cat\n{B},dog\n"),
        ("a.CSV", f"\ufeffPath;LABEL\r\n{A};big cat\r\n;\r\n{B};dog\r\n"),
        ("a.csv", f"sep=;\nImage;;\n\nid;Class;File name\n1;big cat;{A}\n2;dog;{B}\n"),
        ("a.csv", f'Shoot of May, 2024\n"path", "label"\r"{A}", "big cat"\r{B}, dog'),
        ("a.csv", f"{A},big cat\n{B},dog\n"),
        ("a.csv", f'path,label;\r\n"{A},""big cat""";\r\n{B},;dog\r\n;\r\n'),
        ("a.csv", f"path,label;label\n{A},;big cat\n{B},dog;dog\n"),
        ("a.csv", f"Foto,Klasse\n{A},big cat\n{B},dog\n"),
        ("a.tsv", f"path\tlabel\n{A}\tbig cat\n{B}\tdog\n".replace("/", "\\")),
        ("a.txt", f"path\tlabel\r\n{A}\tbig cat\r\n{B}\tdog\r\n".encode("utf-16")),
        ("a.csv", f'path,label,note\n{A},big cat,"two\nlines"\n{B},dog,5" wide\n'),
        ("a.csv", f"# path,label\n{A},big cat\n# x.jpg,cat\n#y.jpg,cat\n# a, b, c\n{B},dog\n"),
        ("a.csv", f'path,label\n{A},"big\ncat"\n{B},dog\n'),
        ("a.txt", f"# columns: path, label\n{A} big cat\n{B} dog\n"),
        ("a.csv", f"# e.g. a.jpg\n# image, class, of 2024\nlabel,path\nbig cat,{A}\ndog,{B}\n"),
        ("a.csv", f",path,label\n0,{A},big cat\n#1,{A},owl\n2,{B},dog\n"),
        ("a.csv", f"mask_path,img_path,label\n{B},{A},big cat\n{A},{B},dog\n"),
        ("a.csv", f"id,url,label\n{A[:-4]},ftp://x/1.jpg,big cat\n{B[:-4]},ftp://x/2.jpg,dog\n"),
        ("a.csv", f"id,path,label\n#1,{A},big cat\n# 2,{B},dog\n"),
        ("a.csv", f"site,Foto,label\nx,{A},big cat\ny,{B},dog\n"),
        ("a.csv", f"path,label\n{A.upper()},big cat\n{B.lower()},dog\n"),
        ("a.csv", f"Image list\nid,label\n{A[:-4]},big cat\n{B[:-4]},dog\n"),
        ("a.csv", f"filename, dog, big cat\n{A}, 0, 1\n{B}, 1, 0\n"),
        ("a.csv", f"image;big cat;dog\n{A[:-4]};1.0;0.0\n{B[:-4]};0.0;1.0\n"),
        ("a.csv", f",path,species\n0,{A},big cat\n1,{B},dog\n"),
        ("a.txt", "my cats/a 1\tbig cat\ndogs/б dog\n"),
        ("a.csv", f"path,label\n{A},big cat\n{B},\npath,label\n{A},\n{B},dog\n"),
        ("a.csv", f"image,label\n{LOCAL}{quote(A)},big cat\nhttp://host{LOCAL}{quote(B)},dog\n"),
    ],
)
def test_ordinary_variants_read_alike(read, name, content):
    assert read(name, content) == ([A, B], ["big cat", "dog"])


@pytest.mark.parametrize(
    "content", [f"{A}\n{B}\n", f"path\n{A}\n{B}", f"path,label\n{A},\n{B}", f",0\n0,{A}\n1,{B}"]
)
def test_labels_are_optional(read, content):
    assert read("a.csv", content) == ([A, B], [None, None])


def test_numbers_take_their_folders_names_and_root_moves_the_paths(read, tmp_path):
    content = f"/home/old/data/{A} 7\n/home/old/data/{B} 0\n"
    assert read("a.txt", content, tmp_path) == ([A, B], ["my cats", "dogs"])
    with pytest.raises(InputError, match="--root"):
        read("a.txt", content)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (f"path,label\n{A},x\n{A},y\n", "both 'x' and 'y'"),
        (f"path,label,class\n{A},x,y\n", "'label' and 'class'"),
        (f"path,label\n{A},x,y\n", "row 2: more cells"),
        (f"path,label;\n{A},x;y\n", "row 2: more cells"),
        (f"path,label\n{A},x\n,y\n", "row 3: the path is missing"),
        (f"{A},x,y\n", "header row"),
        (f"path,label\n{A},x\n".encode("utf-16-le"), "UTF-8"),
        (f'path,label\n{A},"x\n{B},y\n', r"row 2: a quote"),
        (f'path,label\n{A},x\n{B},"y\n', r"row 3: a quote"),
        (f'path,label,note\n{A},x,"5 cm\n{B},y,7 cm"\n', r"row 2: a quote"),
        ('id,label\na,"x\nb,y\n', r"row 2: a quote"),
        (f"label,path\n#x,{A}\nx,{B}\n", "class or the start of a comment"),
        ("path,label\n", "no images"),
    ],
)
def test_ambiguous_files_get_a_message(read, content, message):
    with pytest.raises(InputError, match=message):
        read("a.csv", content)


def test_a_huge_manifest_is_refused(read, monkeypatch):
    monkeypatch.setattr(manifests, "MAX_MANIFEST_BYTES", 5)
    with pytest.raises(InputError, match="Split it"):
        read("a.txt", f"{A} x\n")


def test_the_fields_own_list_matches_its_folder(data_dir, lists):
    listed = read_domain(lists / "office31_webcam.txt", Hints(data_dir / "office31"))
    walked = read_domain(data_dir / "office31" / "webcam")
    rows = [sorted(zip(domain.paths, domain.labels, strict=True)) for domain in (listed, walked)]
    assert rows[0] == rows[1] and len(listed) == 795


@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        ("cp1252", ["crème brûlée", "niño"]),
        ("cp1252", ["5 €", "10 µm"]),
        ("utf-8", ["猫", "犬"]),
        ("utf-16", ["猫", "é"]),
    ],
)
def test_excels_encodings(encoding, names, tmp_path):
    (tmp_path / "a.png").touch()
    (tmp_path / "b.png").touch()
    rows = f"a.png,{names[0]}\r\nb.png,{names[1]}\r\n" * 100
    (tmp_path / "a.csv").write_bytes(f"path,label\r\n{rows}".encode(encoding))
    domain = read_domain(tmp_path / "a.csv")
    assert domain.labels == names * 100
    assert ["Western European" in remark for remark in domain.remarks] == [True] * (
        encoding == "cp1252"
    )


def test_a_workbook(read, tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Read me", "Image"])
    sheet = workbook.create_sheet("May")
    for row in [["Shoot of May"], [], [None, "File", "Class"], [None, A, 7], [None, B, "dog"]]:
        sheet.append(row)

    def saved():
        workbook.save(tmp_path / "b.xlsx")
        return (tmp_path / "b.xlsx").read_bytes()

    assert read("a.xlsx", saved()) == ([A, B], ["7", "dog"])
    workbook.copy_worksheet(sheet).title = "June"
    with pytest.raises(InputError, match="May, June"):
        read("a.xlsx", saved())
    with pytest.raises(InputError, match="Save it as CSV"):
        read("a.xlsx", b"path,label")


@pytest.mark.parametrize("label", ["#8 screw", "# 8"])
@pytest.mark.parametrize("header", ["label,path\n", ""])
def test_a_class_may_start_with_a_hash(read, header, label):
    assert read("a.csv", f"{header}{label},{A}\nM4,{B}\n") == ([A, B], [label, "M4"])


def test_files_are_found_as_on_macos_unless_that_is_ambiguous(read, tmp_path):
    name = unicodedata.normalize("NFD", "dogs/é.png")
    (tmp_path / name).touch()
    assert read("a.txt", "Dogs/É.png x\n")[0] == [name]
    (tmp_path / "dogs" / "б.jpg").touch()
    with pytest.raises(InputError, match=r"could be .*б\.PNG.*б\.jpg"):
        read("a.csv", "id,label\ndogs/б,x\n")


def test_images_in_a_folder_beside_their_list(read, tmp_path):
    assert read("a.csv", "id,label\nб,photo\n") == ([B], ["photo"])
    (tmp_path / "my cats" / "б.png").touch()
    assert read("dogs.csv", "id,label\nб,x\na 1,y\n")[0] == [B, "dogs/a 1"]
    with pytest.raises(InputError, match=r"could be those in .*--root"):
        read("a.csv", "id,label\nб,x\n")


def test_a_list_without_extensions(read):
    assert read("a.txt", "# test split\ndogs/б\n") == ([B], [None])


@pytest.mark.parametrize("separator", ",;\t")
def test_the_columns_that_are_named(read, separator):
    table = f"Parts, May\nbefore,After Shot,label,GRADE\n{B},{A},x,1\n{A},{B},y,2\n"
    table = table.replace(",", separator)
    assert read("a.csv", table, path_column="after_shot", label_column="grade") == (
        [A, B],
        ["1", "2"],
    )
    with pytest.raises(InputError, match="--path-column"):
        read("a.csv", table)
