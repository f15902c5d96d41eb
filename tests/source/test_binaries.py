"""What libberth exports and links."""

import re

import pytest
from toolchain import LIBRARY, ROOT, run

# The newest symbol versions in GCC 12's libstdc++ and libgcc_s.
MAX_SYMBOL_VERSIONS = {"GLIBCXX": (3, 4, 30), "CXXABI": (1, 3, 13), "GCC": (12, 0, 0)}


def get_undefined_symbols():
    return run("nm", "--dynamic", "--undefined-only", "--demangle", "--with-symbol-versions", LIBRARY)


def test_libberth_exports_exactly_what_berth_h_declares():
    exported = {line.split()[-1] for line in run("nm", "-D", "--defined-only", LIBRARY).splitlines()}
    header = (ROOT / "interface/berth/berth.h").read_text(encoding="utf-8")
    assert exported == set(re.findall(r"^BERTH_API [^(]*?(berth_\w+)\(", header, re.MULTILINE))


def test_libberth_has_a_versioned_name_stays_loaded_and_links_no_cuda_library():
    dynamic = run("readelf", "-d", LIBRARY)
    assert "libberth.so.0" in dynamic and "NODELETE" in dynamic and "libcuda" not in dynamic


@pytest.mark.parametrize("prefix", MAX_SYMBOL_VERSIONS)
def test_libberth_needs_no_symbol_newer_than_gcc_12(prefix):
    symbols = re.findall(rf" [Uw] (.*)@{prefix}_([\d.]+)$", get_undefined_symbols(), re.MULTILINE)
    assert symbols
    too_new = [name for name, version in symbols if tuple(map(int, version.split("."))) > MAX_SYMBOL_VERSIONS[prefix]]
    assert not too_new, "define these in platform/os/libstdcxx_compatibility.cpp"


def test_libberth_calls_the_programs_operator_new():
    assert "operator new(unsigned long)" in get_undefined_symbols()
