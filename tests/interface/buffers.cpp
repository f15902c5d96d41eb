#include "../rig/host_failure.hpp"
#include "../rig/subjects.hpp"

#include <berth/device_buffer.hpp>
#include <berth/pinned_buffer.hpp>
#include <berth/staging_vector.hpp>
#include <berth/tracked.hpp>

#include <array>
#include <numeric>
#include <random>

#if __has_include(<cuda/std/span>)
#include <cuda/std/span>
#endif
#if __cplusplus >= 202002L
#include <span>
#endif

using namespace rig;
using berth::device_buffer;
using berth::pinned_buffer;

namespace {

using bytes_on_device = device_buffer<char>;

template <class Buffer>
std::vector<typename Buffer::value_type> copy_to_vector(Buffer const& source) {
  std::vector<typename Buffer::value_type> values(source.size());
  source.copy_to(values);
  return values;
}

/// One stamp for each MiB, so that a page in the wrong place shows.
void stamp_from(bytes_on_device& target, std::size_t start) {
  for (std::size_t at = start; at + MiB <= target.size(); at += MiB) {
    stamp(target.stream(), target.data() + at, MiB, static_cast<std::uint32_t>(at / MiB + 1));
  }
}

void verify_all(bytes_on_device const& source) {
  for (std::size_t at = 0; at + MiB <= source.size(); at += MiB) {
    verify(source.stream(), source.data() + at, MiB, static_cast<std::uint32_t>(at / MiB + 1));
  }
}

void grow_to(bytes_on_device& target, std::size_t bytes) {
  std::size_t const before = target.size();
  target.resize(bytes);
  stamp_from(target, before);
}

doctest::skip needs_pages() { return doctest::skip(!has_gpu() || has_red_zones()); }

template <template <class, std::size_t> class Span, class Buffer>
void check_spans(Buffer& values) {
  Span<int, SIZE_MAX> const whole = values;
  Span<int const, SIZE_MAX> const read_only = values;
  Span<int const, SIZE_MAX> const of_const{std::as_const(values)};
  CHECK((whole.data() == values.data() && read_only.size() == values.size() && of_const.data() == values.data()));
  static_assert(!std::is_convertible_v<Buffer const&, Span<int, SIZE_MAX>>);
}

}  // namespace

static_assert(std::is_nothrow_move_constructible_v<bytes_on_device> &&
              !std::is_copy_constructible_v<bytes_on_device>);
static_assert(std::is_nothrow_move_assignable_v<bytes_on_device> && !std::is_copy_assignable_v<bytes_on_device>);

TEST_CASE_TEMPLATE("a buffer takes and gives any contiguous range" * needs_gpu(), Buffer, device_buffer<int>,
                   pinned_buffer<int>) {
  stream const on;
  Buffer values(std::vector<int>{1, 2}, cudaStream_t{on});
  int const plain[] = {3};
  values.append(plain);
  values.append(std::array{4});
  values.append({5});
  values.append(berth::staging_vector<int>({6}, cudaStream_t{on}));
  values.append(values);
  CHECK(copy_to_vector(values) == std::vector<int>{1, 2, 3, 4, 5, 6, 1, 2, 3, 4, 5, 6});

  values.resize(2);
  values.shrink_to_fit();
  CHECK(values.capacity() == 2);
  Buffer moved = std::move(values);
  CHECK(copy_to_vector(moved) == std::vector<int>{1, 2});
  moved.assign({9});
  CHECK(copy_to_vector(Buffer{moved, moved.get_allocator()}) == std::vector<int>{9});
#if __has_include(<cuda/std/span>)
  check_spans<cuda::std::span>(moved);
#endif
#if __cplusplus >= 202002L
  check_spans<std::span>(moved);
#endif
  finish_cleanly();
}

TEST_CASE("a pinned buffer works without a GPU" * needs_no_gpu()) {
  pinned_buffer<int> values;
  values.assign({1, 2});
  values.append(values);
  CHECK(std::vector<int>(values.begin(), values.end()) == std::vector<int>{1, 2, 1, 2});
}

TEST_CASE("a wrong size throws, and leaves a buffer as it was" * needs_gpu()) {
  stream const on;
  berth::device_pool const pool;
  pool.set_limit(128 * MiB);
  bytes_on_device bytes({on, pool});
  grow_to(bytes, 40 * MiB);
  char const* const before = bytes.data();
  CHECK_THROWS_AS(bytes.copy_to(std::vector<char>(3)), std::invalid_argument);
  CHECK_THROWS_AS(bytes.resize(SIZE_MAX), std::length_error);
  CHECK_THROWS_AS(bytes.reserve_addresses(SIZE_MAX), std::length_error);
  CHECK_THROWS_AS(bytes.resize(200 * MiB), berth::out_of_memory);
  CHECK((bytes.data() == before && bytes.size() == 40 * MiB));
  verify_all(bytes);
  pool.validate();
  finish_cleanly();
}

