#include "../rig/rig.hpp"

#include <berth/pooled.hpp>
#include <berth/smart_pointers.hpp>

bool fill_slowly_with_hip(void* block, std::size_t bytes, int value);

using berth::memory_kind;

TEST_CASE("pooled HIP memory is not reused under HIP's work" * doctest::skip(!berth::available(memory_kind::hip))) {
  constexpr std::size_t bytes = 32 * rig::MiB;  // Enough to bring on a fence.
  for (memory_kind const kind : {memory_kind::hip, memory_kind::hip_uva, memory_kind::hip_host}) {
    INFO(doctest::String{berth::name(kind)});
    berth::pooled<berth::any_allocator<std::uint8_t>> allocator{kind};
    std::uint8_t* first = allocator.allocate(bytes);
    REQUIRE(fill_slowly_with_hip(first, bytes, 1));
    allocator.deallocate(first, bytes);

    std::uint8_t* second = allocator.allocate(bytes);
    std::uint8_t last = 2;
    berth::host_accessible(kind) ? void(second[bytes - 1] = last) : berth::copy(&last, 1, second + bytes - 1);
    berth::copy(second + bytes - 1, 1, &last);
    CHECK(last == 2);
    allocator.deallocate(second, bytes);
  }
}

TEST_CASE("without a HIP device, HIP's kinds say so" * doctest::skip(berth::available(memory_kind::hip))) {
  CHECK_THROWS_WITH_AS(berth::any_allocator<int>{memory_kind::hip}, doctest::Contains("no GPU that can serve it"),
                       std::invalid_argument);
}
