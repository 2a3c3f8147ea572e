# shellcheck shell=bash disable=SC2154 # test/run sets $folder and $scratch
# The Python package. PyTorch is large, so the tests borrow it from the peers' environments.

site_of() { "$1" -I -c 'import sysconfig; print(sysconfig.get_path("platlib"))'; }

# Sets $tools to an environment with pytest and the tests' other packages.
use_python_tools() {
  tools=$(tote_python_tools)
  export OMP_WAIT_POLICY=passive TORCHINDUCTOR_CACHE_DIR=$work/inductor
  unset PYTHONPATH PYTHONDONTWRITEBYTECODE
}

# make_environment FOLDER: one that has the tools, and no more.
make_environment() {
  "$tools/bin/python" -m venv --without-pip "$1"
  site_of "$tools/bin/python" >"$(site_of "$1/bin/python")/tools.pth"
}

# borrow_packages FOLDER PYTHON: gives it that Python's packages but FBGEMM, in place of any others.
borrow_packages() {
  rm -rf -- "$1/borrowed"
  mkdir "$1/borrowed"
  find "$(site_of "$2")" -mindepth 1 -maxdepth 1 ! -name 'fbgemm*' -exec ln -s -t "$1/borrowed" {} +
  echo "$1/borrowed" >"$(site_of "$1/bin/python")/borrowed.pth"
}

# borrow_pytorch FOLDER RELEASE: gives it the PyTorch of that FBGEMM, and a peer that has FBGEMM.
borrow_pytorch() {
  local peer
  peer=$(tote_peer_python "$2")
  borrow_packages "$1" "$peer"
  make_environment "$1/peer"
  site_of "$peer" >"$(site_of "$1/peer/bin/python")/borrowed.pth"
  export TOTE_FBGEMM_PYTHON=$1/peer/bin/python
}

# pip_install FOLDER ARG...
pip_install() { tote_quietly "$1/bin/python" -m pip install --no-input "${@:2}"; }

# with_cached_objects COMMAND...: lets a build under pip find the release library's objects. Without
# CC, it would call the compiler by Python's name for it, and the cache would take it for another.
with_cached_objects() {
  build_library
  CC=${CC:-cc} CMAKE_ARGS="-DTOTE_CUDA=OFF -DTOTE_HIP=OFF" "$@"
}

# Leaves one wheel in $work, for all the steps that need it. It is built as the published one is.
build_wheel() (
  tote_lock "$work/wheel.lock"
  compgen -G "$work/tote_embeddings-*.whl" >/dev/null && return
  with_cached_objects tote_quietly scripts/package "$work"
)

# install_wheel FOLDER RELEASE: a new environment with Tote, and the PyTorch of that FBGEMM.
install_wheel() {
  use_python_tools
  build_wheel
  make_environment "$1"
  borrow_pytorch "$1" "$2"
  pip_install "$1" --no-index "$work"/tote_embeddings-*.whl
}

# run_pytest PYTHON [ARG...]: runs outside the source tree, and counts as one test.
run_pytest() {
  cd "$scratch" || return
  "$1" -m pytest --quiet -rfEs --show-capture=stderr -p no:cacheprovider \
    --numprocesses=auto --maxprocesses=4 --dist=loadfile "--basetemp=$scratch/pytest" "${@:2}"
}

has_python_headers() {
  "$(tote_python_with ensurepip)" -c 'import sysconfig; open(sysconfig.get_path("include") + "/Python.h")'
}

needs_python() {
  needs_install
  tote_want python3-venv tote_python_with ensurepip
  tote_want python3-dev has_python_headers # for torch.compile
  tote_want ccache tote_has ccache
}

step python plain "the wheel, with PyTorch and without FBGEMM"
run_python() {
  local tools env=$scratch/env
  install_wheel "$env" 1.9.0
  check "test/python" run_pytest "$env/bin/python" "$tote_root/test/python" -m "not slow"
}

step upgrade all "the slow Python tests, and one wheel under the oldest and the newest PyTorch"
needs_upgrade() { needs_python; }
run_upgrade() {
  local tools release env=$scratch/env
  install_wheel "$env" 1.9.0
  check "the slow tests" run_pytest "$env/bin/python" "$tote_root/test/python" -m slow
  for release in 2.11 2.16; do
    borrow_packages "$env" "$(tote_venv "pytorch-$release" "torch==$release.*" cffi numpy)/bin/python"
    check "under PyTorch $release" under_pytorch "$release"
  done
}

# under_pytorch RELEASE: runs the tests that need neither FBGEMM nor TorchRec, which bind a release.
under_pytorch() {
  "$env/bin/python" -c 'import torch; print(torch.__version__)' | grep "^$1\."
  run_pytest "$env/bin/python" "$tote_root/test/python" -m "not slow" \
    -k "not torchrec and not wheel and not peer and not test_operators_fbgemm"
}

installs_from_git() {
  project_files | tar -cf - --verbatim-files-from -T - | tar -xf - -C "$scratch" --one-top-level=source
  git -C "$scratch/source" init --quiet
  git -C "$scratch/source" add --all
  git -C "$scratch/source" -c user.name=test -c user.email=test@localhost commit --quiet -m Test
  make_environment "$scratch/env"
  # pip clones into TMPDIR. The compiler cache needs that, and the build folder, to be as in the tree.
  with_cached_objects tote_quietly env "TMPDIR=$scratch" "CCACHE_BASEDIR=$scratch" \
    "$scratch/env/bin/python" -m pip install --no-input --config-settings=build-dir=build-pip \
    "git+file://$scratch/source" numpy
  run_pytest "$scratch/env/bin/python" "$tote_root"/test/python/test_{package,numpy}.py
}

step pip all "pip install from a git URL, with NumPy and no PyTorch"
needs_pip() {
  needs_python
  tote_want git tote_has git
}
run_pip() {
  local tools
  use_python_tools
  check "a git URL" installs_from_git
}