TEST_CASE("a buffer that cannot get its next page asks the callback" * needs_pages()) {
  stream const on;
  berth::device_pool const pool;
  bytes_on_device growing({on, pool});
  growing.reserve_addresses(GiB);
  grow_to(growing, 32 * MiB);
  bytes_on_device const beside_free_room(2 * MiB, {on, pool});
  pool.set_limit(pool.statistics().reserved_bytes);
  pool.on_out_of_memory([&pool](std::size_t /*bytes*/) { return pool.set_limit(berth::unlimited), true; });
  char const* const address = growing.data();
  grow_to(growing, 49 * MiB);
  CHECK((growing.data() == address && pool.limit() == berth::unlimited));
  verify_all(growing);
  finish_cleanly();
}

TEST_CASE("a device buffer waits for nothing, and keeps to the order of another container's stream" * needs_gpu()) {
  stream const on;
  stream const other;
  std::vector<int> pageable(100'000, 7);
  device_buffer<int> elsewhere(cudaStream_t{other});
  device_buffer<int> values(cudaStream_t{on});
  values.assign(pageable);  // The first use of each pool may take long.
  values.append(values);
  on.wait();
  delay(other, 200'000);
  {
    no_waiting const forbidden;
    elsewhere.assign(pageable);
    std::fill(pageable.begin(), pageable.end(), 8);
    values.assign(elsewhere);
    elsewhere.assign(pageable);
    values.append(pageable);
  }
  CHECK(is_busy(on));
  std::vector<int> expected(100'000, 7);
  expected.resize(200'000, 8);
  CHECK(copy_to_vector(values) == expected);
  finish_cleanly();
}

TEST_CASE("a large buffer grows and shrinks under queued work with no second block" * needs_pages()) {
  stream const on;
  berth::device_pool const pool;
  bytes_on_device::allocator_type const allocator{on, pool};
  bytes_on_device const before(70 * MiB, allocator);
  bytes_on_device growing(allocator);
  grow_to(growing, 256 * MiB);
  bytes_on_device after(allocator);
  grow_to(after, 70 * MiB);
  char const* const old_address = growing.data();

  delay(on);
  verify_all(growing);
  {
    no_waiting const forbidden;
    grow_to(growing, 272 * MiB);
  }
  CHECK(growing.data() != old_address);
  CHECK(pool.statistics().peak_reserved_bytes <= (70 + 272 + 70 + 48) * MiB);
  verify_all(growing);
  verify_all(after);

  char const* const new_address = growing.data();
  growing.resize(100 * MiB);
  growing.shrink_to_fit();
  CHECK(growing.data() == new_address);
  pool.trim();
  CHECK(pool.statistics().reserved_bytes <= (70 + 100 + 70 + 64) * MiB);
  verify_all(growing);
  pool.validate();
  finish_cleanly();
}

TEST_CASE("what a buffer leaves behind as it moves is kept from other streams" * needs_pages()) {
  stream const on;
  stream const other;
  berth::device_pool const pool;
  bytes_on_device const before(70 * MiB, {on, pool});
  bytes_on_device growing({on, pool});
  grow_to(growing, 12 * MiB);
  bytes_on_device const after(70 * MiB, {on, pool});
  delay(on);
  grow_to(growing, 40 * MiB);
  std::vector<bytes_on_device> others;
  others.reserve(12);
  for (int i = 0; i < 12; ++i) {
    others.emplace_back(12 * MiB, bytes_on_device::allocator_type{other, pool});
    stamp(other, others.back().data(), 12 * MiB, 99);
  }
  other.wait();
  verify_all(growing);
  finish_cleanly();
}

TEST_CASE("after reserve_addresses a buffer stays put, in a capture too" * needs_gpu()) {
  stream const on;
  berth::device_pool const pool;
  bytes_on_device fixed({on, pool});
  grow_to(fixed, MiB);
  fixed.reserve_addresses(400 * MiB);
  char const* const address = fixed.data();
  if (!has_red_zones()) CHECK(pool.statistics().reserved_bytes <= 20 * MiB);
  std::vector<bytes_on_device> neighbours;
  for (std::size_t size = 30; size <= 300; size += 90) {
    neighbours.emplace_back(20 * MiB, fixed.get_allocator());
    grow_to(fixed, size * MiB);
  }
  graph const growth{on, [&] { grow_to(fixed, 400 * MiB); }};
  growth.launch(on);
  CHECK(fixed.data() == address);
  verify_all(fixed);
  pool.validate();
  finish_cleanly();
}

TEST_CASE("a graph of buffers replays rightly" * needs_gpu()) {
  stream const on;
  berth::staging_vector<int> input({1, 2}, cudaStream_t{on});
  berth::staging_vector<int> output(5, cudaStream_t{on});
  graph const pipeline{on, [&] {
                         device_buffer<int> values(input, cudaStream_t{on});
                         values.append(std::vector<int>{3});
                         values.append(input);
                         values.copy_to(output);
                       }};
  for (int const first : {1, 10}) {
    input[0] = first;
    pipeline.launch(on);
    on.wait();
    CHECK(std::vector<int>(output.begin(), output.end()) == std::vector<int>{first, 2, 3, first, 2});
  }
  finish_cleanly();
}

TEST_CASE("a label follows a buffer that grows by mapping" * needs_pages()) {
  using labelled = berth::tracked<bytes_on_device::allocator_type>;
  stream const on;
  {
    berth::buffer<char, labelled> bytes(labelled{"growing", {on, berth::device_pool{}}});
    bytes.reserve_addresses(GiB);
    bytes.resize(50 * MiB);
    REQUIRE(berth::tracked_blocks().size() == 1);
    CHECK(berth::tracked_blocks().front().bytes == bytes.capacity());
  }
  CHECK(berth::tracked_blocks().empty());
}

TEST_CASE("random resizing, suspending and trimming lose no byte" * needs_pages()) {
  std::array<stream, 2> const streams;
  for (std::size_t const limit : {berth::unlimited, 400 * MiB}) {
    std::mt19937 random{7};
    berth::device_pool const pool;
    pool.set_limit(limit);
    std::vector<bytes_on_device> all;
    all.reserve(4);
    for (std::size_t i = 0; i < 4; ++i) all.emplace_back(bytes_on_device::allocator_type{streams[i % 2], pool});
    for (int step = 0; step < 70; ++step) {
      bytes_on_device& chosen = all[random() % all.size()];
      unsigned const action = random() % 16;
      std::size_t const bytes = random() % 140 * MiB;
      try {
        if (action < 9) grow_to(chosen, bytes);
        if (action >= 8 && action < 12) chosen.shrink_to_fit();
        if (action == 12) chosen.reserve_addresses(2 * bytes);
        if (action == 13) chosen = bytes_on_device{chosen.get_allocator()};
        if (action == 14) pool.trim();
        if (action == 15 && step % 3 == 0) pool.suspend(berth::contents::keep), pool.resume();
      } catch (berth::out_of_memory const&) {
        CHECK(limit != berth::unlimited);
      }
      verify_all(chosen);
      pool.validate();
    }
    all.clear();
    pool.trim();
    CHECK(pool.statistics().reserved_bytes == 0);
  }
  finish_cleanly();
}

TEST_CASE("a suspended pool holds no memory, and its pointers and graphs work after resume" * needs_pages()) {
  stream const on;
  berth::device_pool pool;
  bytes_on_device large({on, pool});
  delay(on);
  grow_to(large, 80 * MiB);
  device_buffer<int> const small(std::array{1, 2, 3}, {on, pool});
  bytes_on_device dropped(100 * MiB, {on, pool});
  graph const checking{on, [&] {
                         bytes_on_device scratch({on, pool});
                         grow_to(scratch, 3 * MiB);
                         verify_all(scratch);
                         verify_all(large);
                       }};

  pool.suspend(berth::contents::keep);
  CHECK(pool.statistics().reserved_bytes == 0);
  CHECK_THROWS_WITH_AS(static_cast<void>(pool.allocate_sync(4)), doctest::Contains("suspended"), std::logic_error);
  CHECK_THROWS_WITH_AS(large.resize(GiB), doctest::Contains("suspended"), std::logic_error);
  dropped = bytes_on_device{dropped.get_allocator()};
  pool.validate();

  pool.set_limit(16 * MiB);
  CHECK_THROWS_AS(pool.resume(), berth::out_of_memory);
  CHECK(pool.statistics().reserved_bytes == 0);
  pool.set_limit(berth::unlimited);
  pool.resume();
  CHECK(pool.statistics().reserved_bytes <= 128 * MiB);
  checking.launch(on);
  CHECK(copy_to_vector(small) == std::vector<int>{1, 2, 3});

  pool.suspend(berth::contents::discard);
  pool.resume();
  stamp_from(large, 0);
  checking.launch(on);
  pool.validate();
  finish_cleanly();
}

TEST_CASE("the first buffer after a capture still shrinks by mapping" * needs_pages()) {
  stream const on;
  device_pool const pool;
  graph const captured{on, [&] { device_buffer<char> const temporary(KiB, {on, pool}); }};
  device_buffer<char> buffer(40 * MiB, {on, pool});
  char const* const start = buffer.data();
  buffer.resize(10 * MiB);
  buffer.shrink_to_fit();
  CHECK((buffer.data() == start && buffer.capacity() == 10 * MiB));
}

TEST_CASE("a tracked buffer whose resize throws for lack of host memory is unchanged" * needs_gpu()) {
  using tracked_allocator = berth::tracked<device_buffer<char>::allocator_type>;
  stream const on;
  bool has_failed = true;
  for (std::size_t success_count = 0; has_failed; ++success_count) {
    CAPTURE(success_count);
    device_buffer<char>::allocator_type const allocator{on, berth::device_pool{}};
    berth::buffer<char, tracked_allocator> values(40 * MiB, tracked_allocator{"values", allocator});
    device_buffer<char> const neighbor(40 * MiB, allocator);
    char const* const start = values.data();
    host_failure const failure{success_count, false};
    try {
      values.resize(100 * MiB);
    } catch (std::bad_alloc const&) {
      CHECK((values.data() == start && values.capacity() == 40 * MiB));
    }
    has_failed = failure.has_failed();
  }
}
