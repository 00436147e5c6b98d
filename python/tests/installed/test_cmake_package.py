"""The installed library, from a project outside the checkout."""

import shutil
import subprocess

import pytest

PROJECT = """
cmake_minimum_required(VERSION 3.16)
project(user LANGUAGES CXX)
find_package(fusewright 0.1 REQUIRED)
add_executable(user layer_norm.cpp)
target_include_directories(user PRIVATE .)
target_link_libraries(user PRIVATE fusewright::fusewright)
"""


@pytest.mark.skipif(not shutil.which("cmake"), reason="there is no CMake")
def test_a_project_builds_and_runs_against_the_package(prefix, examples, tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(PROJECT)
    shutil.copy(examples / "layer_norm.cpp", tmp_path)
    (tmp_path / "base").mkdir()
    (tmp_path / "base" / "error.h").write_text("#error the user's own header was included\n")
    build = tmp_path / "build"
    generator = ["-GNinja"] if shutil.which("ninja") else []
    subprocess.run(
        ["cmake", *generator, "-S", tmp_path, "-B", build, f"-DCMAKE_PREFIX_PATH={prefix}"],
        check=True,
    )
    subprocess.run(["cmake", "--build", build], check=True)
    assert "is right" in subprocess.check_output([build / "user"], text=True)


def test_internal_headers_are_not_installed(prefix):
    headers = prefix / "include" / "fusewright"
    assert (headers / "runtime" / "kernel_executor.h").is_file()
    assert not (headers / "runtime" / "driver.h").exists()
    assert not (headers / "device_lower" / "pass").exists()
