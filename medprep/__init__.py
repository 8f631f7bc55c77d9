"""Turn trees of DICOM files into training data.

>>> import medprep
>>> medprep.convert("datamount/train_images", window=["brain"], format=["png"])  # doctest: +SKIP
"""

from importlib import import_module
from typing import TYPE_CHECKING

from medprep.errors import MedprepError
from medprep.version import __version__

if TYPE_CHECKING:
    from medprep.core.rle import decode_rle as decode_rle
    from medprep.core.rle import encode_rle as encode_rle
    from medprep.recipe import Recipe as Recipe
    from medprep.tasks.boxes import boxes as boxes
    from medprep.tasks.convert import convert as convert
    from medprep.tasks.dataset import Dataset as Dataset
    from medprep.tasks.folds import folds as folds
    from medprep.tasks.header import header as header
    from medprep.tasks.load import load as load
    from medprep.tasks.load import load_stack as load_stack
    from medprep.tasks.masks import masks as masks
    from medprep.tasks.merge import merge as merge
    from medprep.tasks.preview import preview as preview
    from medprep.tasks.recipes import recipes as recipes
    from medprep.tasks.report import report as report
    from medprep.tasks.rle import rle as rle
    from medprep.tasks.scan import scan as scan
    from medprep.tasks.verify import verify as verify

# Imported on first use, so that `--help` and each worker load only what they need.
_COMMANDS = "boxes convert folds header load masks merge preview recipes report rle scan verify"
_HOMES = {name: f"tasks.{name}" for name in _COMMANDS.split()} | {
    "Dataset": "tasks.dataset",
    "Recipe": "recipe",
    "decode_rle": "core.rle",
    "encode_rle": "core.rle",
    "load_stack": "tasks.load",
}
__all__ = ["MedprepError", "__version__"]
__all__ += sorted(_HOMES)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'medprep' has no attribute {name!r}")
    return getattr(import_module(f"medprep.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
