"""Where the outputs of the commands for labels and predictions go."""

from medprep.store.destination import Destination, Location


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
