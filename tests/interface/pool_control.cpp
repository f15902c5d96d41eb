#include "../rig/host_failure.hpp"
#include "../rig/subjects.hpp"

#include <berth/device_pool.hpp>
#include <berth/managed_pool.hpp>
#include <berth/memory_kind.hpp>
#include <berth/pinned_pool.hpp>
#include <berth/pinned_vector.hpp>
#include <berth/pooled.hpp>
#include <berth/tracked.hpp>

#include <format>
#include <list>
#include <memory_resource>
#include <sstream>
#include <thread>

using namespace rig;

TEST_CASE("statistics follow allocations and frees, with their peaks" * doctest::skip(has_red_zones())) {
  FOR_EACH_SUBJECT(kind, own_pool) {
    stream const on;
    auto const from = kind.make(on);
    block const kept{from, 1000};
    for (int i = 0; i < 3; ++i) {
      block const passing[] = {{from, 2 * MiB + 1}, {from, 100}};
    }
    auto const now = from->statistics();
    CHECK((now.requested_bytes == 1000 && now.peak_requested_bytes == 1000 + 2 * MiB + 101));
    CHECK((now.used_bytes == 1024 && now.peak_used_bytes == 1024 + 2 * MiB + 4 * KiB + 512));
    CHECK(((now.pending_bytes >= 2 * MiB + 512 || !has_gpu()) && now.peak_pending_bytes >= now.pending_bytes));
    CHECK((now.reserved_bytes >= now.used_bytes + now.pending_bytes &&
           now.peak_reserved_bytes == now.reserved_bytes));
    CHECK((now.allocations == 7 && now.frees == 6 && now.driver_calls > 0 && now.waits == 0));
    from->trim();
    CHECK((from->statistics().pending_bytes == 0 && from->statistics().waits <= 1));
  }
}

TEST_CASE("statistics can be printed") {
  berth::pool_statistics const figures{100, 2 * KiB, 256, 3 * MiB, 0, 0, 4 * GiB, 5 * GiB, 1536, 9, 8, 7, 6};
  std::ostringstream text;
  text << figures;
  CHECK(text.str() ==
        "requested: 100 B (peak 2.0 KiB)\nused:      256 B (peak 3.0 MiB)\npending:   0 B (peak 0 B)\n"
        "reserved:  4.0 GiB (peak 5.0 GiB)\nlargest free block: 1.5 KiB\n"
        "allocations: 9, frees: 8, driver calls: 7, waits: 6\n");
}

TEST_CASE("the limit can change at run time") {
  FOR_EACH_SUBJECT(kind, own_pool) {
    auto const from = kind.make(nullptr);
    block const kept{from, 2 * MiB};
    block{from, 20 * MiB}.free();
    from->set_limit(8 * MiB);
    CHECK(from->statistics().reserved_bytes <= 8 * MiB);
    CHECK_THROWS_AS(block(from, 10 * MiB), std::bad_alloc);
    from->set_limit(berth::unlimited);
    CHECK_NOTHROW(block(from, 10 * MiB));
  }
}

TEST_CASE("a limit below a device's page still allows what fits") {
  FOR_EACH_SUBJECT(kind, own_pool) {
    auto const from = kind.make(nullptr, limited_to(100 * KiB));
    block const small{from, 90 * KiB};
    small.stamp(nullptr, 1);
    CHECK(from->statistics().reserved_bytes <= limited_to(100 * KiB).limit);
  }
}

template <class Pool>
static void check_reserve() {
  berth::pool_options options = limited_to(32 * MiB);
  options.max_idle = 0;
  Pool pool{options};
  pool.reserve(16 * MiB);
  auto const before = pool.statistics();
  CHECK((before.largest_free_block >= 16 * MiB && before.peak_used_bytes == 0));
  void* blocks[] = {pool.allocate(KiB), pool.allocate(7 * MiB), pool.allocate(8 * MiB)};
  CHECK(pool.statistics().driver_calls == before.driver_calls);
  CHECK_THROWS_AS(pool.reserve(24 * MiB), berth::out_of_memory);
  pool.deallocate(blocks[0], KiB);
  pool.deallocate(blocks[1], 7 * MiB);
  pool.deallocate(blocks[2], 8 * MiB);
}

TEST_CASE("reserve grows a host pool ahead of time") {
  check_reserve<berth::pinned_pool>();
  check_reserve<berth::managed_pool>();
}

TEST_CASE("reserve grows a device pool ahead of time" * needs_gpu()) { check_reserve<berth::device_pool>(); }

