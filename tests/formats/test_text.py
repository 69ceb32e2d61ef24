"""Names in a file stay as they were typed, however it was saved."""

import pytest

from moorage.formats.text import decode


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("name", ["aÉbç__", "-ав-_a1а", "東京", "😀§§§¶¶±"])  # noqa: RUF001
def test_unicode_is_never_taken_for_a_code_page(name, encoding, caplog):
    text = f"id;cpu\n{name};4\n"
    assert (decode(text.encode(encoding)), caplog.text) == (text, "")


@pytest.mark.parametrize("name", ["São Paulo", "señor", "Århus", "büro €"])
def test_a_file_from_a_western_spreadsheet_is_read(name, caplog):
    text = f"id;cpu;memory\n{name};4;8Gi\n"
    assert decode(text.encode("cp1252")) == text
    assert "Windows-1252" in caplog.text


def test_what_is_no_text_is_refused():
    with pytest.raises(ValueError, match="save it as UTF-8"):
        decode(bytes(range(256)))
