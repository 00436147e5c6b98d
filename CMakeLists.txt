cmake_minimum_required(VERSION 3.25)
project(fusewright VERSION 0.1.0 LANGUAGES CXX)

option(FUSEWRIGHT_BUILD_TESTS "Build the tests, examples and benchmarks" ${PROJECT_IS_TOP_LEVEL})
option(FUSEWRIGHT_BUILD_PYTHON "Build the Python module, for Python_EXECUTABLE" OFF)
option(FUSEWRIGHT_UNITY_BUILD "Compile each folder of the library as one unit" ON)
set(FUSEWRIGHT_SANITIZER "" CACHE STRING "asan for addresses and undefined behaviour, or tsan for threads")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

# Paths are made relative, so that checkouts share hits; the sloppiness is what precompiled headers
# need.
find_program(CCACHE ccache)
if(CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER env "CCACHE_BASEDIR=${PROJECT_SOURCE_DIR}"
      CCACHE_SLOPPINESS=pch_defines,time_macros,include_file_mtime,include_file_ctime
      CCACHE_DEPEND=1 "${CCACHE}")
endif()

# The simulator must round a product before adding to it, as the generated CUDA does.
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -ffp-contract=off)

# Binaries find their libraries beside them, so the folder can be carried to another machine. An
# old-style RPATH also covers the libraries' own dependencies.
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
set(CMAKE_BUILD_RPATH $ORIGIN)
add_link_options(LINKER:--as-needed LINKER:--disable-new-dtags)

# Without a build type: optimized, and with no debug information, which doubles the build time.
function(optimize_by_default target level)
  if(FUSEWRIGHT_SANITIZER AND level STREQUAL -O2)
    set(level -O1)  # which keeps stack traces whole
  endif()
  if(NOT CMAKE_BUILD_TYPE)
    target_compile_options(${target} PRIVATE ${level})
  endif()
endfunction()

include(GNUInstallDirs)
include(cmake/sanitizers.cmake)
include(cmake/dependencies.cmake)
set_source_files_properties(csrc/runtime/nvrtc.cpp PROPERTIES COMPILE_DEFINITIONS
                            FUSEWRIGHT_CONFIGURED_NVRTC="${NVRTC_LIBRARY}")

# What runs a plan, without what makes one. Both libraries have it, so a program links either.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS csrc/*.cpp)
set(core_sources ${sources})
list(FILTER core_sources INCLUDE REGEX "/csrc/((base|machine|symbolic|plan|runtime|saved)/[a-z_]+|\
ir/(signature|library_call)|kernel_ir/(kernel|launch|statement|value))\\.cpp$")
list(FILTER core_sources EXCLUDE REGEX "/(disk_cache|fusion_executor_cache|kernel_executor|\
kernel_store|nvrtc|parallel|save|size_grid|tolerance|validate)\\.cpp$")
set(compiler_sources ${sources})
list(REMOVE_ITEM compiler_sources ${core_sources})

add_library(fusewright_core OBJECT ${core_sources})
add_library(fusewright SHARED ${compiler_sources} $<TARGET_OBJECTS:fusewright_core>)
add_library(fusewright_runtime SHARED $<TARGET_OBJECTS:fusewright_core>)
add_library(fusewright::fusewright ALIAS fusewright)
add_library(fusewright::fusewright_runtime ALIAS fusewright_runtime)
foreach(target IN ITEMS fusewright_core fusewright fusewright_runtime)
  target_include_directories(${target} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/csrc>)
  target_compile_features(${target} PUBLIC cxx_std_20)
  target_link_libraries(${target} PRIVATE absl::flat_hash_map absl::flat_hash_set absl::btree
                        absl::cleanup absl::fixed_array
                        absl::inlined_vector absl::span absl::strings absl::str_format
                        cuda_headers Threads::Threads ${CMAKE_DL_LIBS})
  set_target_properties(${target} PROPERTIES INSTALL_RPATH $ORIGIN POSITION_INDEPENDENT_CODE ON)
endforeach()
target_link_libraries(fusewright_core PRIVATE nlohmann_json::nlohmann_json)
target_link_options(fusewright_runtime PRIVATE LINKER:--no-undefined)

# A folder's files instantiate the same templates, so together they compile in well under half the
# time. The price is that their private names must differ.
foreach(target IN ITEMS fusewright_core fusewright)
  optimize_by_default(${target} -O2)
  target_compile_options(${target} PRIVATE -fno-semantic-interposition -fvisibility-inlines-hidden)
  target_precompile_headers(${target} PRIVATE <algorithm> <array> <functional> <map> <memory>
                            <optional> <string> <unordered_map> <variant> <vector>)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${FUSEWRIGHT_UNITY_BUILD}
                        UNITY_BUILD_MODE GROUP)
