# shellcheck shell=bash disable=SC2154 # test/run sets $folder
# The promise of docs/compatibility.md.

step surface plain "the C ABI, the command's flags and fields, and the API reference"
needs_surface() {
  needs_install
  tote_want gcc tote_has gcc
  tote_want abigail-tools tote_has abidiff
}
run_surface() {
  build_cpu release
  export PYTHONPATH=$tote_root/scripts
  check "nothing recorded is broken" python3 -B test/surface/check.py "$folder"
  check "a break would be found" python3 -B test/surface/test_check.py
  check "the API reference is whole and current" python3 -B scripts/reference.py --check
}

step record record "not a test: adds what is new to test/surface's record"
needs_record() { needs_surface; }
run_record() {
  build_cpu release
  export PYTHONPATH=$tote_root/scripts
  check "recorded" python3 -B test/surface/check.py "$folder" --record
}
