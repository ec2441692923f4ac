"""Bytes become text, and text becomes tables of numbers, as people save them."""

import pytest

import simulator as sim
from simulator.readers.files import decode, read_toml
from simulator.readers.tables import read_tables

TEXT = "B\u00fcro;2499,5 \u20ac\nC:\\\u6a21\u578b\\m.gguf\n"


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
)
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r", "\r\r\n"])
def test_every_form_of_unicode_gives_the_same_text(encoding, ending):
    assert decode(TEXT.replace("\n", ending).encode(encoding), "file") == TEXT


def test_a_bad_byte_spoils_nothing_but_itself():
    assert decode(TEXT.encode() + b"\xff" + TEXT.encode(), "file") == f"{TEXT}\ufffd{TEXT}"


@pytest.mark.parametrize("raw", [b"PK\x03\x04 a workbook", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"])
def test_what_is_not_text_is_refused(raw):
    with pytest.raises(sim.InputError, match="not a text file"):
        decode(raw, "file")


def test_toml_that_lost_its_quotes_to_cp1252_names_the_cure(tmp_path):
    (tmp_path / "pc.toml").write_bytes("gpu = \u201c3090\u201d".encode("cp1252"))
    with pytest.raises(sim.InputError, match="save the file as UTF-8"):
        read_toml(tmp_path / "pc.toml")


def speeds(text):
    (table,) = read_tables(text, "table", lambda columns: "pp" in columns)
    return [table.number(row, "pp") for row in table.rows]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("tg;pp\n22,5;1,234", [1.234]),
        ("tg;pp\n22,5;1.234", [1234]),
        ("tg\tpp\n22.5\t1,234", [1234]),
        ("tg\tpp\n22.5\t1.234", [1.234]),
        ('tg,pp\n"22,5",1.234', [1234]),
        ('tg,pp\n22,"1,234"\n21,1.234', [1234, 1.234]),
        ("tg;pp\n22.5;640,5\n21;1.234,5", [640.5, 1234.5]),
    ],
)
def test_the_other_cells_or_else_the_delimiter_tell_the_decimal_mark(text, expected):
    assert speeds(text) == expected


@pytest.mark.parametrize(
    "text", ["tg;pp\n22;1,234", "tg;pp\n22;1.234", "tg\tpp\n22.5\t1,234\n21,5\t900"]
)
def test_a_mark_that_nothing_explains_is_refused(text):
    with pytest.raises(sim.InputError, match=r"line 2, pp: .* could be 1234"):
        speeds(text)


def test_a_cp1252_table_opens_unless_a_number_holds_a_lost_character():
    table = "rig;pp\nB\u00fcro;640,5\n"
    assert speeds(decode(table.encode("cp1252"), "table")) == [640.5]
    with pytest.raises(sim.InputError, match=r"line 3, pp: .* save the file as UTF-8"):
        speeds(decode(f"{table}desk;1\u00a0234".encode("cp1252"), "table"))


def test_a_row_that_is_cut_off_loses_its_last_cell():
    (table,) = read_tables("| tg | pp |\n|--|--|\n| 22 | 640 |\n| 21 | 6", "table", bool)
    assert table.rows == [(3, {"tg": "22", "pp": "640"}, False), (4, {"tg": "21"}, True)]
