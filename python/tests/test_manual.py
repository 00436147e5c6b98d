"""The manual is true: its code runs and prints what it shows, and its links and lists are whole.

README.md and every page in docs/ are found by themselves. Their fenced blocks mean:

python  A page's blocks run in order, and share their variables.
cpp     A page's blocks are the statements of one `main`, after <fusewright.h>, <iostream> and
        `using namespace fusewright`. Each is a scope within the one before, so it can use earlier
        names or declare them anew. A block that starts with #include is a program of its own.
        installed/test_manual_in_cpp.py runs them.
text    Part of what the nearest code block above prints, word for word. White space does not
        count, and a line of "..." stands for anything.

Other blocks are not checked. A block within <!-- and --> runs like any other, but readers do not
see it. All code must run with and without a GPU, so name a target where the output depends on one.
"""

import re

import pytest
from manual_pages import FENCE, PAGES, ROOT, code_blocks, pages_with, read, shows


@pytest.mark.parametrize("page", pages_with("python"))
def test_python_blocks_print_what_the_page_shows(page, capfd, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    variables = {"__name__": "__main__"}
    for block in code_blocks(page, "python"):
        at_its_line = "\n" * (block.line - 1) + block.code
        exec(compile(at_its_line, ROOT / page, "exec"), variables)
        block.check_output(capfd.readouterr().out)


@pytest.mark.parametrize(
    ("shown", "is_true"),
    [
        ("32 bytes,\n  2 barriers", True),
        ("...\nplan:\n...\nbarriers\n...", True),
        ("2 bytes,", False),
        ("plan: 2 barriers", False),
        ("barriers\n...\nplan:", False),
    ],
)
def test_output_is_compared_by_whole_words_in_order(shown, is_true):
    assert shows(shown, "plan: 32 bytes, 2 barriers\n") == is_true


def prose(page):
    return FENCE.sub("", read(page))


def links(page):
    return re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`]*`", "", prose(page)))


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    broken = []
    for link in links(page):
        if "://" in link:
            continue
        path, _, anchor = link.partition("#")
        target = (ROOT / page).parent / path if path else ROOT / page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert broken == []


def test_the_readme_links_every_page():
    assert set(PAGES) - set(links("README.md")) == {"README.md"}


def section(page, heading):
    return read(page).partition(f"\n## {heading}\n")[2].partition("\n## ")[0]


def first_column(text):
    """The names in code type at the start of each row of the tables."""
    cells = re.findall(r"^\| (`.*?) \|", text, re.M)
    return [name for cell in cells for name in re.findall(r"`([^`]+)`", cell)]


def found_in_sources(pattern, *globs):
    files = sorted(file for glob in globs for file in ROOT.glob(glob))
    found = [each for file in files for each in re.findall(pattern, read(file), re.S | re.M)]
    assert found, f"nothing in {globs} matches {pattern}"
    return found


@pytest.mark.parametrize("struct", ["LowerOptions", "RunOptions"])
def test_every_field_is_listed_in_its_order(struct):
    (body,) = found_in_sources(rf"^struct {struct} {{(.*?)^}};", "csrc/**/*.h")
    fields = re.findall(r"^  (?!using|//)\S.*? (\w+)(?: = .*)?;", body, re.M)
    assert fields
    assert first_column(section("docs/options.md", struct))[: len(fields)] == fields


@pytest.mark.parametrize(
    ("heading", "pattern", "globs"),
    [
        ("torch.compile", r"^    (\w+): \w+ = ", ["python/fusewright/backend/options.py"]),
        ("Environment variables", r'getenv\("(\w+)"\)', ["csrc/**/*.cpp", "python/src/*.cpp"]),
        ("Dumps", r'^(?:[^"\n]*kNames = {| +)"(\w+)"(?:,|};)$', ["csrc/base/dump.cpp"]),
        ("CMake", r"^(?:option|set)\((FUSEWRIGHT_\w+)", ["CMakeLists.txt", "cmake/*.cmake"]),
    ],
)
def test_every_option_is_listed(heading, pattern, globs):
    listed = section("docs/options.md", heading)
    assert [name for name in found_in_sources(pattern, *globs) if f"`{name}`" not in listed] == []


def test_the_passes_are_listed_in_their_order():
    passes = found_in_sources(r'Pass{"(\w+)"', "csrc/device_lower/lower.cpp")
    assert first_column(section("docs/architecture.md", "Passes")) == ["loop_nests", *passes]