endforeach()
foreach(source IN LISTS sources)
  cmake_path(GET source PARENT_PATH folder)
  cmake_path(GET folder FILENAME group)
  set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
endforeach()

add_executable(fusewright_inspect tools/inspect.cpp)
target_link_libraries(fusewright_inspect PRIVATE fusewright_runtime)
set_target_properties(fusewright_inspect PROPERTIES INSTALL_RPATH "$ORIGIN/../${CMAKE_INSTALL_LIBDIR}")

if(NOT SKBUILD)
  include(cmake/install.cmake)
endif()
if(FUSEWRIGHT_BUILD_PYTHON)
  add_subdirectory(python)
endif()

if(NOT FUSEWRIGHT_BUILD_TESTS)
  return()
endif()

enable_testing()
find_package(GTest REQUIRED)
find_package(benchmark REQUIRED)

# Under tests/, *_test.cpp holds tests, *_main.cpp is a program, and the rest serves both.
file(GLOB_RECURSE tests CONFIGURE_DEPENDS tests/*_test.cpp)
file(GLOB_RECURSE test_programs CONFIGURE_DEPENDS tests/*_main.cpp)
file(GLOB_RECURSE support CONFIGURE_DEPENDS tests/*.cpp)
list(FILTER support EXCLUDE REGEX "(_test|_main|/mock_driver)\\.cpp$")
if(FUSEWRIGHT_SANITIZER STREQUAL tsan)
  list(FILTER tests INCLUDE REGEX "/tests/runtime/[^/]+$")  # where the threads are
endif()
file(GLOB examples CONFIGURE_DEPENDS examples/*.cpp)
file(GLOB benchmarks CONFIGURE_DEPENDS benchmarks/*.cpp)

add_library(test_support INTERFACE)
target_include_directories(test_support INTERFACE tests)
target_link_libraries(test_support INTERFACE fusewright cuda_headers Threads::Threads)
if(support)
  add_library(test_support_code STATIC ${support})
  optimize_by_default(test_support_code -O0)
  target_include_directories(test_support_code PRIVATE tests)
  target_link_libraries(test_support_code PRIVATE fusewright cuda_headers GTest::gmock)
  target_link_libraries(test_support INTERFACE test_support_code)
endif()

# Once a test has opened it, the loader knows it by the driver's name.
add_library(mock_driver MODULE tests/mock_driver/mock_driver.cpp)
target_link_options(mock_driver PRIVATE LINKER:-soname,libcuda.so.1)
target_include_directories(mock_driver PRIVATE tests)
target_link_libraries(mock_driver PRIVATE cuda_headers ${CMAKE_DL_LIBS})

configure_file(tests/saved/version1.fusewright . COPYONLY)
add_executable(fusewright_tests ${tests})
add_dependencies(fusewright_tests mock_driver)
optimize_by_default(fusewright_tests -O0)
target_precompile_headers(fusewright_tests PRIVATE <gmock/gmock.h> <gtest/gtest.h>)
target_link_libraries(fusewright_tests PRIVATE test_support GTest::gmock_main)
add_test(NAME fusewright_tests COMMAND fusewright_tests)

# How the tests compile the programs that the library prints.
cmake_path(RELATIVE_PATH PROJECT_SOURCE_DIR BASE_DIRECTORY "${PROJECT_BINARY_DIR}"
           OUTPUT_VARIABLE sources_from_build)
file(GENERATE OUTPUT compile_program.sh CONTENT "# Usage: sh compile_program.sh SOURCE PROGRAM
here=$(dirname \"$0\")
exec '${CMAKE_CXX_COMPILER}' -std=c++20 -Wall -Werror ${sanitize} -I \"$here/${sources_from_build}/csrc\" \\
  \"$1\" -o \"$2\" -L \"$here\" -lfusewright -Xlinker -rpath -Xlinker \"$here\"
")

foreach(source IN LISTS test_programs)
  cmake_path(GET source STEM name)
  string(REGEX REPLACE "_main$" "" name ${name})
  add_executable(${name} ${source})
  optimize_by_default(${name} -O0)
  target_link_libraries(${name} PRIVATE test_support)
endforeach()

foreach(source IN LISTS examples)
  cmake_path(GET source STEM name)
  add_executable(example_${name} ${source})
  target_link_libraries(example_${name} PRIVATE fusewright)
  add_test(NAME example_${name} COMMAND example_${name})
endforeach()

add_executable(example_generate examples/saved_decoder/generate.cpp)
target_link_libraries(example_generate PRIVATE fusewright_runtime)

foreach(source IN LISTS benchmarks)
  cmake_path(GET source STEM name)
  add_executable(benchmark_${name} ${source})
  optimize_by_default(benchmark_${name} -O1)
  target_link_libraries(benchmark_${name} PRIVATE test_support benchmark::benchmark_main)
endforeach()
