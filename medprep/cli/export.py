"""`medprep export`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import medprep
from medprep.cli import options
from medprep.cli.command import command
from medprep.cli.console import Console

EXAMPLES = """
medprep export nnunet o/manifest.csv --masks o/masks.csv --folds o/folds.csv -o Dataset001_Liver
medprep export nnunet o/manifest.csv --masks o/masks.csv --channel PET:Modality=PT \
--channel CT:Modality=CT -o Dataset002_Lesions
medprep export yolo o/manifest.csv --boxes o/boxes.csv --folds o/folds.csv -o yolo
medprep export webdataset o/manifest.csv --folds o/folds.csv --label any -o s3://bucket/shards
"""

_LABELS, _KINDS = "Labels", "For one kind"


def _flag(panel: str, metavar: str, help: str, *names: str) -> Any:
    return Option(*names, metavar=metavar, help=help, rich_help_panel=panel)


@command(unit="sample")
def export(
    console: Console,
    kind: Annotated[str, Argument(metavar="KIND", help="nnunet, yolo, coco or webdataset.")],
    manifest: Annotated[str, Argument(metavar="MANIFEST", help="The converted images.")],
    out: Annotated[str, _flag(options.RUNNING, "DIR", "The folder or URL.", "--out", "-o")],
    folds: Annotated[
        Path | None,
        _flag(_LABELS, "FOLDS.csv", "From `medprep folds`. Held-out rows become the test part."),
    ] = None,
    masks: Annotated[str | None, _flag(_LABELS, "MASKS.csv", "From `medprep masks`.")] = None,
    boxes: Annotated[Path | None, _flag(_LABELS, "BOXES.csv", "From `medprep boxes`.")] = None,
    unlabelled: Annotated[
        str, _flag(_LABELS, "skip|negative", "For images that --folds does not list.")
    ] = "skip",
    unmasked: Annotated[
        str,
        _flag(
            _LABELS,
            "skip|empty-classes|empty",
            "empty-classes takes a class that a stack's label files lack for background; empty, "
            "an image that --masks does not list too.",
        ),
    ] = "skip",
    channel: Annotated[
        list[str] | None,
        _flag(
            _KINDS,
            "NAME:CONDITION",
            "nnunet: the stack of each study that is a channel, as PET:Modality=PT. Repeatable; "
            "the first gives the grid.",
        ),
    ] = None,
    label: Annotated[
        list[str] | None,
        _flag(_KINDS, "NAME", "webdataset: a column of --folds, or a glob.", "--label", "-l"),
    ] = None,
    shard_size: Annotated[
        int | None, _flag(_KINDS, "N", "webdataset: the samples in a shard. Default: 1000.")
    ] = None,
    seed: Annotated[
        int | None, _flag(_KINDS, "N", "webdataset: decides the shuffle. Default: 0.")
    ] = None,
    format: Annotated[
        str | None,
        _flag(options.RUNNING, "NAME", "Which of the stored formats to read.", "--format", "-f"),
    ] = None,
    id_column: options.IdColumn = None,
    key_file: options.KeyFile = None,
    force: options.Force = False,
    timeout: options.Timeout = None,
) -> None:
    """Hand images, labels and folds to nnU-Net, YOLO, COCO or WebDataset."""
    if kind.lower() == "nnunet":
        console.unit = "case"
    console.conclude(medprep.export(**console.arguments, progress=console.progress))
