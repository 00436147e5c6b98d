"""The manual's C++ runs against the installed library. test_manual.py gives the conventions."""

import os
import subprocess

import pytest
from manual_pages import ROOT, code_blocks, pages_with

END_OF_BLOCK = "<end of block>"
HEAD = "#include <fusewright.h>\n#include <iostream>\nusing namespace fusewright;\nint main() {\n"


def located(block):
    return f'#line {block.line} "{block.page}"\n{block.code}'


def joined(fragments):
    scopes = [f'{{\n{located(block)}std::cout << "{END_OF_BLOCK}";\n' for block in fragments]
    return HEAD + "".join(scopes) + "}" * (len(fragments) + 1)


@pytest.fixture
def output_of(prefix, tmp_path):
    libraries = next(prefix.glob("lib*/**/libfusewright.so")).parent

    def build_and_run(source):
        (tmp_path / "page.cpp").write_text(source, encoding="utf-8")
        flags = ["-std=c++20", "-pthread", f"-I{prefix / 'include'}", "-iquote", ROOT]
        linking = [f"-L{libraries}", "-lfusewright", f"-Wl,-rpath,{libraries}"]
        compiler = os.environ.get("CXX", "g++")
        subprocess.check_call([compiler, *flags, "page.cpp", "-o", "page", *linking], cwd=tmp_path)
        return subprocess.check_output([tmp_path / "page"], cwd=tmp_path, encoding="utf-8")

    return build_and_run


@pytest.mark.parametrize("page", pages_with("cpp"))
def test_cpp_blocks_print_what_the_page_shows(page, output_of):
    fragments = []
    for block in code_blocks(page, "cpp"):
        if block.code.startswith("#include"):
            block.check_output(output_of(located(block)))
        else:
            fragments.append(block)
    if fragments:
        *outputs, _ = output_of(joined(fragments)).split(END_OF_BLOCK)
        for block, printed in zip(fragments, outputs, strict=True):
            block.check_output(printed)
