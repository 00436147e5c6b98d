"""The manual's Python programs run."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PROGRAMS = {
    f"{page}:{number}": program
    for page in ["README.md", "docs/python.md"]
    for number, program in enumerate(
        re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.S)
    )
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_runs_and_shows_its_kernels(name, capsys):
    exec(compile(PROGRAMS[name], name, "exec"), {"__name__": "__main__"})
    assert "shared bytes" in capsys.readouterr().out
