"""The options of `convert` that are no settings of its recipe."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from medprep.conversion.exclusions import Exclusions
from medprep.store.destination import Location
from medprep.summary import Progress

if TYPE_CHECKING:
    from medprep.conversion.crop_table import CropTable


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """What belongs to one run, and not to its recipe."""

    src: Location
    exclusions: Exclusions
    crop_table: "CropTable | None"
    exclude: Location | None
    id_column: Sequence[str]
    key_file: Location | None
    limit: int | None
    sample: int | None
    force: bool
    prune: bool
    dry_run: bool
    on_cluster: bool  # where a worker can be lost without the run's hearing of it
    progress: Progress | None
