#!/usr/bin/env bash
# Runs the GPU tests under compute-sanitizer, with leak checking. Usage: memcheck.sh build/tests/real
set -euo pipefail

left_out=(
  # They make CUDA fail, or have owners alive at a reset or an exit, on purpose.
  '*exhausted*' '*reset *' '*a reset' '*cudaDeviceReset*' '*outlive main*' '*fork*' '*fault*ed*' '*every failure into*'
  '*fails its own*' 'device memory is short*' '*unread CUDA error*' 'compute-sanitizer reports*' 'the device is reset*'
  '*adopted*' '*lost their descriptors*'
  # They bound or count memory or time, which red zones, slabs and the tool change.
  'ever larger blocks*' 'idle memory*' 'statistics follow*' "the pool's limit*" '*by the thousand' 'ten thousand*' 'a hundred thousand*'
  'one thread allocates*' 'graphs come and go*' '*hold up no other*' '*under a mutex*' 'no allocation on a stream waits*'
  '*few events' '*agree with a model' '*nearly empty GPU*' '*cuCtxCreate*' '*green context*' 'a graph holds no*'
  # They end with a channel still mapped, which the tool counts as a leak.
  'only a shareable*' '*gives EAGAIN*' '*over one socket'
  # They need a child with other settings, and the tool hangs when a CUDA program's child uses NVTX.
  'a debug build*' '*trace*' 'BERTH_POOLING*' '*from the environment' 'a wrong setting*' '*membarrier*' 'BERTH_*'
  '*receiver*' '*sender*' '*was sent*' 'part of a block*' '*pass through a pool*' '*let go*' 'another process*'
  'stress: validate*' 'a static object*' '*while suspended*'
)

# Each case gets a process of its own, and so need not start one.
check() {
  local report
  report=$(RIG_CHILD=1 timeout 60 compute-sanitizer --leak-check full --error-exitcode 1 "$program" "-tc=${1//,/?}" 2>&1) &&
    { echo "clean: $1"; return; }
  [[ $report != *'test cases: 0 |'* ]] || { echo "skipped under the tool: $1"; return; }
  printf 'FAILED: %s\n%s\n' "$1" "$(head -40 <<<"$report")"
  return 1
}
export -f check
export STRESS_OPERATIONS=20000 program=$1

"$program" --list-test-cases "--test-case-exclude=$(IFS=,; echo "${left_out[*]}")" 2>&1 | grep -v '^\[doctest\]\|^====' |
  xargs -d '\n' -n 1 -P 6 bash -c 'check "$0"'