TEST_CASE("reset_peaks starts the peaks of a pool and of a label afresh") {
  berth::pinned_pool const pool;
  using counted = berth::tracked<berth::pooled<berth::pinned_allocator<char>>>;
  counted const allocator{"phases", pool};
  std::vector<char, counted> const kept(1000, allocator);
  std::vector<char, counted>(8 * MiB, allocator).clear();
  pool.trim();
  pool.reset_peaks();
  berth::reset_peaks("phases");
  auto const now = pool.statistics();
  CHECK((now.peak_requested_bytes == 1000 && now.peak_reserved_bytes == now.reserved_bytes &&
         now.peak_pending_bytes == 0));
  for (auto const& each : berth::tracked_labels()) CHECK((each.label != "phases" || each.peak_bytes == 1000));
}

TEST_CASE("pinned_allocator keeps a bounded cache") {
  if (!is_isolated()) return;
  auto const pool = berth::pinned_pool::get_default();
  pool.set_max_idle(16 * MiB);
  berth::pinned_vector<char>(8 * MiB).clear();
  CHECK(pool.statistics().reserved_bytes >= 8 * MiB);
  berth::pinned_vector<char>(40 * MiB).clear();
  CHECK(pool.statistics().reserved_bytes <= 16 * MiB);
}

TEST_CASE("a callback before out of memory can free something and ask for a retry") {
  berth::pinned_pool pool{limited_to(8 * MiB)};
  void* cached = pool.allocate(6 * MiB);
  std::vector<std::size_t> asked;
  pool.on_out_of_memory([&](std::size_t bytes) {
    asked.push_back(bytes);
    CHECK_THROWS_AS(static_cast<void>(pool.allocate(bytes)),
                    std::bad_alloc);  // It is not called from within itself.
    if (cached == nullptr) return false;
    pool.deallocate(std::exchange(cached, nullptr), 6 * MiB);
    return true;
  });
  void* block = pool.allocate(5 * MiB);
  CHECK_THROWS_AS(static_cast<void>(pool.allocate(7 * MiB)), berth::out_of_memory);
  CHECK(asked == std::vector<std::size_t>{5 * MiB, 7 * MiB});
  pool.on_out_of_memory([&](std::size_t /*bytes*/) { return pool.set_limit(GiB), true; });
  pool.deallocate(pool.allocate(20 * MiB), 20 * MiB);
  pool.deallocate(block, 5 * MiB);
}

TEST_CASE("what the callback throws reaches the caller") {
  berth::pinned_pool pool{limited_to(MiB)};
  pool.on_out_of_memory([](std::size_t /*bytes*/) -> bool { throw std::range_error{"from the callback"}; });
  CHECK_THROWS_WITH_AS(static_cast<void>(pool.allocate(2 * MiB)), "from the callback", std::range_error);
  pool.deallocate(pool.allocate(KiB), KiB);
}

TEST_CASE("tracked counts what a container takes through allocate_at_least") {
  struct generous : std::allocator<int> {
    static void allocate_at_least(std::size_t /*count*/) {}
  };
  berth::tracked<generous> allocator{"at least"};
#ifdef __cpp_lib_allocate_at_least
  auto const [start, count] = allocator.allocate_at_least(10);
  CHECK(berth::tracked_blocks().at(0).bytes == count * sizeof(int));
  allocator.deallocate(start, count);
#else
  auto const calls_it = [](auto& any) -> decltype(any.allocate_at_least(10)) {};
  CHECK_FALSE(std::is_invocable_v<decltype(calls_it), decltype(allocator)&>);
#endif
}

TEST_CASE("huge pages are pinned memory too") {
  berth::pool_options options;
  options.huge_pages = true;
  FOR_EACH_SUBJECT(kind, pinned | own_pool) {
    stream const on;
    block const large{kind.make(on, options), 9 * MiB};
    large.fill(kind, on, 1);
    large.verify(on, 1);
  }
  finish_cleanly();
}

TEST_CASE("the default pools take their limits from the environment") {
  if (!is_isolated("BERTH_PINNED_LIMIT='8 MiB' BERTH_MANAGED_LIMIT=512m BERTH_DEVICE_LIMIT=50%")) return;
  CHECK(berth::managed_pool::get_default().limit() == 512 * MiB);
  if (has_gpu()) CHECK(berth::device_pool::get_default().limit() == device_memory_total() / 2);
  CHECK(berth::pinned_pool{}.limit() == berth::unlimited);
  CHECK_THROWS_WITH_AS(berth::pinned_vector<char>(9 * MiB), doctest::Contains("raise BERTH_PINNED_LIMIT"),
                       berth::out_of_memory);
}

TEST_CASE("a wrong setting gets an error that names the variable") {
  if (in_child()) return void(berth::pinned_vector<int>(1));
  CHECK(run_in_child("BERTH_PINNED_LIMIT=lots")
            .says("BERTH_PINNED_LIMIT is \"lots\", but it must be a size such as"));
  CHECK(run_in_child("BERTH_POOLING=maybe").says("BERTH_POOLING is \"maybe\", but it must be on or off"));
  CHECK(run_in_child("BERTH_POOLING=' Off ' BERTH_PINNED_LIMIT=").status == 0);
}

