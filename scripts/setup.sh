# shellcheck shell=bash
# Defines the set-up that the test and benchmark commands share. Source it from any directory.
#
#   tote_want PACKAGES CHECK...      note Debian packages as missing unless the command CHECK passes
#   tote_install                     install what was noted, or print the command that would
#   tote_need_build_tools            the same, adding all that a build needs
#   tote_build_folder NAME           print a build folder that can be written to
#   tote_build DIR TARGET [ARG...]   configure with these CMake arguments, and build
#   tote_venv NAME REQUIREMENT...    print the path of a private Python environment
#   tote_peer_python VERSION         print a Python that has this release of fbgemm-gpu-cpu
#   tote_python_tools                print an environment with the packages of requirements.txt
#   tote_stage_package PYTHON LIBRARY DIR   make DIR/tote importable on a built libtote, without pip
#
# Only those paths go to standard output. A failure prints its cause; call these under `set -e`.

tote_root=$(CDPATH='' cd -P -- "$(dirname -- "$(readlink -f -- "${BASH_SOURCE[0]}")")/.." && pwd)
tote_missing=()

tote_say() { printf 'tote: %s\n' "$*" >&2; }

tote_fail() {
  tote_say "$@"
  exit 1
}

# Runs a command, and shows its output only if it fails.
tote_quietly() {
  local output
  output=$("$@" 2>&1 </dev/null) && return
  printf '%s\n' "$output" >&2
  return 1
}

tote_has() { command -v "$1" >/dev/null; }

# ---- System packages

# tote_compiles COMPILER LANGUAGE HEADER [FLAG...]: succeeds if a program with that header links.
tote_compiles() {
  local compiler
  read -ra compiler <<<"$1" # as in CC="ccache gcc"
  printf '#include <%s>\nint main(void) { return 0; }\n' "$3" |
    "${compiler[@]}" -x "$2" - -o /dev/null "${@:4}"
}

tote_has_header() { tote_compiles "${CC:-cc}" c "$1" 2>/dev/null; }

# Prints the first Python that can import the modules. The one on PATH may be pyenv's or conda's,
# which does not see Debian's packages, so the system's is tried too.
tote_python_with() {
  local python
  for python in python3 /usr/bin/python3; do
    "$python" -c "import sys, $1; print(sys.executable)" 2>/dev/null && return
  done
  return 1
}

# Notes packages as missing unless a check passes. The check tests for the thing itself, so a copy
# from conda or a cluster's module counts.
tote_want() {
  local package
  "${@:2}" >/dev/null 2>&1 </dev/null && return
  for package in $1; do
    [[ " ${tote_missing[*]} " == *" $package "* ]] || tote_missing+=("$package")
  done
}

tote_can_install() { ((EUID == 0)) && tote_has apt-get; }

