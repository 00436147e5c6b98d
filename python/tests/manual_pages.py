"""Reads the manual's pages. test_manual.py describes what their blocks mean."""

import re
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PAGES = ["README.md", *sorted(f"docs/{page.name}" for page in (ROOT / "docs").glob("*.md"))]
FENCE = re.compile(r"^( *)```(\S*)\n(.*?)^\1```$", re.S | re.M)


@dataclass
class Block:
    page: str
    line: int  # of its first statement
    language: str
    code: str
    shown: list[str] = field(default_factory=list)  # what the page says that it prints

    def check_output(self, printed):
        for shown in self.shown:
            assert shows(shown, printed), (
                f"{self.page}:{self.line} shows\n{shown}\nbut the block prints\n{printed}"
            )


def shows(shown, printed):
    """Whether the runs of words between lines of "..." were all printed, in order."""
    rest = f" {' '.join(printed.split())} "
    for run in re.split(r"^ *\.\.\.$", shown, flags=re.M):
        if words := " ".join(run.split()):
            _, found, after = rest.partition(f" {words} ")
            if not found:
                return False
            rest = f" {after}"
    return True


def read(page):
    return (ROOT / page).read_text(encoding="utf-8")


def code_blocks(page, language):
    text = read(page)
    blocks = []
    for fence in FENCE.finditer(text):
        indent, label, body = fence.groups()
        line = text.count("\n", 0, fence.start()) + 2
        assert label not in ("c++", "cc", "py"), f"{page}:{line}: label it cpp or python"
        if label in ("cpp", "python"):
            blocks.append(Block(page, line, label, re.sub(f"(?m)^{indent}", "", body)))
        elif label == "text":
            assert blocks, f"{page}:{line} shows output, but no code comes before it"
            blocks[-1].shown.append(body)
    return [block for block in blocks if block.language == language]


def pages_with(language):
    return [page for page in PAGES if code_blocks(page, language)]
