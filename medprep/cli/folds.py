"""`medprep folds`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import medprep
from medprep.cli import options
from medprep.cli.command import command
from medprep.cli.console import Console

if TYPE_CHECKING:
    from medprep.splitting import Folds

EXAMPLES = r"""
medprep folds train.csv --group patient_id --label cancer --label density
medprep folds train.csv --group StudyInstanceUID --label 'C[1-7]'
medprep folds train.csv --group 'id~case\d+' --label segmentation --holdout 0.2
medprep folds stage_2_train.csv --long ID --label Label --join train_manifest.csv
medprep folds more.csv --label cancer --extend train_folds.csv
"""

_JOINING = "Joining a manifest"


@command()
def folds(
    console: Console,
    table: Annotated[Path, Argument(metavar="TABLE", help="Labels: CSV, .xlsx or .parquet.")],
    group: Annotated[
        list[str] | None,
        Option(
            "--group",
            "-g",
            metavar="COL[~PATTERN]",
            help="Rows that share this column, or the part of it that matches, stay in one fold. "
            "Repeatable. Default: the patient, where that is evident.",
        ),
    ] = None,
    label: Annotated[
        list[str] | None,
        Option(
            "--label",
            "-l",
            metavar="COL",
            help="Balance this column, or those that a glob fits: 0/1, categories, A|B lists, "
            "numbers or masks. Repeatable.",
        ),
    ] = None,
    folds: Annotated[
        int | None, Option("--folds", "-k", metavar="N", help="How many. Default: 5.")
    ] = None,
    seed: Annotated[int, Option(metavar="N", help="Another seed gives other folds.")] = 0,
    long: Annotated[
        str | None,
        Option(metavar="COL", help="This column holds image_label; an image's rows stay together."),
    ] = None,
    holdout: Annotated[
        float | None,
        Option(metavar="FRACTION", help="Move this share of the rows to a file for testing."),
    ] = None,
    extend: Annotated[
        Path | None,
        Option(metavar="OLD.csv", help="Keep the groups of these folds, and place new ones."),
    ] = None,
    join: Annotated[
        str | None,
        Option(
            metavar="MANIFEST",
            help="Let --group and --label name its columns, such as PatientID.",
            rich_help_panel=_JOINING,
        ),
    ] = None,
    id_column: options.IdColumn = None,
    on: Annotated[
        str | None,
        Option(metavar="COL", help="Another name for --id-column.", rich_help_panel=_JOINING),
    ] = None,
    key_file: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="The key of a pseudonymised manifest. The output gets its pseudonyms.",
            rich_help_panel=_JOINING,
        ),
    ] = None,
    out: Annotated[
        str | None,
        Option(
            "--out",
            "-o",
            metavar="FILE",
            help="Write this file, and not TABLE_folds.csv.",
            rich_help_panel=options.RUNNING,
        ),
    ] = None,
) -> None:
    """Split a label table into balanced folds that share no patient."""
    result = medprep.folds(**console.arguments)
    console.say(_balance_table(result))
    console.name_outputs(result.outputs)
    console.print_json(result)


def _balance_table(result: "Folds") -> str:
    balance, held = result.balance, result.holdout
    lines = [
        ["", *(f"fold {fold}" for fold in range(result.folds)), "deviation", "bound"],
        balance.rows.cells(decimals=2),
        ["groups", *(f"{count:,}" for count in balance.groups), "", ""],
        *(label.cells(decimals=2) for label in balance.labels),
    ]
    if held:
        counts = [f"{count:,}" for count in (held.rows, held.groups, *held.labels)]
        for line, cell in zip(lines, ["holdout", *counts], strict=True):
            line.append(cell)
    first, *widths = (max(map(len, column)) for column in zip(*lines, strict=True))
    text = [
        "  ".join([name.ljust(first), *map(str.rjust, cells, widths)]).rstrip()
        for name, *cells in lines
    ]
    if balance.labels:
        text.append(
            f"Worst label: {balance.worst_deviation:.2%} off an even share "
            f"(no split can do better than {balance.worst_bound:.2%}). "
            f"Mean: {balance.mean_deviation:.2%} ({balance.mean_bound:.2%})."
        )
    return "\n".join(text)
