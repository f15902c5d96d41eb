"""Programs whose parts are built with different settings."""

import pytest
from toolchain import CXX, CXX_FLAGS, LAYERS, LIBRARY, PROGRAMS, ROOT, RUNTIME_LINK_FLAGS, has_cccl_3, run

BERTH_LINK_FLAGS = [LIBRARY, f"-Wl,-rpath,{LIBRARY.parent}"]


def build(output, source, *flags):
    run(CXX, "-std=c++17", *CXX_FLAGS, PROGRAMS / source, "-o", output, *flags, *RUNTIME_LINK_FLAGS)
    return output


@pytest.fixture(scope="module")
def plugin_host(tmp_path_factory):
    return build(tmp_path_factory.mktemp("host") / "host", "plugin.cpp", "-rdynamic", *BERTH_LINK_FLAGS)


@pytest.mark.parametrize("flag", ["-D_GLIBCXX_DEBUG", "-D_GLIBCXX_USE_CXX11_ABI=0"])
def test_a_plugin_shares_the_pools_and_can_be_unloaded(flag, plugin_host, tmp_path):
    plugin = build(tmp_path / "plugin.so", "plugin.cpp", "-DPLUGIN", "-shared", "-fPIC", flag, *BERTH_LINK_FLAGS)
    assert run(plugin_host, plugin) == "4096 0 survived\n"


def test_the_legacy_header_needs_nothing_else_from_berth(tmp_path):
    other_layers = [f"-I{ROOT / layer}" for layer in LAYERS if layer != "legacy"]
    flags = [flag for flag in CXX_FLAGS if flag not in other_layers]
    # CCCL 3 itself needs C++17.
    flags += ["-std=c++17"] if has_cccl_3() else ["-std=c++11", "-DTHRUST_IGNORE_DEPRECATED_CPP_DIALECT"]
    run(CXX, *flags, PROGRAMS / "legacy.cpp", "-o", tmp_path / "legacy", *RUNTIME_LINK_FLAGS)
    assert run(tmp_path / "legacy") == "as Thrust's\n"


def test_the_two_forms_of_the_legacy_allocator_free_each_others_blocks(tmp_path):
    pooled = build(tmp_path / "pooled.o", "legacy.cpp", "-c", "-DBERTH_LEGACY_POOL", "-w")
    mixed = build(tmp_path / "mixed", "legacy.cpp", "-DMIXED", pooled, *BERTH_LINK_FLAGS)
    assert run(mixed) == "as Thrust's\nfreed in the pool\n"
