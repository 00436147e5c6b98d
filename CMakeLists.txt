cmake_minimum_required(VERSION 3.25)
project(fusewright VERSION 0.1.0 LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

find_package(absl REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS csrc/*.cpp)
add_library(fusewright SHARED ${sources})
target_include_directories(fusewright PUBLIC csrc)
target_compile_options(fusewright PRIVATE -O1 -Wall -Wextra -Wno-missing-field-initializers)
target_link_libraries(fusewright PRIVATE absl::flat_hash_map absl::flat_hash_set absl::strings
                                         absl::str_format absl::synchronization)
