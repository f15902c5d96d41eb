"""The public headers compile without warnings, from C++17 to C++26."""

import shutil

import pytest
from toolchain import CXX, NVCC, PUBLIC_HEADERS, check_syntax, compile_cuda, has_cccl_3, run

WARNINGS = ["-Wall", "-Wextra", "-Wshadow", "-Werror"]
NEED_CCCL_3 = ["berth/memory_resource.hpp", "berth/resource_allocator.hpp"]
# <berth/rmm.hpp> needs RMM, and is tested with it.
HEADERS = [header for header in PUBLIC_HEADERS if "/detail/" not in header and header != "berth/rmm.hpp"]

# Instantiates the main templates, since some warnings appear only then.
USER_CODE = """
#include <berth/berth.hpp>
#if __cplusplus >= 202002L
berth::pool_options const options{.limit = 1024};
#endif
#ifdef __cpp_lib_format
std::string describe() { return std::format("{} {}", berth::pool_statistics{}, berth::memory_kind::cuda); }
#endif
void use_containers(cudaStream_t stream) {
  berth::pinned_vector<int> pinned(4);
  berth::staging_vector<int> staging(pinned.begin(), pinned.end(), stream);
  berth::device_buffer<int> buffer(staging, stream);
  buffer.resize(8);
  using tracked = berth::tracked<berth::pooled<berth::managed_allocator<int>>>;
  std::vector<int, tracked> const labelled(4, tracked{"label"});
  auto const array = berth::allocate_unique_array<int>(berth::any_allocator<int>{berth::memory_kind::cpp}, 4);
}
"""


@pytest.mark.parametrize("header", HEADERS)
def test_a_header_compiles_alone_as_cpp17(header):
    if header in NEED_CCCL_3 and not has_cccl_3():
        pytest.skip("needs CCCL 3")
    check_syntax(f"#include <{header}>\n", *WARNINGS)


@pytest.mark.parametrize("dialect", ["c++17", "c++20", "c++23", "c++26"])
def test_user_code_compiles(dialect):
    if dialect == "c++26" and int(run(CXX, "-dumpversion").split(".")[0]) < 14:
        pytest.skip("needs GCC 14")
    check_syntax(USER_CODE, *WARNINGS, f"-std={dialect}")


@pytest.mark.skipif(shutil.which("g++-12") is None, reason="needs g++-12")
@pytest.mark.parametrize("dialect", ["c++17", "c++20"])
def test_user_code_compiles_with_gcc_12(dialect):
    check_syntax(USER_CODE, *WARNINGS, f"-std={dialect}", compiler="g++-12")


@pytest.mark.skipif(not NVCC, reason="needs nvcc")
def test_user_code_compiles_with_nvcc_as_cpp17(tmp_path):
    compile_cuda(USER_CODE, tmp_path, "-std=c++17", "--Werror=all-warnings", f"-Xcompiler={','.join(WARNINGS)}")
