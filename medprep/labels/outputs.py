"""What the commands' outputs share: where they go, and the status of a row."""

from medprep.store.destination import Destination, Location
from medprep.tables import status_for


def choose_destination(
    given: Location, manifest: Location | None, out: Location | None, table: str
) -> Destination:
    """Return `out`, or else the place beside the manifest, or else that beside the input.

    Raises UsageError if the output's `table` would replace the input, `given`.
    """
    if manifest is not None and out is None:
        destination = Destination.of_table(manifest)
    else:
        destination = Destination.for_input(given, out, table=True)
    destination.refuse_to_replace(given, table)
    return destination


def status_of(reason: str) -> str:
    """Return the status of a row with this reason, or with none."""
    if reason in ("no-structure", "not-a-label"):
        return "skipped"
    return status_for(reason) if reason else "ok"
