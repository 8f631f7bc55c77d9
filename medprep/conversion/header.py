"""`medprep header`: one file's header, as `convert` writes it."""

import os
from collections.abc import Iterable
from contextlib import closing

import msgspec

from medprep.errors import InputError, UsageError
from medprep.inputs.dicom.headers import Header, HeaderPolicy
from medprep.inputs.registry import as_failure, open_image
from medprep.privacy.keys import read_key
from medprep.recipe import Recipe
from medprep.sources.kinds import open_tree
from medprep.store.destination import Location


def header(
    file: Location,
    *,
    privacy: str = "scrub",
    keep_tag: Iterable[str] = (),
    key_file: Location | None = None,
    dry_run: bool = False,
    jobs: int | None = None,
) -> Header:
    """Return a file's header as plain values, keyed by DICOM keyword.

    Args:
        file: The path or URL of one DICOM file.
        privacy: `"scrub"`, `"keep"` or `"pseudonymise"`, as for `convert`.
        keep_tag: Attributes to keep in spite of `privacy`, by keyword or as eight hex digits.
        key_file: The key for `"pseudonymise"`.
        dry_run: Not used: nothing is ever written.
        jobs: Not used: one file needs no workers.

    >>> header("sample_data/train_images/1.2.826.0.1.3680043.8.498.7.101/1.dcm")["Modality"]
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
            raise InputError(*problem)
        with closing(open_image(tree.open(sources[0], whole=False), recipe)) as opened:
            values, _ = opened.header(policy)
    except (InputError, OSError) as error:
        failure = as_failure(error)
        raise InputError(failure.reason, f"{file}: {failure.message}") from None
    return dict(msgspec.json.decode(msgspec.json.encode(values)))  # a copy that shares no list
