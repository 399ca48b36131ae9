import pytest

from keras_vda import InputError
from keras_vda.data import manifests
from keras_vda.data.domains import read_domain

pytestmark = pytest.mark.once

A, B = "my cats/a 1.jpg", "dogs/б.PNG"


@pytest.fixture
def read(tmp_path):
    for name in (A, B):
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).touch()

    def read(name, content, root=None):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        domain = read_domain(tmp_path / name, root)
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
        ("a.csv", f"Foto,Klasse\n{A},big cat\n{B},dog\n"),
        ("a.tsv", f"path\tlabel\n{A}\tbig cat\n{B}\tdog\n".replace("/", "\\")),
    ],
)
def test_ordinary_variants_read_alike(read, name, content):
    assert read(name, content) == ([A, B], ["big cat", "dog"])


@pytest.mark.parametrize("content", [f"{A}\n{B}\n", f"path\n{A}\n{B}", f"path,label\n{A},\n{B}"])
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
        (f"path,label\n{A},x\n,y\n", "row 3: the path is missing"),
        (f"{A},x,y\n", "header row"),
        (f"path,label\n{A},x\n".encode("utf-16"), "UTF-8"),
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
    listed = read_domain(lists / "office31_webcam.txt", data_dir / "office31")
    walked = read_domain(data_dir / "office31" / "webcam")
    rows = [sorted(zip(domain.paths, domain.labels, strict=True)) for domain in (listed, walked)]
    assert rows[0] == rows[1] and len(listed) == 795
