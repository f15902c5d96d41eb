#include "../rig/cuda_objects.hpp"
#include "memory_kinds.hpp"

#include <berth/any_allocator.hpp>
#include <berth/pooled.hpp>
#include <berth/smart_pointers.hpp>
#include <berth/uninitialized.hpp>

#include <deque>
#include <list>
#include <numeric>
#include <unordered_set>

using namespace berth;
using kind = memory_kind;

TEST_CASE("kinds of memory are named and parsed") {
  for (kind const each : every_kind()) CHECK(parse_memory_kind(name(each)) == each);
  CHECK(std::string{name(kind::cuda_uva)} == "cuda_uva");
  CHECK(parse_memory_kind("  CUDA_Host\r\n") == kind::cuda_host);
  for (char const* text : {"", "cuda host", "gpu"}) {
    CHECK_THROWS_WITH_AS(
        parse_memory_kind(text),
        doctest::Contains("cpp, malloc, cuda, cuda_async, cuda_uva, cuda_host, hip, hip_uva, hip_host, openmp"),
        std::invalid_argument);
  }
  CHECK_THROWS_AS(name(static_cast<kind>(10)), std::invalid_argument);
}

TEST_CASE("what can reach each kind is true of the hardware") {
  CHECK((host_accessible(kind::cuda_host) && cuda_accessible(kind::cuda_host) && host_accessible(kind::hip_uva)));
  CHECK((!host_accessible(kind::cuda) && !host_accessible(kind::cuda_async) && !host_accessible(kind::hip)));
  CHECK((!cuda_accessible(kind::cpp) && !hip_accessible(kind::malloc) && !openmp_accessible(kind::cuda)));
  CHECK((hip_accessible(kind::hip_host) && openmp_accessible(kind::openmp)));
  CHECK(hip_accessible(kind::cuda) == (HIP_RUNS_ON_CUDA != 0));
  CHECK(cuda_accessible(kind::hip) == (HIP_RUNS_ON_CUDA != 0));
  CHECK(available(kind::cuda) == rig::has_gpu());
  CHECK(available(kind::openmp) == (HAS_OPENMP != 0));
  CHECK((available(default_device_kind()) && host_accessible(default_host_kind())));
  CHECK((default_device_kind() == kind::cuda) == rig::has_gpu());
}

TEST_CASE("kind_of knows the memory behind a pointer") {
  int const local = 0;
  CHECK((kind_of(&local) == kind::cpp && kind_of(nullptr) == kind::cpp));
  for (kind const each : available_kinds()) {
    bool const is_pageable = each == kind::malloc || (cuda_accessible(each) && !rig::has_gpu());
    kind const expected = is_pageable ? kind::cpp : each == kind::cuda_async ? kind::cuda : each;
    CHECK(kind_of(allocate_unique_array<int>(any_allocator<int>{each}, 100).get() + 50) == expected);
    CHECK(kind_of(allocate_unique_array<int>(pooled<any_allocator<int>>{each}, 100).get() + 50) == expected);
  }
}

TEST_CASE("copy works between any two kinds") {
  rig::stream const on;
  std::vector<int> values(3000);
  std::iota(values.begin(), values.end(), 0);
  for (kind const first : available_kinds()) {
    for (kind const second : available_kinds()) {
      INFO(doctest::String{name(first)}, " to ", doctest::String{name(second)});
      any_allocator<int> const from{first, on};
      auto const source = allocate_unique_array<int>(from, values.size(), values.data());
      auto const target = allocate_unique_array<int>(pooled<any_allocator<int>>{second}, values.size(), -1);
      berth::copy(from, source.get(), values.size(), second, target.get());
      std::vector<int> back(values.size());
      berth::copy(target.get(), back.size(), back.data());
      CHECK(back == values);
    }
  }
  CHECK_THROWS_AS(berth::copy<int>(nullptr, 1, values.data()), std::invalid_argument);
}

TEST_CASE("copy waits for the work on its allocator's stream" * rig::needs_gpu()) {
  rig::stream const on;
  for (kind const each : {kind::cuda, kind::cuda_async, kind::cuda_uva, kind::cuda_host}) {
    any_allocator<std::uint32_t> const allocator{each, on};
    auto const word = allocate_unique<std::uint32_t>(allocator, 0U);
    rig::delay(on);
    rig::stamp(on, word.get(), 4, 7);
    std::uint32_t seen = 0;
    berth::copy(allocator, word.get(), 1, kind::cpp, &seen);
    CHECK(seen == 7);
  }
}

TEST_CASE("a kind that is not available gets a clear error") {
  for (kind const each : every_kind()) {
    if (!available(each))
      CHECK_THROWS_WITH_AS(any_allocator<int>{each}, doctest::Contains("is not available: "),
                           std::invalid_argument);
  }
  CHECK_NOTHROW(any_allocator<int>{kind::cpp});
}

TEST_CASE("a standard container works over memory that the host can touch, and gets a clear error otherwise") {
  for (kind const each : available_kinds()) {
    INFO(doctest::String{name(each)});
    auto const check = [each](auto make) {
      if (host_accessible(each)) {
        CHECK(make().size() == 100);
      } else {
        CHECK_THROWS_WITH_AS(make(), doctest::Contains("the host cannot touch"), std::invalid_argument);
      }
    };
    using ints = any_allocator<int>;
    check([&] { return std::vector<int, ints>(100, each); });
    check([&] { return std::vector<int, ints>(100, 1, each); });
    check([&] { return std::vector<int, pooled<ints>>(100, 1, each); });
    check([&] { return std::vector<int, uninitialized<ints>>(100, ints{each}); });
    check([&] { return std::vector<bool, any_allocator<bool>>(100, true, each); });
    check([&] { return std::list<int, ints>(100, each); });
    check([&] { return std::deque<int, ints>(100, each); });
    check([&] { return std::basic_string<char, std::char_traits<char>, any_allocator<char>>(100, 'x', each); });
    check([&] {
      std::unordered_set<int, std::hash<int>, std::equal_to<>, ints> set(64, ints{each});
      for (int i = 0; i < 100; ++i) set.insert(i);
      return set;
    });
    any_allocator<char> bytes{each};
    any_allocator<char> copy{bytes};
    bytes.deallocate(copy.allocate(100), 100);
  }
}
