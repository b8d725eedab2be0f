import sys

import click
import pytest

from perdure.cli.table import print_table

FAMILY = "👨\u200d👩\u200d👧"


@pytest.mark.parametrize("two_cells", ["ab", "日", "e\u0301e\u0301", FAMILY])
def test_columns_line_up_in_any_script(capsys, two_cells):
    print_table(["NAME", "N"], [[two_cells, "1"]])
    assert capsys.readouterr().out.splitlines() == ["NAME  N", f"{two_cells}    1"]


def test_in_a_terminal_the_last_column_is_cut_between_characters(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "11")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    print_table(["ID", "TITLE"], [["a", "1234567"], ["b", "12345678"], ["c", "日本語です"], ["d", FAMILY * 4]])
    lines = click.unstyle(capsys.readouterr().out).splitlines()
    assert lines[1:] == ["a   1234567", "b   123456…", "c   日本語…", f"d   {FAMILY * 3}…"]
