"""Runs clang-tidy on the sources of a Meson build. Usage: tidy.py BUILD_DIRECTORY CUDA_TOOLKIT"""

import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
build, toolkit = Path(sys.argv[1]).resolve(), sys.argv[2]

# clang's CUDA wrapper includes a header that CUDA 13 has dropped.
shim = build / "tidy-shim"
shim.mkdir(exist_ok=True)
(shim / "texture_fetch_functions.h").touch()
CUDA_FLAGS = [
    "-xcuda",
    "--cuda-host-only",
    "-nocudalib",
    "-Wno-unknown-cuda-version",
    f"--cuda-path={toolkit}",
    f"-I{shim}",
]

# Uses g++'s own standard library, and its omp.h and backtrace.h.
GCC_DIRECTORY = Path(subprocess.check_output(["g++", "-print-libgcc-file-name"], text=True)).resolve().parent
GCC_FLAGS = [f"--gcc-install-dir={GCC_DIRECTORY}", f"-idirafter{GCC_DIRECTORY}/include"]


def check_file(entry: dict[str, str]) -> bool:
    """Keeps only the flags that clang shares with g++ and nvcc."""
    command = entry["command"].replace("--std", "-std")
    arguments = shlex.split(re.sub(r"(-isystem|-include)[= ]", r"\1", command))
    flags = [flag for flag in arguments if flag.startswith(("-I", "-D", "-isystem", "-include", "-std", "-fopenmp"))]
    if entry["file"].endswith(".cu"):
        flags += CUDA_FLAGS
    # A unity file is in the build directory, where clang-tidy would not find its sources' configuration.
    configuration = ROOT / Path(entry["output"]).parts[0] / ".clang-tidy"
    if not configuration.exists():
        configuration = ROOT / ".clang-tidy"
    tidy = ["clang-tidy", "--quiet", f"--config-file={configuration}", entry["file"], "--", *flags, *GCC_FLAGS]
    result = subprocess.run(tidy, cwd=build, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        print(result.stdout or result.stderr, flush=True)
    return result.returncode == 0


database = json.loads((build / "compile_commands.json").read_text(encoding="utf-8"))
entries = {entry["file"]: entry for entry in database}
with ThreadPoolExecutor(os.cpu_count()) as executor:
    results = list(executor.map(check_file, entries.values()))
print(f"clang-tidy: {sum(results)} of {len(results)} files are clean")
sys.exit(0 if all(results) else 1)
