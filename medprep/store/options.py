"""The options of `verify`."""

from dataclasses import KW_ONLY, dataclass
from typing import Annotated

from medprep.options import Argument, OnProgress, Options
from medprep.settings import Location


@dataclass(frozen=True)
class VerifyOptions(Options):
    """Check every output against its recorded size and hash.

    No output is changed. Damaged ones are marked, so that their command's next run redoes them.
    """

    examples = """
    medprep verify datamount/train_images_manifest.csv
    medprep verify datamount/rle_masks.csv
    """

    manifest: Annotated[
        Location, Argument("MANIFEST", "The table of convert, masks, patches, seg or export.")
    ]
    _: KW_ONLY
    progress: OnProgress = None
