# shellcheck shell=bash disable=SC2154 # test/run sets $scratch
# The benchmark's own tests are among the CPU suites. These are the parts that build or download.

launcher_runs_from_elsewhere() {
  ln -s "$tote_root/bench/split_table_batched_embeddings" "$scratch/link"
  cd "$scratch" || return
  CUDA_VISIBLE_DEVICES=-1 HIP_VISIBLE_DEVICES=-1 ./link --num-tables 2 --num-embeddings 1000 \
    --iters 2 --json >report.json
  python3 -c 'import json; assert json.load(open("report.json"))["machine"]["backend"] == "cpu"'
  "$tote_root/bench/operators" --backend cpu --only cumsum | grep '^cumsum '
}

comparison_tests() {
  local python
  export PYTHONPATH=$tote_root/bench
  python=$(python3 -c 'from comparison.setup import interpreter; print(interpreter("1.9.0"))')
  "$python" bench/tests/test_comparison.py "$(tote_build_folder bench)"
}

step bench all "the benchmarks' launchers, and the comparison with FBGEMM and PyTorch"
needs_bench() { tote_want python3-venv tote_python_with ensurepip; }
run_bench() {
  check "the launchers build and run from another folder" launcher_runs_from_elsewhere
  check "the comparison agrees with its peers" comparison_tests
}
