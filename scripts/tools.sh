# Finds or installs what ./dev needs. Nothing is written outside .tools/, and nothing needs root.

tools=$root/.tools
mkdir -p "$tools"
libraries=$tools/debian/usr
export PATH=$tools/python/bin:$tools/linters/bin:$PATH:$tools/cuda/nvidia/cu13/bin:${CUDA_PATH:-${CUDA_HOME:-/usr/local/cuda}}/bin
export PYTHONPATH=$tools/python:$tools/linters${PYTHONPATH:+:$PYTHONPATH}

has() { command -v "$1" >/dev/null; }
fail() { echo "dev: $*" >&2; exit 1; }

# from_pypi DIRECTORY PACKAGE...
from_pypi() {
  echo "dev: installing ${*:2} into .tools/$1" >&2
  python3 -m pip install --quiet --disable-pip-version-check --no-warn-conflicts --target "$tools/$1" "${@:2}" >&2 ||
    fail "pip could not install ${*:2}. It comes with your distribution's python3-pip."
  hash -r
}

# install_requirements DIRECTORY FILE. Installs again when the file changes.
install_requirements() {
  cmp -s "$root/scripts/$2" "$tools/$1/requirements.txt" && return
  rm -rf "${tools:?}/$1"
  from_pypi "$1" --requirement "$root/scripts/$2"
  cp "$root/scripts/$2" "$tools/$1/requirements.txt"
}

# Prints a host compiler that nvcc accepts, or nothing if it accepts its default.
find_host_compiler() {
  local nvcc=${CUDACXX:-nvcc} probe=(-E -x cu /dev/null) candidate
  "$nvcc" "${probe[@]}" &>/dev/null && return
  for candidate in $(type -aP "${CUDAHOSTCXX:-g++}" g++ g++-{15..11}); do
    "$nvcc" -ccbin="$candidate" "${probe[@]}" &>/dev/null && { echo "$candidate"; return; }
  done
  fail "nvcc accepts none of the installed host compilers. Install g++-12, which CUDA 12 and 13 accept, or name another in CUDAHOSTCXX."
}

need_build_tools() {
  has "${CXX:-g++}" && has python3 || fail "install g++ and python3 with pip first; ./dev fetches the rest."
  install_requirements python requirements.txt
  if ! has nvcc; then
    from_pypi cuda nvidia-{cuda-{nvcc,crt,runtime,cccl},nvvm,nvtx}'==13.0.*'
    ln -sfn lib "$tools/cuda/nvidia/cu13/lib64"
    ln -sf libcudart.so.13 "$tools/cuda/nvidia/cu13/lib/libcudart.so"
  fi
  local multiarch_directory
  multiarch_directory=$libraries/lib/$(g++ -print-multiarch)
  export CPLUS_INCLUDE_PATH=$libraries/include${CPLUS_INCLUDE_PATH:+:$CPLUS_INCLUDE_PATH}
  export LIBRARY_PATH=$multiarch_directory${LIBRARY_PATH:+:$LIBRARY_PATH}
  export LD_RUN_PATH=$multiarch_directory LD_LIBRARY_PATH=$multiarch_directory${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
}

from_debian() {
  local apt=(apt-get -qq -o "Dir::State::Lists=$tools/apt" -o "Dir::Cache=$tools/apt" -o APT::Sandbox::User="$(id -un)")
  echo "dev: unpacking $* into .tools/" >&2
  mkdir -p "$tools/apt/partial"
  (cd "$tools/apt" && "${apt[@]}" update && "${apt[@]}" download "$@" && for each in *.deb; do dpkg -x "$each" ../debian; done)
}

# Unpacks the distribution's packages where it has apt, and elsewhere asks Meson for its wraps.
need_libraries() {
  for name in "$@"; do
    case $name in
      doctest) local header=doctest/doctest.h wrap=doctest packages=(doctest-dev) ;;
      cli11) local header=CLI/CLI.hpp wrap=cli11 packages=(libcli11-dev) ;;
      csv) local header=csv.h wrap='' packages=(libcsv-dev libcsv3) ;;
      benchmark) local header=benchmark/benchmark.h wrap=google-benchmark packages=(libbenchmark-dev '^libbenchmark[0-9]') ;;
    esac
    if "${CXX:-g++}" -E -x c++ -include "$header" /dev/null &>/dev/null; then
      continue
    elif has apt-get; then
      from_debian "${packages[@]}"
    elif [[ -n $wrap && ! -e $root/subprojects/$wrap.wrap ]]; then
      mkdir -p "$root/subprojects" && (cd "$root" && meson wrap install "$wrap")
    fi
  done
}
