"""Making and reading the pseudonym key."""

import errno
import os

import pytest

from medprep.errors import UsageError
from medprep.privacy.keys import read_key, read_or_make_key
from medprep.store.destination import Destination


@pytest.mark.parametrize("has_links", [True, False])
def test_a_key_is_made_once_for_its_owner_alone(tmp_path, monkeypatch, has_links):
    def refuse(*_):
        raise OSError(errno.EOPNOTSUPP, "Operation not supported")

    if not has_links:
        monkeypatch.setattr(os, "link", refuse)
    path, output = tmp_path / "secret/site.key", Destination.for_input("src", tmp_path / "out")
    key = read_or_make_key(path, output)
    assert read_or_make_key(path, output) == read_key(path) == key
    assert (os.listdir(path.parent), path.stat().st_mode & 0o777) == (["site.key"], 0o600)


def test_a_key_inside_the_output_is_refused(tmp_path):
    with pytest.raises(UsageError, match="inside the output"):
        read_or_make_key(tmp_path / "out/site.key", Destination.for_input("src", tmp_path / "out"))
    assert not os.listdir(tmp_path)
