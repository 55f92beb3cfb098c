"""The man page and bash's completion keep up with the command."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest
from conftest import BUILD

COMMAND = BUILD / "bin" / "opdock"
PAGE = BUILD / "tools" / "opdock.1"
COMPLETION = Path(__file__).parents[2] / "tools" / "completion.bash"


def test_the_man_page_has_each_command_and_option_and_no_other():
    shown = subprocess.check_output([COMMAND, "--help"], text=True)
    terms = re.findall(r"^\.TP\n\.B\w? (.*)", PAGE.read_text().replace("\\-", "-"), re.MULTILINE)
    assert re.findall(r"--\w+", " ".join(terms)) == re.findall(r"--\w+", shown)
    commands = re.findall(r"^  ([a-z]+) ", shown, re.MULTILINE)
    assert [term.split()[0] for term in terms if re.match("[a-z]", term)] == commands


@pytest.mark.skipif(not shutil.which("groff"), reason="no groff")
def test_the_man_page_formats_without_a_warning():
    ended = subprocess.run(
        ["groff", "-man", "-ww", "-Tascii", PAGE], capture_output=True, text=True
    )
    assert (ended.returncode, ended.stderr) == (0, "")


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("", "list run explain check bench tune"),
        ("--json ex", "explain"),
        ("explain --s", "--svg"),
        ("tune --o", "--output"),
        ("list --o", ""),
        ("bench --quick arg", "argpartition argsort"),
        ("run ler", "lerp"),
        ("run lerp l", ""),
        ("tune -o l", ""),
        ("check --cases l", ""),
        ("check --device cp", "cpu cpu:0"),
        ("check --device cpu:", "0"),
        ("check --plugin cp", "cpu"),
        ("run --impl cpu/p", "cpu/portable"),
        ("run --flag cpu.thread", "cpu.threads= cpu.thread_bytes="),
        ("run --config denying.yaml --impl cpu/p", ""),
    ],
)
def test_bash_completes(tmp_path, typed, expected):
    (tmp_path / "denying.yaml").write_text("plugins: {deny: cpu}")
    script = '. "$1"; COMP_LINE=$2; COMP_POINT=${#2}; _opdock; echo "${COMPREPLY[@]}"'
    words = ["bash", "-c", script, "bash", COMPLETION, f"{COMMAND} {typed}"]
    assert set(subprocess.check_output(words, cwd=tmp_path, text=True).split()) == {
        *expected.split()
    }
