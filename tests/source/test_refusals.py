"""Code that could not work stops at a message that says what to write instead."""

import re

import pytest
from toolchain import check_syntax

REFUSALS = {
    "std::vector<int, berth::device_allocator<int>> v;": "Use thrust::device_vector",
    "std::vector<int, berth::pooled<berth::device_allocator<int>>> v;": "Use thrust::device_vector",
    "berth::on_device<berth::device_allocator<int>> a;": "use it as it is",
    "berth::pooled<std::allocator<int>> a;": "need A to be pinned_allocator",
    "berth::stream_ordered<berth::pooled<berth::pinned_allocator<int>>> a{nullptr};": "Use one of the two",
    "void f() { berth::prefetch(berth::pinned_vector<int>{}, 0); }": "Give the container berth::managed_allocator",
    "struct s { virtual ~s(); }; auto p = berth::make_device_unique<s>();": "must be compiled by nvcc",
}


@pytest.mark.parametrize("code", REFUSALS)
def test_code_is_refused_with_advice(code):
    with pytest.raises(AssertionError, match=re.escape(REFUSALS[code])):
        check_syntax(f"#include <berth/berth.hpp>\n{code}\n")
