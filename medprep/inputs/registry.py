"""Opens a source as its kind of image file, and puts its failures into words."""

import os
import traceback
from functools import cache
from importlib import import_module

from medprep.codes import OTHER_FILES
from medprep.errors import InputError, MedprepError
from medprep.file_formats import INPUT_KINDS
from medprep.inputs.image_file import ImageFile
from medprep.recipe import Recipe
from medprep.sources.readers import Reader


def open_image(reader: Reader, recipe: Recipe, path: str = "") -> ImageFile:
    """Return the source, set to be read as the recipe asks. It takes over the reader."""
    try:
        file = _class_of(recipe.input)(reader, path)
        file.follow(recipe)
    except BaseException:
        reader.close()
        raise
    return file


def open_any(reader: Reader) -> ImageFile | None:
    """Return the source as whichever kind it is, if any. The caller closes the reader."""
    for kind in INPUT_KINDS:
        try:
            return _class_of(kind)(reader)
        except InputError as error:
            if error.reason not in OTHER_FILES:
                raise
    return None


def kind_by_name(path: str) -> str | None:
    """Return the kind that a file's extension suggests, for advice."""
    endings = ((name, f".{end}") for name, kind in INPUT_KINDS.items() for end in kind.extensions)
    return next((name for name, ending in endings if path.lower().endswith(ending)), None)


def as_failure(error: Exception) -> InputError:
    """Return whatever went wrong with one source, in words that hold no name or identifier."""
    if isinstance(error, InputError):
        return error
    if isinstance(error, MedprepError):
        raise error  # not this source's fault
    if isinstance(error, OSError):
        return InputError(
            "unreadable", os.strerror(error.errno) if error.errno else "a read failed"
        )
    if isinstance(error, MemoryError):
        return InputError("too-large", "there is not enough memory for it; try fewer --jobs")
    traceback.print_exception(error)  # a worker's output is shown only with --verbose
    return InputError("unexpected", f"{type(error).__name__} in medprep; --verbose shows where")


@cache
def _class_of(kind: str) -> type[ImageFile]:
    module, name, *_ = INPUT_KINDS[kind]
    found: type[ImageFile] = getattr(import_module(f"{__package__}.{module}"), name)
    return found
