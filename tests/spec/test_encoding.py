from planner.spec.files import read_lines


def test_a_long_windows_log_keeps_an_accent_that_comes_late(tmp_path):
    path = tmp_path / "log.csv"
    path.write_bytes(("1,chat\r\n" * 1_000_000 + "2,modèle\r\n").encode("windows-1252"))
    assert list(read_lines(path, limit=10**8))[-1] == "2,modèle"
