"""The pseudonym key, and the table back to the originals that is kept beside it."""

import codecs
import csv
import logging
import os
import secrets
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from medprep.errors import OutputError, UsageError
from medprep.privacy.pseudonyms import Pseudonyms
from medprep.settings import Location
from medprep.store.cells import text_cell
from medprep.store.destination import Destination

log = logging.getLogger(__name__)

_FIRST_LINE = b"medprep-key 1\n"
_SHORTEST_KEY = 16
_PATIENCE = 20  # tenths of a second


def given_key(key_file: Location | None, outside: Destination | None = None) -> Pseudonyms | None:
    """Return the key in a file, if the user gave one."""
    return read_key(key_file, outside) if key_file else None


def read_key(key_file: Location, outside: Destination | None = None) -> Pseudonyms:
    """Return the key in a file that medprep made, or any file of 16 bytes or more."""
    if outside:
        _refuse_inside(Path(key_file), outside)
    try:
        content = Path(key_file).read_bytes()
    except OSError as error:
        raise UsageError(
            f"Cannot read the key {key_file}: {error.strerror}. Give the one that `convert` used."
        ) from error
    content = content.replace(b"\r\n", b"\n")
    if content.startswith(b"medprep-key ") and not content.startswith(_FIRST_LINE):
        raise UsageError(f"The key {key_file} was made by a newer medprep. Upgrade to use it.")
    key = content.removeprefix(_FIRST_LINE).strip()
    if len(key) < _SHORTEST_KEY:
        raise UsageError(
            f"The key {key_file} has under {_SHORTEST_KEY} bytes and could be guessed. "
            "Name a file that does not exist yet, and medprep makes one."
        )
    return Pseudonyms(key)


def read_or_make_key(key_file: Location, outside: Destination) -> Pseudonyms:
    """Return the key in a file, having made a random one if there is no such file."""
    path = Path(key_file)
    _refuse_inside(path, outside)
    if not path.exists():
        scratch = path.with_name(f".{path.name}.{secrets.token_hex(4)}.tmp")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with open(scratch, "xb", opener=_owner_only) as file:
                file.write(_FIRST_LINE + secrets.token_hex(32).encode() + b"\n")
                file.flush()
                os.fsync(file.fileno())
            with suppress(FileExistsError):  # of shards that start together, the first one wins
                _put_in_place(scratch, path)
                log.info("Made the key %s. Keep it: the same pseudonyms need the same key.", path)
        except OSError as error:
            raise OutputError(f"Cannot make the key {path}: {error.strerror}.") from error
        finally:
            scratch.unlink(missing_ok=True)
    for _ in range(_PATIENCE):  # an empty file may be a key that another shard is putting in place
        if not path.is_file() or path.stat().st_size:
            break
        time.sleep(0.1)
    return read_key(path)


class Originals:
    """`KEY.originals.csv`: each pseudonym beside what it stands for. It only grows."""

    def __init__(self, key_file: Location, shard: str = "") -> None:
        self.path = f"{os.fspath(key_file)}.originals{shard and '-'}{shard}.csv"
        self._known: set[str] = set()
        self._unsaved: list[tuple[str, str, str]] = []
        with suppress(FileNotFoundError), open(self.path, encoding="utf-8", errors="replace") as f:
            self._known = {row[1] for row in csv.reader(f) if len(row) == 3}

    def add(self, rows: Iterable[tuple[str, str, str]]) -> None:
        """Rows of a column's name, a pseudonym and its original."""
        for column, pseudonym, original in rows:
            if pseudonym not in self._known:
                self._known.add(pseudonym)
                self._unsaved.append((column, pseudonym, text_cell(original)))

    def save(self) -> None:
        if not self._unsaved:
            return
        try:
            with open(self.path, "a+b", opener=_owner_only) as file:
                size = file.seek(0, os.SEEK_END)
                file.seek(max(size - 1, 0))
                if not size:
                    file.write(b"column,pseudonym,original\r\n")
                elif file.read(1) != b"\n":  # a killed run's last line
                    file.write(b"\r\n")
                csv.writer(codecs.getwriter("utf-8")(file)).writerows(self._unsaved)
        except OSError as error:
            raise OutputError(f"Cannot write {self.path}: {error.strerror}.") from error
        self._unsaved.clear()


def _put_in_place(scratch: Path, path: Path) -> None:
    """Give a new key its name, or raise FileExistsError. No existing key is ever replaced."""
    try:
        os.link(scratch, path)
    except FileExistsError:
        raise
    except OSError:  # no hard links, as on a mounted Drive: take the name, then fill it
        os.close(_owner_only(str(path), os.O_WRONLY | os.O_CREAT | os.O_EXCL))
        os.replace(scratch, path)


def _owner_only(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _refuse_inside(key_file: Path, destination: Destination) -> None:
    folder = Path(destination.disk.folder).resolve()
    key = key_file.resolve()
    inside = destination.disk.is_local and key != folder and key.is_relative_to(folder)
    if inside and key.relative_to(folder).parts[0].startswith(destination.lead):
        raise UsageError(
            f"The key {key_file} is inside the output, and whoever has it can test guesses "
            "against the pseudonyms. Give --key-file a place that you do not share."
        )
