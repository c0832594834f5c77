"""What all commands share: usage, exit codes, progress, and care for the user's files."""

import json
import os
import pty
import resource
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest
from program import PROGRAM, refusal, report, run, stock


def contents():
    return {path.name: path.read_bytes() for path in Path().iterdir() if path.is_file()}


@pytest.mark.parametrize("command", ["inspect", "build", "search", "upgrade", "maintain", "eval"])
def test_help(command):
    assert command in run("--help").stdout
    text = run(command, "--help").stdout
    assert "--json" in text
    assert f"Example: faiss-aps {command} " in text


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("", "inspect"),
        ("serch", "serch"),
        ("build base.npy", "--output"),
        ("build base.npy -o i --recall 95", "(0, 1]"),
        ("build base.npy -o i --recall 0", "(0, 1]"),
        ("build base.npy -o i --recall nan", "(0, 1]"),
        ("build base.npy -o i --rows -1", "--rows"),
        ("search i queries.npy -k 0", "-k"),
        ("search i queries.npy --nprobe 3 --recall 0.9", "excludes"),
        ("upgrade i", "--in-place"),
        ("maintain i --dry-run --in-place", "--dry-run"),
    ],
)
def test_bad_usage(line, words):
    assert words in refusal(*line.split(), code=2)


def test_no_file_is_replaced_by_accident():
    stock("i", "IVF8,Flat")
    Path("link.npy").symlink_to("base.npy")
    os.link("queries.npy", "hard.npy")
    before = contents()
    assert "--force" in refusal("build", "base.npy", "-o", "i")
    assert "is the input" in refusal("build", "base.npy", "-f", "-o", "./link.npy")
    assert "is the input" in refusal("search", "i", "queries.npy", "-f", "-o", "hard.npy")
    assert "both" in refusal("search", "i", "queries.npy", "-o", "a.npy", "--distances", "./a.npy")
    assert "--in-place" in refusal("upgrade", "i", "-f", "-o", "i")
    assert "folder" in refusal("build", "base.npy", "-o", "absent/i")
    assert contents() == before


def test_a_failed_write_leaves_the_old_file_and_no_draft():
    stock("i", "IVF8,Flat")
    before = contents()

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    assert "too large" in run("upgrade", "i", "--in-place", code=1, preexec_fn=limit).stderr
    assert contents() == before


def test_a_name_stays_text_in_json():
    name = 'a "b" \\ é\n.faiss'
    assert report("build", "base.npy", "--rows", 100, "-o", name)["index"]["file"] == name
    done = run("inspect", os.fsdecode(b"\xff"), "--json", code=1, errors="replace")
    assert "No such file" in json.loads(done.stdout)["error"]


def test_progress_shows_on_a_terminal_only():
    assert run("build", "base.npy", "-o", "i").stderr == ""
    screen, terminal = pty.openpty()
    shown = b""
    with subprocess.Popen(
        [PROGRAM, "build", "base.npy", "-f", "-o", "i"], stderr=terminal
    ) as build:
        os.close(terminal)
        with suppress(OSError):  # That is how a terminal says that the program has ended.
            while more := os.read(screen, 4096):
                shown += more
    os.close(screen)
    assert build.returncode == 0
    assert b"adding" in shown
    assert shown.endswith(b"\r\033[K")