tote_install() {
  ((${#tote_missing[@]})) || return 0
  local install=(install -y --no-install-recommends "${tote_missing[@]}")
  tote_has apt-get ||
    tote_fail "install your system's equivalent of these Debian packages: ${tote_missing[*]}"
  tote_can_install ||
    tote_fail "some packages are missing, and installing them takes root. Run this, then try again:
  sudo apt-get update && sudo apt-get ${install[*]}"
  tote_say "installing with apt-get: ${tote_missing[*]}"
  # One unreachable source fails the update, yet the packages may come from another.
  tote_quietly apt-get update || true
  DEBIAN_FRONTEND=noninteractive tote_quietly apt-get -o DPkg::Lock::Timeout=300 "${install[@]}" ||
    tote_fail "apt-get could not install ${tote_missing[*]}; its output is above"
  tote_missing=()
  hash -r
}

tote_cmake_is_recent() {
  local least found
  least=$(sed -n 's/^cmake_minimum_required(VERSION \([0-9]*\.[0-9]*\).*/\1/p' \
    "$tote_root/CMakeLists.txt")
  found=$(cmake --version 2>/dev/null | sed -n 's/^cmake version //p')
  [[ $found ]] && printf '%s\n' "$least" "$found" | sort --check=quiet --version-sort
}

tote_has_generator() { tote_has ninja || tote_has make; }

tote_has_python_tools() {
  tote_cmake_is_recent && tote_has_generator && tote_python_with jinja2 >/dev/null
}

tote_need_build_tools() {
  tote_want "gcc libc6-dev" tote_compiles "${CC:-cc}" c stdio.h
  if tote_has nvcc || tote_has hipcc || [[ -x /usr/local/cuda/bin/nvcc ]]; then
    tote_want g++ tote_compiles "${CXX:-c++}" c++ cstdio
  fi
  if tote_can_install || ! tote_python_with ensurepip >/dev/null; then
    tote_want cmake tote_has cmake
    tote_want "ninja-build make" tote_has_generator # a plain `cmake -B build` asks for make
    tote_want python3-jinja2 tote_python_with jinja2
  fi
  tote_install
  tote_has_python_tools && return
  # PyPI has these three, for a user without root or a system whose CMake is too old.
  local tools
  tools=$(tote_venv build-tools cmake ninja jinja2) || exit
  PATH=$tools/bin:$PATH
}

# ---- Folders

tote_is_writable() { mkdir -p -- "$1" 2>/dev/null && [[ -w $1 ]]; }

tote_cache_folder() {
  local folder
  for folder in "${XDG_CACHE_HOME:-${HOME:-/dev/null}/.cache}/tote" "$tote_root/.cache"; do
    tote_is_writable "$folder" && readlink -f -- "$folder" && return
  done
  tote_fail "neither ~/.cache nor $tote_root can be written to; set XDG_CACHE_HOME to a folder that can"
}

# Prints build-NAME in the source tree, or a folder in the cache if the tree is read-only.
tote_build_folder() {
  local folder=$tote_root/build-$1 cache
  if ! tote_is_writable "$folder"; then
    cache=$(tote_cache_folder) || exit
    folder=$cache/build-$1-$(cksum <<<"$tote_root" | cut -d ' ' -f 1)
  fi
  printf '%s\n' "$folder"
}

# Holds a lock until the calling subshell ends, for jobs that start together. Some network file
# systems have no locks, which is no reason to stop.
tote_lock() {
  exec 9>"$1" || exit
  flock 9 2>/dev/null || true
}

# ---- Building

# Configures DIR and builds TARGET. A relative DIR starts at the source tree. TARGET may be `all`.
tote_build() (
  local folder=$1 target=$2 python recipe
  [[ $folder == /* ]] || folder=$tote_root/$folder
  tote_is_writable "$folder" || tote_fail "cannot write to the build folder $folder"
  tote_lock "$folder/tote.lock"
  python=$(tote_python_with jinja2) || tote_fail "no Python has Jinja2; install python3-jinja2"

  local configure=(cmake -S "$tote_root" -B "$folder" -DCMAKE_BUILD_TYPE=Release
    "-DTOTE_PYTHON=$python" "${@:3}")
  tote_has ninja && configure+=(-G Ninja)
  # CMake's cache outlives a move, a dropped argument and a change of tools, so any of those
  # starts it afresh.
  recipe=$(
    printf '%s\n' "${configure[@]}" "${CC-}" "${CXX-}" "${CFLAGS-}" "${CMAKE_C_COMPILER_LAUNCHER-}"
    command -v cmake ninja make cc c++ nvcc hipcc
    tote_has_header zip.h && echo libzip
    tote_has_header csv.h && echo libcsv
    cmake --version
    cc --version 2>&1
  ) || true
  if [[ ! -f $folder/CMakeCache.txt || $recipe != "$(cat "$folder/tote.recipe" 2>/dev/null)" ]]; then
    tote_say "configuring $folder"
    rm -rf -- "$folder/tote.recipe" "$folder/CMakeCache.txt" "$folder/CMakeFiles"
    "${configure[@]}" >&2 || tote_fail "CMake could not configure $folder; its output is above"
    printf '%s\n' "$recipe" >"$folder/tote.recipe"
  fi
  cmake --build "$folder" --target "$target" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" >&2 ||
    tote_fail "the build in $folder failed; its output is above"
)

# tote_run_benchmark NAME [ARG...]: builds that program and becomes it.
tote_run_benchmark() {
  local build
  # Only the replay of a recorded batch needs libzip, so other runs do not stop for want of it.
  if [[ $* == *--requests_data_file* ]]; then tote_want libzip-dev tote_has_header zip.h; fi
  tote_need_build_tools
  build=$(tote_build_folder bench)
  # The GPU plug-ins take minutes to compile, so they are built only where a driver could use them.
  if [[ -e /dev/nvidiactl || -e /dev/kfd || -e /dev/dxg ]]; then
    tote_build "$build" tote_plugins
  else
    tote_say "this machine has no GPU driver, so the GPU plug-ins are left out"
  fi
  tote_build "$build" "$1"
  exec "$build/bin/$1" "${@:2}"
}

# ---- Python environments

# Prints the path of a cached environment, which it makes if need be. The requirements go to
# `pip install` as they are, so they may include its options.
tote_venv() (
  local cache venv recipe python
  cache=$(tote_cache_folder) || exit
  venv=$cache/$1
  shift
  tote_lock "$venv.lock"
  recipe=$(printf '%s\n' "$venv" "$@")
  # The recipe is written last, so an interrupted install is made again. So is an environment that
  # was moved, or whose Python has been upgraded or removed.
  if [[ $recipe != "$(cat "$venv/tote.recipe" 2>/dev/null)" ]] ||
    ! "$venv/bin/python" -I -c 'import pip' 2>/dev/null; then
    tote_missing=()
    tote_want python3-venv tote_python_with ensurepip
    tote_install
    python=$(tote_python_with ensurepip) || tote_fail "no Python here can make an environment"
    tote_say "installing with pip, into $venv: $*"
    rm -rf -- "$venv"
    tote_quietly "$python" -m venv "$venv" || tote_fail "$python could not make $venv"
    # Python compiles the modules that are used when it first imports them, which are few.
    PIP_USER=0 tote_quietly "$venv/bin/python" -I -m pip install --no-input --no-compile "$@" ||
      tote_fail "pip could not install $*; its output is above"
    printf '%s\n' "$recipe" >"$venv/tote.recipe"
  fi
  printf '%s\n' "$venv"
)

# Prints a Python that has a release of FBGEMM: one that TOTE_PEER_PYTHON lists, or a private one.
tote_peer_python() {
  local python pythons found venv
  local probe='import importlib.metadata as m, cffi; print(m.version("fbgemm-gpu-cpu"))'
  # Each FBGEMM release loads under one PyTorch release only.
  local -A torch=([1.8.0]='2.13.*' [1.9.0]='2.14.*')
  IFS=: read -ra pythons <<<"${TOTE_PEER_PYTHON-}"
  for python in "${pythons[@]}"; do
    [[ $python ]] || continue
    found=$("$python" -c "$probe") ||
      tote_fail "$python, in TOTE_PEER_PYTHON, is no Python with fbgemm-gpu-cpu and cffi"
    [[ $found == "$1" ]] && printf '%s\n' "$python" && return
  done
  venv=$(tote_venv "fbgemm-$1" "fbgemm-gpu-cpu==$1" "torch==${torch[$1]}" numpy cffi) || exit
  printf '%s\n' "$venv/bin/python"
}

# Prints an environment that has pytest, TorchRec and what they need, but no PyTorch.
tote_python_tools() {
  local packages
  mapfile -t packages < <(sed 's/ *#.*//; /^$/d' "$tote_root/scripts/requirements.txt")
  tote_venv python-tests --no-deps "${packages[@]}"
}

# Lays out the package as a wheel would, but for its headers. PYTHON must have cffi.
# If LIBRARY is in a build folder, this also builds libtote_torch beside it.
tote_stage_package() {
  local libraries
  libraries=$(dirname -- "$2")
  if [[ -f $libraries/../tote.recipe ]]; then
    (tote_lock "$libraries/../tote.lock" && tote_quietly cmake --build "$libraries/.." --target tote_torch)
  fi
  mkdir -p -- "$3/tote/lib"
  (cd "$tote_root/python" && find tote -name '*.py' -exec cp --parents -t "$3" {} +)
  ln -sf -- "$2" "$3/tote/lib/libtote.so.0"
  ln -sf -- "$libraries/libtote_torch.so" "$3/tote/lib/"
  [[ ! -d $libraries/../bin ]] || ln -sfn -- "$libraries/../bin" "$3/tote/bin"
  tote_quietly "$1" -B "$tote_root/scripts/prototypes.py" "$tote_root/include" "$3/tote"
}
