"""`medprep header`: one file's header, as `convert` writes it."""

import os
from collections.abc import Iterable
from contextlib import closing

import msgspec

from medprep.dicom.headers import Header, HeaderPolicy
from medprep.errors import InputError, UsageError
from medprep.recipe import Recipe
from medprep.storage.destination import Location
from medprep.storage.keys import read_key
from medprep.storage.trees import open_tree
from medprep.tasks.opening import as_failure, open_image


def header(
    file: Location,
    *,
    privacy: str = "scrub",
    keep_tag: Iterable[str] = (),
    key_file: Location | None = None,
) -> Header:
    """A file's header as plain values, keyed by DICOM keyword.

    >>> header("1.dcm")["Modality"]  # doctest: +SKIP
    'CT'
    """
    recipe = Recipe().replace(privacy=privacy, keep_tag=keep_tag)
    recipe.check_key(key_file is not None)
    policy = HeaderPolicy(recipe.privacy, recipe.keep_tag, read_key(key_file) if key_file else None)
    tree = open_tree(file)
    if os.path.isdir(file) or len(sources := list(tree.walk())) != 1:
        raise UsageError(f"{file} is not one file. `medprep scan` reads many.")
    try:
        if problem := sources[0].problem:
            raise InputError(*problem[1:])
        with closing(open_image(tree.open(sources[0], whole=False), "dicom")) as opened:
            values, _ = opened.header(policy)
    except (InputError, OSError) as error:
        failure = as_failure(error)
        raise InputError(failure.reason, f"{file}: {failure.message}") from None
    return dict(msgspec.json.decode(msgspec.json.encode(values)))  # a copy that shares no list