TEST_CASE("BERTH_POOLING=off gives each block to the driver as it is freed, just as safely") {
  if (!is_isolated("BERTH_POOLING=off")) return;
  FOR_EACH_SUBJECT(kind) {
    stream const on;
    auto const from = kind.make(on);
    block{from, 1000}.keep_busy(on, 1);
    CHECK(from->statistics().reserved_bytes == 0);
    block{from, 1000}.fill(kind, on, 2);
    if (kind.is(deferred) && has_gpu()) {
      REQUIRE_CUDA(
          cudaLaunchHostFunc(on, [](void* owner) { delete static_cast<block*>(owner); }, new block{from, KiB}));
    }
    if (kind.is(ordered) && has_gpu()) graph{on, [&] { block{from, KiB}.keep_busy(on, 3); }}.launch(on);
    finish_cleanly();
  }
}

TEST_CASE("a pool whose memory the host can touch is a std::pmr::memory_resource") {
  berth::pinned_pool pool;
  berth::pinned_pool same = pool;
  {
    std::pmr::vector<std::pmr::string> words{{"a word that is too long for the string itself"}, &pool};
    CHECK(pool.statistics().allocations == 2);
  }
  CHECK(pool.statistics().used_bytes == 0);
  std::pmr::memory_resource& base = pool;
  CHECK((base.is_equal(same) && !base.is_equal(berth::pinned_pool{}) &&
         !base.is_equal(*std::pmr::new_delete_resource())));
  base.deallocate(base.allocate(0), 0);
  CHECK_THROWS_AS(static_cast<void>(pool.allocate_sync(8, 3000)), std::invalid_argument);
  static_assert(!std::is_base_of_v<std::pmr::memory_resource, berth::device_pool>);
}

TEST_CASE("tracked counts live and peak bytes for each label, and lists what is still allocated") {
  auto const label = [](std::string const& name) {
    for (auto const& each : berth::tracked_labels()) {
      if (each.label == name) return each;
    }
    return berth::label_statistics{};
  };
  using pinned_ints = berth::tracked<berth::pooled<berth::pinned_allocator<int>>>;
  using plain_ints = berth::tracked<std::allocator<int>>;
  std::vector<int, pinned_ints> const weights(1000, pinned_ints{"weights"});
  std::list<int, plain_ints> const nodes(3, plain_ints{"nodes"});
  auto const churn = [] {
    for (int i = 0; i < 1000; ++i) std::vector<int, plain_ints>(10, plain_ints{"weights"}).clear();
  };
  std::thread other{churn};
  churn();
  other.join();

  CHECK((label("weights").live_bytes == 4000 && label("weights").allocations == 2001 &&
         label("nodes").live_blocks == 3));
  CHECK((label("weights").peak_bytes == 4040 || label("weights").peak_bytes == 4080));
  auto const blocks = berth::tracked_blocks();
  REQUIRE(blocks.size() == 4);
  CHECK((blocks[0].label == "weights" && blocks[0].address == weights.data() && blocks[0].bytes == 4000));
}

TEST_CASE("BERTH_DEVICE_BACKING takes a backing's name, and refuses another word" * needs_gpu()) {
  if (!is_isolated("BERTH_DEVICE_BACKING=' Slabs'") && !is_isolated("BERTH_DEVICE_BACKING=slab")) return;
  if (std::getenv("BERTH_DEVICE_BACKING") == std::string{"slab"}) {
    CHECK_THROWS_WITH(berth::device_pool::get_default(), doctest::Contains("one of automatic, pages, slabs"));
    return;
  }
  auto pool = berth::device_pool::get_default();
  void* const block = pool.allocate_sync(100 * MiB);
  CHECK(pool.statistics().reserved_bytes < 101 * MiB);  // Pages would come to 112.
  pool.deallocate_sync(block, 100 * MiB);
}

TEST_CASE("a pinned pool takes a NUMA node that exists, and refuses one that does not") {
  berth::pool_options options;
  options.numa_node = 999;
  CHECK_THROWS_WITH_AS(berth::pinned_pool{options}, doctest::Contains("numa_node is 999"), std::invalid_argument);
  options.numa_node = 0;
  CHECK_THROWS_WITH_AS(berth::device_pool{options}, doctest::Contains("pinned pools only"), std::invalid_argument);
  berth::pinned_pool pool{options};
  stream const on;
  for (void* block : {pool.allocate_sync(3 * MiB), pool.allocate(cudaStream_t{on}, 3 * MiB)}) {
    stamp_from_host(block, 3 * MiB, 1);
    verify(on, block, 3 * MiB, 1);
    pool.deallocate_sync(block, 3 * MiB);
  }
  finish_cleanly();
}

