import pytest

from keras_vda import InputError
from keras_vda.data.labels.descriptions import read_descriptions

pytestmark = pytest.mark.once

CLASSES = ["c0", "Late_Blight", "c2"]
MEANT = {"c0": "a leaf, dry and brown", "Late_Blight": "a café's leaf"}


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ('class,description\nc0,"a leaf, dry and brown"\nLate_Blight,a café\'s leaf\n', "utf-8"),
        ("c0,a leaf, dry and brown\nlate blight,a café's leaf", "utf-8-sig"),
        ("Ours;;\r\n\r\nC0;a leaf, dry and brown;\r\n;;\r\nLate_Blight;a café's leaf;", "cp1252"),
        ("c0\ta leaf, dry and brown\nc2\t\nLate_Blight\ta café's leaf\n", "utf-16"),
        ('description,class\n"a leaf, dry and brown",c0\na café\'s leaf,Late_Blight\n', "utf-8"),
        ("id;Class;Text;note\n1;c0;a leaf, dry and brown;ok\n2;Late_Blight;a café's leaf", "utf-8"),
        ("class,description\nc0,a leaf, dry and brown\nLate_Blight,a café's leaf\n", "utf-8"),
        ("c0: a leaf, dry and brown\nLate_Blight: a café's leaf\n", "utf-8"),
    ],
)
def test_files_as_people_save_them(text, encoding, tmp_path):
    (tmp_path / "classes.csv").write_bytes(text.encode(encoding))
    assert read_descriptions(tmp_path / "classes.csv", CLASSES) == MEANT


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "describes no class"),
        ("class,description\nc0,\nc2,\n", "describes no class"),
        ("a leaf\na stem\n", "describes no class"),
        ("c0,a leaf\nc7,a stem\n", "'c7', which is no class"),
        ("class,description\nc7,a stem\nc0,a leaf\n", "'c7', which is no class"),
        ("c0,a leaf\nC0,a stem\n", "c0 twice"),
    ],
)
def test_mistakes_are_named(text, message, tmp_path):
    (tmp_path / "classes.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read_descriptions(tmp_path / "classes.csv", CLASSES)
