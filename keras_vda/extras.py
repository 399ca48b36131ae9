"""The packages that only some users need."""

import importlib
from types import ModuleType

from keras_vda.errors import InputError

# For each module: what needs it, the extra that has it, and that extra's packages.
EXTRAS = {
    "imagecodecs": ("Reading compressed pixels of more than 8 bits", "codecs", "imagecodecs"),
    "pillow_heif": ("Reading HEIC", "heic", "pillow-heif"),
    "pydicom": ("Reading DICOM", "dicom", "pydicom python-gdcm"),
    "python_calamine": ("Reading a workbook", "excel", "python-calamine"),
    "tensorboardX": ("--tensorboard", "tensorboard", "tensorboardx"),
}


class MissingExtraError(InputError):
    """It ends a command. Skipping the files would train on a part of the data."""


def from_extra(module: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError:
        use, extra, packages = EXTRAS[module]
        message = f"{use} needs the `{extra}` extra of keras-vda: pip install {packages}"
        raise MissingExtraError(message) from None
