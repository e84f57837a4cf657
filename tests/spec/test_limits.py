"""Files past the limits of docs/reference/files.md."""

import gzip
import os
from threading import Thread

import pytest

import planner
from planner.features.schedule.demand import read_hourly
from planner.spec import files

SERVICE = '[[service]]\nmodel = "qwen3-8b"\n'


@pytest.mark.parametrize(
    ("read", "name", "text", "message"),
    [
        (planner.plan, "a.toml", "", "is empty"),
        (planner.plan, "a.toml", "#" * (2**20 + 1), "larger than 1 MiB"),
        (planner.plan, "a.toml", "a." * 100_000 + "a = 1", "nested too deeply"),
        (planner.plan, "a.toml", SERVICE * 1001, "service: has more than 1,000 entries"),
        (planner.plan, "a.toml", SERVICE + "".join(f"[gpu.g{n}]\n" for n in range(201)), "200 en"),
        (planner.load_plan, "a.json", "[" * 34 + "]" * 34, "nested too deeply"),
        (planner.load_plan, "a.json", "[" + "0," * 500_000 + "0]", "more than 500,000 values"),
        (read_hourly, "a.csv", "hour,rate\n" + "1,1\n" * 50_001, "more than 50,000 rows"),
        (read_hourly, "a.csv", "hour,rate" + ",x" * 999, "more than 1,000 columns"),
        (read_hourly, "a.csv", "hour,rate" + "\n" * 1_200_000, "line 2: .* hold no row"),
    ],
    ids=range(10),
)
def test_a_file_past_a_limit_is_refused(tmp_path, read, name, text, message):
    (tmp_path / name).write_text(text, encoding="utf-8")
    with pytest.raises(planner.InputError, match=f"{name}.*{message}"):
        read(tmp_path / name)


def test_a_gzip_bomb_is_refused_long_before_the_size_limit(tmp_path):
    (tmp_path / "a.gz").write_bytes(gzip.compress(b"0" * 2**20) * 64)
    with pytest.raises(planner.InputError, match="over 250 times its size"):
        files.read_text(tmp_path / "a.gz", limit=2**30)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_read_only_if_something_writes_to_it(tmp_path, monkeypatch):
    os.mkfifo(pipe := tmp_path / "pipe")
    Thread(target=pipe.write_bytes, args=(b"a = 1",), daemon=True).start()
    assert files.read_toml(pipe) == {"a": 1}
    monkeypatch.setattr(files, "SECONDS_FOR_WRITER", 0)
    with pytest.raises(planner.InputError, match="a pipe with nothing in it"):
        files.read_toml(pipe)
