"""A backup lets no token in again unless the operator says so."""

import sqlite3
from contextlib import closing

import pytest
from msgspec.json import encode

from moorage.embedded.data_file import DataFile, Unusable, Update
from moorage.model.principals import Principal, Token
from moorage.model.rows import load_state
from moorage_schemas.commands.tokens import ACCESS_POOL
from tests.recovery.test_formats import moorage


@pytest.fixture
def site(tmp_path):
    rows = {name: encode(Token(Principal(name, "admin"), name * 32, 1.0)) for name in ("ab", "cd")}
    with closing(DataFile(tmp_path / "site.db")) as file:
        file.commit({ACCESS_POOL: Update({"tokens": rows, "pool": {"seq": b"2"}}, [], 2)})
    moorage("export", tmp_path / "export", "--data", tmp_path / "site.db")
    return tmp_path


def tokens_in(path):
    with closing(DataFile(path)) as file:
        return sorted(load_state(ACCESS_POOL, file.tables(ACCESS_POOL)).tables.tokens)


@pytest.mark.parametrize(
    ("flags", "said"),
    [("", "ab, cd. Give"), ("--revoke ab", ": cd. Give"), ("--tokens --revoke x", "no token 'x'")],
)
def test_nothing_is_restored_until_the_tokens_are_settled(site, flags, said):
    line = "restore", site / "export", "--data", site / "new.db", *flags.split()
    assert said in moorage(*line, status=1)
    assert not (site / "new.db").exists()


@pytest.mark.parametrize(
    ("flags", "left"),
    [("--tokens", ["ab", "cd"]), ("--tokens --revoke ab", ["cd"]), ("--no-tokens", [])],
)
def test_only_the_chosen_tokens_come_back(site, flags, left):
    moorage("restore", site / "export", "--data", site / "new.db", *flags.split())
    assert tokens_in(site / "new.db") == left


def test_a_copy_of_the_data_file_is_not_served_with_its_tokens(site):
    with closing(sqlite3.connect(site / "site.db")) as db:
        db.execute("VACUUM INTO ?", [str(site / "copy.db")])
    for _ in range(2):
        with pytest.raises(Unusable, match="revoked since"):
            DataFile(site / "copy.db")
    moorage("export", site / "of-copy", "--data", site / "copy.db")
    moorage("restore", site / "of-copy", "--data", site / "new.db", "--tokens")
    assert tokens_in(site / "new.db") == tokens_in(site / "site.db") == ["ab", "cd"]
