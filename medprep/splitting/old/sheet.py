"""A label table together with what `--long` and `--join` add to it."""

from collections.abc import Sequence
from dataclasses import dataclass

from medprep.errors import UsageError
from medprep.privacy.pseudonyms import Pseudonyms
from medprep.splitting.bounds import Integers
from medprep.splitting.old.groups import Coded
from medprep.splitting.old.joining import Ids, Join, id_columns, join_images
from medprep.store.destination import Location
from medprep.tables import Table
from medprep.tables.manifest import read_manifest
from medprep.tables.matching import Image


@dataclass(frozen=True)
class Sheet:
    table: Table
    long: Ids | None = None
    join: Join | None = None

    def __len__(self) -> int:
        return len(self.table.rows)

    def joined_name(self, name: str) -> str | None:
        """The manifest's column of this name, unless the table has one itself."""
        return self.join.find(name) if self.join and self.table.find(name) is None else None

    def has(self, name: str) -> bool:
        return self.table.find(name) is not None or self.joined_name(name) is not None

    def column(self, name: str, flag: str) -> tuple[str, Coded]:
        """A column that the user named with `flag`, and its name as the table spells it."""
        if self.join and (joined := self.joined_name(name)):
            return joined, self.join.column(joined)
        index = self.table.require(name, flag)
        return self.table.columns[index].strip(), Coded.of(self.table.column(index))

    def some_rows(self, rows: Integers) -> str:
        """For messages, which give lines because an id may be confidential."""
        line = self.table.lines[int(rows.min())]
        return (
            f"1 row (line {line})" if len(rows) == 1 else f"{len(rows):,} rows (e.g. line {line})"
        )


def read_joined(manifest: Location | None) -> list[Image]:
    images: list[Image] = [] if manifest is None else list(read_manifest(manifest))
    if manifest is not None and not images:
        raise UsageError(f"--join {manifest} has no rows. Convert the images first.")
    return images


def open_sheet(
    table: Table,
    long: str | None,
    images: Sequence[Image],
    on: str | None = None,
    pseudonyms: Pseudonyms | None = None,
) -> Sheet:
    long_ids = Ids.long(table, table.require(long, "--long")) if long else None
    if not images:
        return Sheet(table, long_ids)
    columns = [table.require(on, "--on")] if on else id_columns(table)
    if long_ids and not on:
        columns = [long_ids.column]
    candidates = (
        long_ids if long_ids and column == long_ids.column else Ids.plain(table, column)
        for column in columns
    )
    if join := join_images(table, images, candidates, pseudonyms):
        return Sheet(table, long_ids, join)
    tried = ", ".join(f"'{table.columns[column]}'" for column in columns)
    key = "check that --key-file is the one `convert` used"
    raise UsageError(
        f"--join: no id in {tried} of {table.path} names a file, folder, UID or patient of the "
        "manifest. Name the id column with --on, or with --long if it holds `image_label`; "
        + (f"{key}." if pseudonyms else "for a pseudonymised manifest, give --key-file.")
    )
