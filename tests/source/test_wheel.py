"""What pip installs from the last commit. It needs PyPI."""

import venv
from pathlib import Path

import pytest
from toolchain import CXX, PROGRAMS, ROOT, RUNTIME_LINK_FLAGS, TOOLKIT, run

pytestmark = pytest.mark.skipif(not (ROOT / ".git").exists(), reason="needs a git checkout")


@pytest.fixture(scope="module")
def installation(tmp_path_factory):
    """The interpreter of a virtual environment that has the wheel, and the log of the wheel's build."""
    directory = tmp_path_factory.mktemp("venv")
    venv.create(directory, with_pip=True)
    python = directory / "bin/python"
    log = run(
        python,
        "-Im",
        "pip",
        "wheel",
        "--verbose",
        "-Csetup-args=-Doptimization=0",
        "--wheel-dir",
        directory,
        f"git+{ROOT.as_uri()}",
    )
    [wheel] = directory.glob("berth-*-abi3-*.whl")
    run(python, "-Im", "pip", "install", "--no-index", wheel)
    return python, log


def test_pip_builds_and_installs_a_wheel_without_the_cuda_toolkit(installation):
    python, log = installation
    [toolkit_line] = [line for line in log.splitlines() if "CUDA headers:" in line]
    assert "nvidia/cu13" in toolkit_line
    assert run(python, "-Ic", "import berth; print(berth.statistics().used_bytes)") == "0\n"


def test_an_extension_shares_the_pool_whichever_is_loaded_first(installation, tmp_path):
    python, _ = installation
    include, library = run(python, "-Ic", "import berth; print(berth.get_include(), berth.get_library())").split()
    extension = tmp_path / "extension.so"
    flags = [f"-I{include}", f"-I{TOOLKIT}/include", library, f"-Wl,-rpath,{Path(library).parent}"]
    run(CXX, "-std=c++17", "-shared", "-fPIC", PROGRAMS / "extension.cpp", "-o", extension, *flags, *RUNTIME_LINK_FLAGS)
    statements = ["import berth", f"import ctypes; ctypes.CDLL('{extension}').hold_pinned_bytes(12345)"]
    for order in (statements, statements[::-1]):
        script = "; ".join([*order, "print(berth.statistics(pinned=True).requested_bytes)"])
        assert run(python, "-Ic", script) == "12345\n"
