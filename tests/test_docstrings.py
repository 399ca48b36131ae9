import doctest
import importlib
import pkgutil

import numpy as np

import keras_vda


def test_the_examples_in_docstrings():
    names = [module.name for module in pkgutil.walk_packages(keras_vda.__path__, "keras_vda.")]
    results = [doctest.testmod(importlib.import_module(n), extraglobs={"np": np}) for n in names]
    assert sum(result.attempted for result in results) > 15
    assert not any(result.failed for result in results)
