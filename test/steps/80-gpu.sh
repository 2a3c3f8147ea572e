# shellcheck shell=bash disable=SC2154 # test/run sets $folder and $scratch
# `test/run --gpu`: the only steps that need a card, the most telling first. They download nothing.
#
# One failed kernel ends all GPU work in its process, and a card may hang. So each job is a process
# of its own, with a time limit and a log in build-gpu/logs.

# Builds for the card, and sets $backend. It looks for a driver first, to fail before compiling.
build_for_card() {
  if [[ -e /dev/nvidiactl || -e /dev/dxg ]]; then
    backend=cuda
    build gpu tote_on_card -DTOTE_BUILD_TESTS=ON -DTOTE_CUDA=ON -DTOTE_HIP=OFF
  elif [[ -e /dev/kfd ]]; then
    backend=hip
    build gpu tote_on_card -DTOTE_BUILD_TESTS=ON -DTOTE_CUDA=OFF -DTOTE_HIP=ON
  else
    tote_fail "this machine has no GPU: there is no /dev/nvidiactl and no /dev/kfd"
  fi
  unset TOTE_PLUGIN_DIR # It may name the emulator.
  export TOTE_TEST_BACKEND=$backend
  logs=$folder/logs
  mkdir -p "$logs"
}

# logged NAME SECONDS COMMAND...: runs the command into its log, whose end it shows on a failure.
logged() {
  local status=0 start=$SECONDS log=$logs/$1.log
  timeout --kill-after=10 "${@:2}" >"$log" 2>&1 </dev/null || status=$?
  ((status != 124 && status != 137)) || echo "It was stopped after $2 seconds." >>"$log"
  echo "$1, $((SECONDS - start)) s: $(tail -n 1 "$log")"
  ((status == 0)) || tail -n 30 "$log"
  return $status
}

job() { check "$1" logged "$@"; }

# Starts a job beside others, as many at once as there are cores. Finish with `wait`.
start_job() {
  while (($(jobs -pr | wc -l) >= $(nproc))); do wait -n; done
  job "$@" &
}

# Lists the topics of a suite, less those that use managed memory.
topics_of() { "$1" --list | cut -d / -f 1 | sort -u | grep -vxE 'placement|cache'; }

# Sets $python to one that has these modules and whose PyTorch sees the card.
use_gpu_python() {
  python=${TOTE_TEST_PYTHON:-python3}
  "$python" - cffi torch "$@" <<'END' || tote_fail "install that, or set TOTE_TEST_PYTHON"
import importlib.util, sys
if missing := [name for name in sys.argv[1:] if not importlib.util.find_spec(name)]:
    sys.exit(f"{sys.executable} lacks {', '.join(missing)}")
if not importlib.import_module("torch").cuda.is_available():
    sys.exit(f"{sys.executable} lacks a PyTorch that sees the GPU")
END
  tote_stage_package "$python" "$folder/lib/libtote.so" "$scratch/package"
  export PYTHONPATH=$scratch/package:$tote_root/bench:$tote_root/scripts${PYTHONPATH:+:$PYTHONPATH}
  export PYTHONUNBUFFERED=1 PYTHONDONTWRITEBYTECODE=1 TOTE_TEST_DEVICE=cuda OMP_WAIT_POLICY=passive
}

# start_pytest NAME [ARG...]
start_pytest() {
  start_job "$1" 400 env -C "$scratch" "$python" -m pytest --quiet -rfEs -p no:cacheprovider \
    "--basetemp=$scratch/$1" "${@:2}"
}

# gpu_rows NAME [CASE...]
gpu_rows() {
  job "$1" 400 "$python" -m comparison.gpu --library "$folder/lib/libtote.so" \
    --save "$logs/$1.json" "${@:2}"
  grep '^|' "$logs/$1.log" || true
}

step gpu-self gpu "tote self-test on a real GPU"
run_gpu-self() {
  build_for_card
  "$folder/bin/tote" info
  job self-test 60 "$folder/bin/tote" self-test --backend "$backend"
}

step gpu-suite gpu "the conformance suite, streams and graphs, with the topics side by side"
run_gpu-suite() {
  local program topic
  build_for_card
  for program in "$folder"/bin/tote_{conformance,"$backend"_cases}; do
    for topic in $(topics_of "$program"); do
      start_job "suite-$topic" 300 "$program" "--topic=$topic"
    done
  done
  wait
}

step gpu-python gpu "the PyTorch layer and TorchRec on one rank, under \$TOTE_TEST_PYTHON or python3"
run_gpu-python() {
  local file
  build_for_card
  use_gpu_python pytest torchrec
  for file in "$tote_root"/test/python/test_{torchrec,compile,training,tables,compat_modules}.py \
    "$tote_root"/test/python/test_{habits,optim,convert,by_name,replicated,keyed,deltas}.py \
    "$tote_root"/test/python/test_{changed_buffers,files,keyed_histories,compat_counters}.py \
    "$tote_root"/test/python/test_operators{,_fbgemm,_collisions,_sequences}.py; do
    start_pytest "$(basename "$file" .py)" "$file" -m "not managed and not slow"
  done
  wait
}

step gpu-bench gpu "bench/gpu_rows and bench/operators"
run_gpu-bench() {
  build_for_card
  use_gpu_python
  gpu_rows rows '[!m]*' mlperf
  job operators 200 "$python" -m comparison.calls --library "$folder/lib/libtote.so" \
    --backend "$backend"
}

# sanitize_topic TOOL TOPIC. Some cases make the runtime return errors on purpose.
sanitize_topic() {
  start_job "$1-$2" 300 "$sanitizer" --tool "$1" --error-exitcode 1 --report-api-errors no \
    "$folder/bin/tote_conformance" --small "--topic=$2"
}

step gpu-sanitize gpu "compute-sanitizer on the conformance suite at small sizes"
run_gpu-sanitize() {
  local sanitizer tool topic
  build_for_card
  if [[ $backend != cuda ]]; then
    skip compute-sanitizer "it is NVIDIA's"
    return
  fi
  sanitizer=$(PATH=$(dirname -- "$(readlink -f -- "$(find_nvcc)")"):$PATH command -v compute-sanitizer) ||
    tote_fail "compute-sanitizer is neither beside nvcc nor on PATH; install it"
  for topic in $(topics_of "$folder/bin/tote_conformance"); do sanitize_topic memcheck "$topic"; done
  for tool in racecheck synccheck initcheck; do
    for topic in forward long_bags hot_rows; do sanitize_topic $tool $topic; done
  done
  wait
}

step gpu-managed gpu "tables in managed memory and behind the cache: C, PyTorch and the benchmark"
run_gpu-managed() {
  build_for_card
  job suite-placement 200 "$folder/bin/tote_conformance" --topic=placement
  job suite-cache 200 "$folder/bin/tote_${backend}_cases" --topic=cache
  use_gpu_python pytest torchrec
  start_pytest python-managed "$tote_root/test/python" -m managed
  wait
  gpu_rows rows-managed 'managed*'
}
