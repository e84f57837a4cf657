import gzip

import pytest

from planner.spec.errors import InputError
from planner.spec.files import read_lines, read_text


@pytest.mark.parametrize("encoding", ["windows-1252", "utf-8"])
def test_a_long_log_keeps_an_accent_that_comes_late(tmp_path, encoding):
    rows = "".join(f"{row},chat\r\n" for row in range(500_000))
    (path := tmp_path / "log.gz").write_bytes(gzip.compress(f"{rows}2,modèle".encode(encoding), 1))
    assert list(read_lines(path, limit=10**8))[-1] == "2,modèle"


@pytest.mark.parametrize("stray", [b"\x92", b"\xa0", b"\xe9", b"\xff\xfe", b"\x81", b"\xed"])
@pytest.mark.parametrize("mark", [b"", b"\xef\xbb\xbf"])
def test_a_stray_byte_changes_no_other_line(tmp_path, mark, stray):
    words = "café Győr Århus 日本語 🙂\n"
    (path := tmp_path / "file").write_bytes(mark + words.encode() + stray + f"\n{words}".encode())
    first, middle, last = read_text(path).splitlines(keepends=True)
    assert (first, len(middle), last) == (words, len(stray) + 1, words)


def test_a_stray_byte_leaves_the_accents_of_its_own_line(tmp_path):
    (path := tmp_path / "file").write_bytes('{"café": "Zürich 模型", "a": "'.encode() + b'\x80"}')
    assert read_text(path) == '{"café": "Zürich 模型", "a": "€"}'


@pytest.mark.parametrize("end", ["\r\n", "\r"])
def test_a_spreadsheets_own_encoding_is_read_to_its_last_line(tmp_path, end):
    lines = ["AMANHÃ cedo", "Größe à Zürich", "1\xa0000 €", "«\xa0café\xa0!\xa0»", "aquí", "été"]
    (path := tmp_path / "file").write_bytes(end.join(lines).encode("cp1252"))
    assert read_text(path).split("\n") == lines


def test_utf_16_that_is_cut_off_is_refused(tmp_path):
    (path := tmp_path / "file").write_bytes("rate = 12".encode("utf-16")[:-1])
    with pytest.raises(InputError, match="cut off"):
        read_text(path)
