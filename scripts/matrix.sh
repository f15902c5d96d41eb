# Builds and runs the tests with other toolkits, compilers and dialects. Needs micromamba, and clang++ for some.

declare -A corners=(
  #          CUDA  CCCL     compiler  .cu dialect  default stream
  [old]='    12.0  toolkit  g++-13    17           per-thread'
  [12.6]='   12.6  toolkit  clang++   20           legacy'
  [12.9]='   12.9  toolkit  g++       20           legacy'
  [13.0]='   13.0  toolkit  g++-13    20           per-thread'
  [13.2]='   13.2  toolkit  g++       17           legacy'
  [new]='    own   3.5      clang++   20           legacy'
)

run_corner() (
  read -r cuda cccl compiler dialect stream <<<"${corners[$1]:?is not a corner. These are: ${!corners[*]}}"
  options=(-Dwerror=true -Dtests=enabled -Dexamples=disabled -Doptimization=0 -Db_ndebug=false -Dcuda_std="c++$dialect")
  if [[ $cuda != own ]]; then
    toolkit=$tools/cuda-$cuda
    [[ -x $toolkit/bin/nvcc ]] || micromamba create -q -y -p "$toolkit" -c conda-forge "cuda-version=$cuda" cuda-nvcc-impl cuda-cudart-static
    export CUDACXX=$toolkit/bin/nvcc CUDA_PATH=$toolkit LDFLAGS=
    options+=(-Dtoolkit_root="$toolkit")
  fi
  if [[ $cccl != toolkit ]]; then
    [[ -d $tools/cccl-$cccl ]] || from_pypi "cccl-$cccl" "nvidia-cuda-cccl==13.$cccl.*"
    options+=(-Dcccl_root="$tools/cccl-$cccl/nvidia/cu13/include/cccl")
  fi
  [[ $stream == legacy ]] || options+=(-Dper_thread_default_stream=true)
  if [[ $compiler == g++-13 ]]; then
    compiler=$tools/gcc-13/bin/$(uname -m)-conda-linux-gnu-g++
    [[ -x $compiler ]] || micromamba create -q -y -p "$tools/gcc-13" -c conda-forge gxx_impl_linux-64=13.4.0 sysroot_linux-64=2.34
  else
    options+=(-Dtools=disabled -Dpython=disabled)
    [[ $compiler == g++ ]] || compiler=${CLANG:-clang++}
  fi
  export CXX="$(type -P ccache) $compiler" BERTH_DEBUG=off
  build=$root/build-matrix/$1
  configure "${options[@]}"
  meson test -C "$build" --setup all --print-errorlogs --no-suite={consumers,wheel,docs,refusals,headers,stress}
)

for corner in ${@:-$(printf '%s\n' "${!corners[@]}" | sort)}; do
  echo "== $corner: $(xargs <<<"${corners[$corner]:-}")"
  run_corner "$corner"
done
