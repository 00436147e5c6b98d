# Sourced by the other tools: installs what is missing, and builds. Its output goes to stderr.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd -P)
build="$root/build"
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
    for name in libabsl-dev libgtest-dev libgmock-dev libbenchmark-dev; do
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
    is_configured || cmake --fresh --log-level=WARNING -G Ninja -S "$root" -B "$build"
  ) 9>"$build/.lock" </dev/null >&2
}

build_target() {
  configure
  flock "$build/.lock" cmake --build "$build" --parallel "$jobs" --target "$1" </dev/null |
    sed -u '/^ninja: no work to do/d; /Re-checking globbed/d' >&2
}
