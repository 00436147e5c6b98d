# Abseil, JSON, threads and CUDA's headers.

include(FetchContent)
find_package(Threads REQUIRED)

if(FUSEWRIGHT_SANITIZER)
  # In later releases a sanitizer changes the containers' layout, which a library that was built
  # without one would not know. ThreadSanitizer cannot see into that library's absl::Mutex either,
  # so the code locks with std::mutex.
  find_package(absl 20220623 EXACT QUIET)
else()
  find_package(absl QUIET)
endif()
if(NOT absl_FOUND)
  message(STATUS "No Abseil on this system will do, so a pinned release is built into the library")
  FetchContent_Declare(absl
    URL https://github.com/abseil/abseil-cpp/releases/download/20240722.0/abseil-cpp-20240722.0.tar.gz
    URL_HASH SHA256=f50e5ac311a81382da7fa75b97310e4b9006474f9560ac46f54a9967f07d4ae3
    SOURCE_SUBDIR none)  # added below, so that only the parts in use are built
  FetchContent_MakeAvailable(absl)
  block()
    set(ABSL_PROPAGATE_CXX_STD ON)
    set(BUILD_SHARED_LIBS OFF)
    set(CMAKE_POSITION_INDEPENDENT_CODE ON)
    set(CMAKE_CXX_VISIBILITY_PRESET hidden)
    add_subdirectory("${absl_SOURCE_DIR}" "${absl_BINARY_DIR}" EXCLUDE_FROM_ALL SYSTEM)
  endblock()
endif()

FetchContent_Declare(nlohmann_json
  URL https://github.com/nlohmann/json/releases/download/v3.11.3/json.tar.xz
  URL_HASH SHA256=d6c65aca6b1ed68e7a182f4757257b107ae403032760ed6ef121c9d55e81757d
  SYSTEM FIND_PACKAGE_ARGS 3.10)
FetchContent_MakeAvailable(nlohmann_json)

# Only CUDA's headers are needed to build. Where there is no toolkit, NVIDIA's wheels serve: the
# tools put them in .cache/cuda, and pip puts them on the prefix path of a source install.
set(cuda_roots "${PROJECT_SOURCE_DIR}/.cache/cuda" ENV CUDA_HOME /usr/local/cuda)
find_path(CUDA_INCLUDE_DIR cuda.h HINTS ${cuda_roots} REQUIRED
          PATH_SUFFIXES include nvidia/cuda_runtime/include)
find_path(NVRTC_INCLUDE_DIR nvrtc.h HINTS ${cuda_roots} REQUIRED
          PATH_SUFFIXES include nvidia/cuda_nvrtc/include)
add_library(cuda_headers INTERFACE)
target_include_directories(cuda_headers SYSTEM INTERFACE ${CUDA_INCLUDE_DIR} ${NVRTC_INCLUDE_DIR})

# One more place to look at run time. A wheel runs on other machines, and finds PyTorch's NVRTC.
if(NOT SKBUILD)
  find_library(NVRTC_LIBRARY NAMES libnvrtc.so.13 libnvrtc.so.12 NAMES_PER_DIR HINTS ${cuda_roots}
               PATH_SUFFIXES lib64 lib nvidia/cuda_nvrtc/lib REQUIRED)
endif()