TEST_CASE("std::format accepts pool_statistics and memory_kind") {
  berth::pool_statistics const statistics{.used_bytes = 3 * MiB, .peak_used_bytes = GiB, .allocations = 7};
  CHECK(
      std::format("{}", statistics) ==
      "requested: 0 B (peak 0 B)\nused:      3.0 MiB (peak 1.0 GiB)\npending:   0 B (peak 0 B)\n"
      "reserved:  0 B (peak 0 B)\nlargest free block: 0 B\nallocations: 7, frees: 0, driver calls: 0, waits: 0\n");
  CHECK(std::format("{}|{:>6}", berth::memory_kind::cuda_host, berth::memory_kind::cpp) == "cuda_host|   cpp");
}

TEST_CASE("a pool that is destroyed while suspended releases its pinned copy" *
          doctest::skip(!has_gpu() || has_red_zones())) {
  if (!is_isolated()) return;
  stream const on;
  auto const pinned_pool = berth::pinned_pool::get_default();
  for (std::size_t const success_count : {SIZE_MAX, std::size_t{0}}) {
    std::optional<berth::device_pool> pool{std::in_place};
    void* const block = pool->allocate(cudaStream_t{on}, 8 * MiB);
    pool->suspend(berth::contents::keep);
    CHECK(pinned_pool.statistics().used_bytes == 8 * MiB);
    pool->deallocate(cudaStream_t{on}, block, 8 * MiB);
    {
      host_failure const failure{success_count, true};
      pool.reset();
    }
    CHECK(pinned_pool.statistics().used_bytes == 0);
  }
}

TEST_CASE("record_use refuses a pointer into the middle of a block") {
  stream const on;
  berth::pinned_pool pool;
  for (std::size_t const bytes : {4 * KiB, 4 * MiB}) {
    char* const start = static_cast<char*>(pool.allocate(cudaStream_t{on}, bytes));
    CHECK_THROWS_WITH_AS(pool.record_use(start + KiB, cudaStream_t{on}),
                         doctest::Contains("not the start of a live block"), std::invalid_argument);
    CHECK_NOTHROW(pool.record_use(start, cudaStream_t{on}));
    pool.deallocate(cudaStream_t{on}, start, bytes);
  }
}

TEST_CASE("an alignment that is no power of two is refused on a cache hit too") {
  stream const on;
  berth::pinned_pool pool;
  for (int round = 0; round < 100; ++round) {
    pool.deallocate_sync(pool.allocate_sync(512), 512);
    pool.deallocate(cudaStream_t{on}, pool.allocate(cudaStream_t{on}, 512), 512);
    for (std::size_t const alignment : {0U, 3U, 384U}) {
      std::string const message = "`alignment` is " + std::to_string(alignment);
      CHECK_THROWS_WITH_AS(static_cast<void>(pool.allocate_sync(512, alignment)),
                           doctest::Contains(message.c_str()), std::invalid_argument);
      CHECK_THROWS_AS(static_cast<void>(pool.allocate(cudaStream_t{on}, 512, alignment)), std::invalid_argument);
    }
  }
}

TEST_CASE("a C callback's failure reaches a C++ allocator as out_of_memory, and is left to its owner") {
  berth::pinned_pool pool{limited_to(MiB)};
  pool.on_out_of_memory([](std::size_t /*bytes*/) -> bool { throw std::domain_error{"from C++"}; });
  CHECK_THROWS_AS(static_cast<void>(pool.allocate_sync(8 * MiB)), std::domain_error);

  long payload = 42;
  auto const fail = [](void* data, std::size_t /*bytes*/, void** failure) {
    *failure = data;
    return false;
  };
  REQUIRE(berth_pool_on_out_of_memory(pool.native_handle(), fail, &payload, nullptr) == BERTH_SUCCESS);
  CHECK_THROWS_WITH_AS(static_cast<void>(pool.allocate_sync(8 * MiB)), doctest::Contains("callback"),
                       berth::out_of_memory);
  CHECK((berth_last_error()->callback_data == &payload && payload == 42));
}

TEST_CASE("berth_pool_options from a 0.2 caller may have anything in its tail padding") {
  berth_pool_options options = BERTH_POOL_OPTIONS_INIT;
  options.size = 64;
  options.limit = MiB;
  options.reserved = -12345;
  berth_pool* const pool = berth_pool_create(BERTH_KIND_CUDA_HOST, &options);
  REQUIRE(pool != nullptr);
  std::size_t limit = 0;
  CHECK((berth_pool_get_limit(pool, &limit) == BERTH_SUCCESS && limit == MiB));
  berth_pool_release(pool);
}
