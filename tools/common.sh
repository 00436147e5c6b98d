# Sourced by the other tools: installs what is missing, and builds. Its output goes to stderr.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd -P)
build="$root/build"
sanitizer=
torch_release=
cache="${XDG_CACHE_HOME:-$HOME/.cache}/fusewright"
jobs=${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}

# CUDA 12's binaries load under the drivers of both CUDA 12 and CUDA 13.
cuda_wheels=(nvidia-cuda-nvrtc-cu12==12.9.86 nvidia-cuda-runtime-cu12==12.9.79)

fail() {
  echo "$0: $*" >&2
  exit 2
}

install_packages() {
  (($# > 0)) || return 0
  command -v apt-get >/dev/null || fail "please install the equivalents of Debian's $*"
  local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -q -o DPkg::Lock::Timeout=300)
  if ((EUID != 0)); then
    command -v sudo >/dev/null || fail "please run, as root: apt-get install $*"
    apt=(sudo "${apt[@]}")
  fi
  echo "Installing $*"
  # One unreachable source fails the update, though the others may have all that is needed.
  "${apt[@]}" update || true
  "${apt[@]}" install -y --no-install-recommends "$@"
}

ensure_packages() {
  local missing=() name
  for name in g++:g++ cmake:cmake ninja:ninja-build ccache:ccache; do
    command -v "${name%:*}" >/dev/null || missing+=("${name#*:}")
  done
  # On other systems, CMake names the libraries that it cannot find.
  if command -v dpkg-query >/dev/null; then
    for name in libabsl-dev nlohmann-json3-dev libgtest-dev libgmock-dev libbenchmark-dev; do
      [[ $(dpkg-query -W -f '${db:Status-Status}' "$name" 2>/dev/null) == installed* ]] ||
        missing+=("$name")
    done
  fi
  install_packages "${missing[@]}"
}

has_toolkit() {
  local home library
  for home in ${CUDA_HOME:+"$CUDA_HOME"} /usr/local/cuda; do
    [[ -f $home/include/cuda.h && -f $home/include/nvrtc.h ]] || continue
    for library in "$home"/lib{64,}/libnvrtc.so.{13,12}; do
      [[ -f $library ]] && return 0
    done
  done
  return 1
}

ensure_cuda() {
  local folder="$root/.cache/cuda"
  if [[ -d $folder ]] || has_toolkit; then return 0; fi
  python3 -m pip --version &>/dev/null || install_packages python3-pip ca-certificates
  echo "There is no CUDA toolkit, so NVIDIA's wheels go into $folder"
  rm -rf "$folder.partial"
  python3 -m pip install --quiet --disable-pip-version-check --no-deps --only-binary :all: \
    --target "$folder.partial" "${cuda_wheels[@]}"
  mv "$folder.partial" "$folder"
  rm -f "$build/CMakeCache.txt"
}

# False too where the checkout has been moved since.
is_configured() {
  [[ -f $build/build.ninja || -f $build/Makefile ]] &&
    grep -qsxF "CMAKE_HOME_DIRECTORY:INTERNAL=$root" "$build/CMakeCache.txt"
}

# The locks let several tools start at once.
configure() {
  mkdir -p "$build"
  (
    flock 9
    ensure_packages
    ensure_cuda
    is_configured || cmake --fresh --log-level=WARNING -G Ninja -S "$root" -B "$build" \
      -DFUSEWRIGHT_SANITIZER="$sanitizer"
  ) 9>"$build/.lock" </dev/null >&2
}

build_target() {
  configure
  flock "$build/.lock" cmake --build "$build" --parallel "$jobs" --target "$1" </dev/null |
    sed -u '/^ninja: no work to do/d; /Re-checking globbed/d' >&2
}

# Sets `python` to an interpreter that has PyTorch and the test tools: $PYTHON, or else that of an
# environment which is made once, in the user's cache folder.
ensure_python() {
  if [[ -n ${PYTHON:-} ]]; then
    python=$(command -v "$PYTHON") || fail "PYTHON is '$PYTHON', which is not a program"
    return
  fi
  local requirements="$root/tools/python_requirements.txt"
  if [[ -n $torch_release ]]; then
    mkdir -p "$build"
    sed "s/^torch==.*/torch==$torch_release/" "$requirements" >"$build/torch_$torch_release.txt"
    requirements="$build/torch_$torch_release.txt"
  fi
  ensure_environment "$requirements" python
  python="$environment/bin/python"
}

# Sets `environment` to a virtual environment with these requirements, named after their contents.
ensure_environment() {
  local requirements=$1 folder="$cache/$2"
  environment="$folder/venv-$(sha256sum <"$requirements" | cut -c1-12)"
  mkdir -p "$folder"
  (
    flock 9
    if [[ ! -f $environment/complete || ! -x $environment/bin/python ]]; then
      python3 -c 'import ensurepip' &>/dev/null || install_packages python3-venv ca-certificates
      echo "Installing ${requirements#"$root/"} into $environment"
      python3 -m venv --clear "$environment"
      "$environment/bin/pip" install --quiet --disable-pip-version-check --no-cache-dir \
        -r "$requirements"
      touch "$environment/complete"
    fi
  ) 9>"$environment.lock" </dev/null >&2
}

# Builds the module for `python`, and puts the package on PYTHONPATH.
build_python() {
  ensure_python
  configure
  (
    flock 9
    grep -qsxF "FUSEWRIGHT_BUILD_PYTHON:BOOL=ON" "$build/CMakeCache.txt" &&
      [[ $(sed -n 's/^Python_EXECUTABLE:[A-Z]*=//p' "$build/CMakeCache.txt") == "$python" &&
        -d $root/python/fusewright.dist-info ]] && exit
    "$python" -c 'import os, sys, sysconfig
sys.exit(not os.path.exists(sysconfig.get_path("include") + "/Python.h"))' ||
      install_packages python3-dev
    rm -f "$root"/python/fusewright/_core.*
    cmake --log-level=WARNING -S "$root" -B "$build" -U '*Python_*' -U 'NB_*' \
      -DFUSEWRIGHT_BUILD_PYTHON=ON -DPython_EXECUTABLE="$python"
  ) 9>"$build/.lock" </dev/null >&2
  build_target python
  export PYTHONPATH="$root/python${PYTHONPATH:+:$PYTHONPATH}"
}
