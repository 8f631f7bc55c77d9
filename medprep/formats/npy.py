"""NumPy's own format: any array, without loss."""

import io

import numpy as np

from medprep.imaging.frame import Array
from medprep.recipe import Recipe


def encode(array: Array, recipe: Recipe | None) -> bytes:
    file = io.BytesIO()
    np.save(file, np.ascontiguousarray(array), allow_pickle=False)
    return file.getvalue()


def decode(data: bytes) -> Array:
    return np.asarray(np.load(io.BytesIO(data), allow_pickle=False))
