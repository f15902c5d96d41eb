"""The compilers and paths that tests/source/meson.build passes in the environment, one argument on each line."""

import os
import subprocess
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PROGRAMS = Path(__file__).resolve().parent / "programs"
LAYERS = (ROOT / "layers.txt").read_text(encoding="utf-8").split()
# Each include path, with its layer.
PUBLIC_HEADERS = {
    str(path.relative_to(ROOT / layer)): layer
    for layer in LAYERS
    for directory in ("berth", "thrust")
    for path in sorted((ROOT / layer / directory).glob("**/*.h*"))
}

CXX = os.environ["BERTH_TEST_CXX"]
CXX_FLAGS = os.environ["BERTH_TEST_CXX_FLAGS"].splitlines()
RUNTIME_LINK_FLAGS = os.environ["BERTH_TEST_RUNTIME_LINK_FLAGS"].splitlines()
NVCC = os.environ["BERTH_TEST_NVCC"].splitlines()  # Empty without nvcc.
RMM_FLAGS = os.environ["BERTH_TEST_RMM_FLAGS"].splitlines()  # Empty without RMM.
TOOLKIT = Path(os.environ["BERTH_TEST_TOOLKIT"])
LIBRARY = Path(os.environ["BERTH_TEST_LIBRARY"]).resolve()


def run(*command, **options):
    """Returns the command's output. Raises AssertionError, with that output, if it fails."""
    result = subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False, **options
    )
    assert result.returncode == 0, f"{' '.join(map(str, command))}\n{result.stdout}"
    return result.stdout


def check_syntax(code, *flags, compiler=CXX):
    run(compiler, *CXX_FLAGS, "-std=c++17", *flags, "-fsyntax-only", "-xc++", "-", input=code)


def compile_cuda(code, directory, *flags):
    source = directory / "code.cu"
    source.write_text(code, encoding="utf-8")
    run(NVCC[0], *flags, *NVCC[1:], "-c", source, "-o", directory / "code.o")


@cache
def has_cccl_3():
    code = "#include <thrust/version.h>\nTHRUST_VERSION"
    return int(run(CXX, *CXX_FLAGS, "-E", "-P", "-xc++", "-", input=code).split()[-1]) >= 300000
