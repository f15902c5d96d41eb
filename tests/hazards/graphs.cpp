#include "../rig/host_failure.hpp"
#include "../rig/subjects.hpp"

#include <berth/device_buffer.hpp>
#include <berth/order_after.hpp>
#include <berth/pinned_buffer.hpp>
#include <berth/pinned_vector.hpp>

#include <atomic>
#include <list>
#include <set>
#include <thread>

using namespace rig;

namespace {

/// The driver destroys a graph's user objects a little after the graph, on a thread of its own.
bool comes_back(allocator const& from) {
  return eventually([&from] {
    from.trim();
    return from.statistics().reserved_bytes == 0;
  });
}

doctest::skip needs_reuse() { return doctest::skip(!has_gpu() || under_compute_sanitizer()); }

void check_is_not_reused(std::shared_ptr<allocator> const& from, void const* held, cudaStream_t on) {
  from->trim();
  block const next{from, MiB};
  CHECK_FALSE(next.overlaps(held, MiB));
  next.stamp(on, 9);
}

}  // namespace

TEST_CASE("one thread captures while another makes and destroys containers" * needs_gpu()) {
  for (unsigned const flags : {cudaStreamDefault, cudaStreamNonBlocking}) {
    stream const capturing{flags};
    stream const other;
    delay(capturing, 1);
    graph const captured{
        capturing, [&] {
          delay(capturing, 1);
          std::thread{[&] {
            FOR_EACH_SUBJECT(kind) {
              for (cudaStream_t on : {cudaStream_t{other}, cudaStreamLegacy, cudaStreamPerThread}) {
                auto const from = kind.make(on, limited_to(20 * MiB));
                for (std::size_t const bytes : {KiB, 18 * MiB, 18 * MiB, 20 * MiB}) block{from, bytes}.free();
                from->trim();
              }
            }
          }}.join();
        }};
    captured.launch(capturing);
    finish_cleanly();
  }
}

TEST_CASE("a block is allocated and freed within a capture" * needs_gpu()) {
  FOR_EACH_SUBJECT(kind, ordered | own_pool) {
    stream const on;
    stream const launcher;
    auto const from = kind.make(on);
    block{from, MiB}.keep_busy(on, 1);  // A capture must not take this one: the graph may run on any stream.
    void* held = nullptr;
    {
      graph const captured{on, [&] {
                             block const temporary{from->on(on), MiB};
                             held = temporary.get();
                             temporary.keep_busy(on, 2);
                           }};
      for (int launch = 0; launch < 3; ++launch) {
        captured.launch(launcher);
        check_is_not_reused(from, held, on);
      }
    }
    finish_cleanly();
    CHECK(comes_back(*from));
  }
}

TEST_CASE("a block is allocated before a capture and freed within it" * needs_gpu()) {
  FOR_EACH_SUBJECT(kind, ordered | own_pool) {
    stream const on;
    auto const from = kind.make(on);
    block{from, MiB}.free();
    block early{from, MiB};
    {
      graph const captured{on, [&] {
                             early.keep_busy(on, 1);
                             early.free();
                           }};
      check_is_not_reused(from, early.get(), on);
      captured.launch(on);
    }
    finish_cleanly();
    CHECK(comes_back(*from));
  }
}

TEST_CASE("a block is allocated within a capture and freed after it" * needs_gpu()) {
  FOR_EACH_SUBJECT(kind, ordered | own_pool) {
    stream const on;
    auto const from = kind.make(on);
    block{from, MiB}.free();
    std::unique_ptr<block> late;
    {
      graph const captured{on, [&] { (late = std::make_unique<block>(from, MiB))->keep_busy(on, 1); }};
      late->free();
      check_is_not_reused(from, late->get(), on);
      captured.launch(on);
    }
    finish_cleanly();
    CHECK(comes_back(*from));
  }
}

TEST_CASE("a graph keeps its blocks after the last handle to their pool is gone" * needs_gpu()) {
  FOR_EACH_SUBJECT(kind, ordered | own_pool) {
    stream const on;
    graph const captured{on, [&] { block{kind.make(on), MiB}.keep_busy(on, 1); }};
    block{kind.make(on), MiB}.stamp(on, 2);
    captured.launch(on);
    finish_cleanly();
  }
}

TEST_CASE("within a capture, a block that is freed on a stream serves that stream again" * needs_reuse()) {
  FOR_EACH_SUBJECT(kind, ordered | own_pool | on_gpu_only) {
    stream const on;
    auto const from = kind.make(on);
    graph const captured{on, [&] {
                           for (std::uint32_t i = 0; i < 50; ++i) {
                             block const parts[] = {
                                 {from, (16 - i % 4) * MiB}, {from, (i % 4 + 2) * MiB}, {from, KiB}};
                             for (block const& each : parts) each.stamp(on, i);
                             for (block const& each : parts) each.verify(on, i);
                           }
                         }};
    captured.launch(on);
    CHECK(from->statistics().peak_reserved_bytes <= 24 * MiB);
    from->validate();
    finish_cleanly();
  }
}

TEST_CASE("in a capture that forks, a block goes only to work that the graph orders after its free" *
          needs_reuse()) {
  FOR_EACH_SUBJECT(kind, ordered | own_pool | on_gpu_only) {
    stream const main;
    stream const left;
    stream const right;
    auto const from = kind.make(main);
    std::vector<void*> places;
    auto const use = [&](cudaStream_t on, std::size_t bytes) {
      block const used{from->on(on), bytes};
      used.keep_busy(on, static_cast<std::uint32_t>(places.size()));
      places.push_back(used.get());
    };
    graph const captured{main, [&] {
                           use(main, 4 * MiB);
                           for (cudaStream_t each : {cudaStream_t{left}, cudaStream_t{right}})
                             berth::order_after(each, main);
                           use(left, 4 * MiB);
                           use(right, 4 * MiB);
                           for (cudaStream_t each : {cudaStream_t{left}, cudaStream_t{right}})
                             berth::order_after(main, each);
                           use(main, 8 * MiB);
                         }};
    CHECK((places[1] == places[0] && places[2] != places[0] && places[3] == places[0]));
    captured.launch(main);
    finish_cleanly();
  }
}

TEST_CASE("within a capture, neither an earlier block nor one that the host fills is reused" * needs_gpu()) {
  FOR_EACH_SUBJECT(kind, ordered | own_pool) {
    stream const on;
    auto const from = kind.make(on);
    block input{from, MiB};
    input.fill(kind, on, 1);
    on.wait();
    graph const captured{on, [&] {
                           input.verify(on, 1);
                           input.free();
                           for (std::uint32_t const value : {2U, 3U}) {
                             block const staged{from, MiB};
                             staged.fill(kind, on, value);
                             staged.verify(on, value);
                           }
                         }};
    captured.launch(on);
    captured.launch(on);
    finish_cleanly();
  }
}

TEST_CASE("serial graphs share their memory, which comes back with the last of them" * needs_reuse()) {
  berth::pool_options options;
  options.serial_graphs = true;
  FOR_EACH_SUBJECT(kind, ordered | own_pool | on_gpu_only) {
    stream const on;
    auto const from = kind.make(on, options);
    void* shared = nullptr;
    {
      graph const first{on, [&] { block{from, 16 * MiB}.keep_busy(on, 1); }};
      {
        graph const second{on, [&] {
                             block const scratch{from, 8 * MiB};
                             shared = scratch.get();
                             scratch.keep_busy(on, 2);
                           }};
        second.launch(on);
        CHECK(from->statistics().reserved_bytes == 16 * MiB);
      }
      finish_cleanly();
      first.launch(on);
      check_is_not_reused(from, shared, stream{});
    }
    finish_cleanly();
    CHECK(comes_back(*from));
  }
}

TEST_CASE("graphs share their memory only within a family" * needs_reuse()) {
  stream const on;
  auto const from = subjects(ordered | own_pool | on_gpu_only).front().make(on);
  berth_graph_family* const families[] = {berth_graph_family_create(), berth_graph_family_create(), nullptr};
  std::vector<void*> places;
  std::list<graph> graphs;
  for (int const which : {0, 1, 2, 2, 0}) {
    graphs.emplace_back(on, [&] {
      if (which != 2) REQUIRE(berth_graph_family_add(families[which], on) == BERTH_SUCCESS);
      block const scratch{from, 4 * MiB};
      scratch.keep_busy(on, 1);
      places.push_back(scratch.get());
    });
  }
  CHECK(places.back() == places.front());
  CHECK(from->statistics().pending_bytes == 16 * MiB);
  for (graph const& each : graphs) each.launch(on);
  finish_cleanly();
  for (berth_graph_family* each : families) berth_graph_family_release(each);
  graphs.clear();
  CHECK(comes_back(*from));
}

TEST_CASE("a family keeps a block that its graph has left behind, and reuses it" * needs_reuse()) {
  stream const on;
  auto const from = subjects(ordered | own_pool | on_gpu_only).front().make(on);
  berth_graph_family* const family = berth_graph_family_create();
  std::unique_ptr<block> output;
  for (int round = 0; round < 5; ++round) {
    graph const member{on, [&] {
                         berth_graph_family_add(family, on);
                         output = std::make_unique<block>(from, 4 * MiB);
                         output->stamp(on, 1);
                       }};
    member.launch(on);
    on.wait();
    delay(on);
    output->verify(on, 1);
    if (round < 4) output.reset();
  }
  CHECK(from->statistics().peak_reserved_bytes == 4 * MiB);
  stream const other;
  void* const place = output->get();
  output.reset();
  CHECK_FALSE(block{from, 4 * MiB}.overlaps(place, 4 * MiB));
  berth_graph_family_release(family);
  block{from->on(other), 4 * MiB}.stamp(other, 2);
  finish_cleanly();
  CHECK(comes_back(*from));
}

TEST_CASE("any block that dies during a capture that berth has seen lasts as long as the graph" * needs_gpu()) {
  FOR_EACH_SUBJECT(kind) {
    stream const elsewhere;
    auto const from = kind.make(elsewhere);
    block{from, MiB}.free();
    block staged{from, MiB};
    staged.fill(kind, elsewhere, 1);
    elsewhere.wait();
    {
      auto doomed = std::make_unique<stream>();
      graph const captured{*doomed, [&] {
                             static_cast<void>(subjects(ordered).front().make(*doomed));
                             staged.verify(*doomed, 1);
                             staged.free();
                           }};
      doomed.reset();
      check_is_not_reused(from, staged.get(), elsewhere);
      captured.launch(elsewhere);
    }
    finish_cleanly();
    if (kind.is(own_pool)) CHECK(comes_back(*from));
  }
}

TEST_CASE("a waiting free fails its own thread's unseen capture, as cudaFreeHost does" * needs_gpu()) {
  stream const on;
  berth::pinned_vector<int> staged(1000);
  delay(on, 1);
  REQUIRE_CUDA(cudaStreamBeginCapture(on, cudaStreamCaptureModeGlobal));
  verify(on, staged.data(), 4000, 0);
  berth::pinned_vector<int>{}.swap(staged);
  cudaGraph_t captured = nullptr;
  CHECK(cudaStreamEndCapture(on, &captured) == cudaErrorStreamCaptureInvalidated);
  cudaGetLastError();
}

TEST_CASE("graphs come and go while other threads allocate" * needs_gpu()) {
  auto const from = subjects(ordered | own_pool | on_gpu_only).front().make(nullptr);
  std::atomic<bool> stops{false};
  std::thread worker{[&] {
    stream const on;
    for (auto const own = from->on(on); !stops;) block{own, 8 * MiB}.free();
  }};
  stream const on;
  for (std::uint32_t round = 0; round < 200; ++round) {
    graph{on, [&] { block{from->on(on), 8 * MiB}.stamp(on, round); }}.launch(on);
    on.wait();
  }
  stops = true;
  worker.join();
  CHECK(from->statistics().peak_reserved_bytes <= 512 * MiB);
  finish_cleanly();
}

TEST_CASE("a family's freed blocks that join to an odd size never overlap a live block" * needs_reuse()) {
  stream const on;
  cudaStream_t const handle = on;
  berth::device_pool pool;
  berth_graph_family* const family = berth_graph_family_create();
  std::size_t const sizes[] = {64 * KiB, 512, 64 * KiB};
  std::vector<char*> outputs;
  {
    graph const captured{on, [&] {
                           REQUIRE(berth_graph_family_add(family, on) == BERTH_SUCCESS);
                           for (std::size_t const bytes : sizes)
                             outputs.push_back(static_cast<char*>(pool.allocate(handle, bytes)));
                           stamp(on, outputs[2], sizes[2], 1);
                         }};
    pool.deallocate(handle, outputs[0], sizes[0]);
    pool.deallocate(handle, outputs[1], sizes[1]);
  }
  berth_graph_family_release(family);
  for (int round = 0; round < 5; ++round) {
    std::this_thread::sleep_for(std::chrono::milliseconds{20});  // For the graph's end and the background fence.
    static_cast<void>(pool.allocate_sync(256 * KiB));
    char* const next = static_cast<char*>(pool.allocate_sync(72 * KiB));
    CHECK((next + 72 * KiB <= outputs[2] || next >= outputs[2] + sizes[2]));
    pool.deallocate_sync(pool.allocate_sync(40 * MiB), 40 * MiB);
    pool.validate();
  }
}

TEST_CASE_TEMPLATE("a buffer from before a capture grows in place within it, or throws" * needs_gpu(), Buffer,
                   berth::device_buffer<char>, berth::pinned_buffer<char>) {
  stream const on;
  for (std::size_t const bytes : {KiB, 4 * MiB}) {
    typename Buffer::allocator_type const allocator{on, {}};
    Buffer blocked(bytes, allocator);
    Buffer const neighbour(bytes, allocator);
    Buffer reserved(bytes, allocator);
    reserved.reserve_addresses(2 * bytes);
    char* const addresses[] = {blocked.data(), reserved.data()};
    graph const captured{on, [&] {
                           CHECK_THROWS_WITH_AS(blocked.resize(2 * bytes), doctest::Contains("before the capture"),
                                                std::logic_error);
                           CHECK_THROWS_AS(blocked.reserve_addresses(8 * bytes), std::logic_error);
                           reserved.resize(2 * bytes);
                           reserved.resize(bytes);
                           reserved.shrink_to_fit();
                           Buffer temporary(bytes, allocator);
                           Buffer const obstacle(bytes, allocator);
                           stamp(on, temporary.data(), bytes, 3);
                           temporary.resize(2 * bytes);
                           verify(on, temporary.data(), bytes, 3);
                         }};
    CHECK((blocked.size() == bytes && blocked.data() == addresses[0] && reserved.data() == addresses[1]));
    for (std::uint32_t const pattern : {1U, 2U}) {
      for (char* const address : addresses) stamp(on, address, bytes, pattern);
      captured.launch(on);
      for (char* const address : addresses) verify(on, address, bytes, pattern);
    }
    finish_cleanly();
  }
}

TEST_CASE("a capture with programmatic launches holds about its peak" * needs_reuse()) {
  FOR_EACH_SUBJECT(kind, ordered | own_pool | on_gpu_only) {
    stream const on;
    stream const branch;
    auto const from = kind.make(on);
    graph const captured{on, [&] {
                           for (std::uint32_t layer = 0; layer < 20; ++layer) {
                             block{from, 4 * MiB}.keep_busy(on, layer);
                             launch_programmatic(on);
                           }
                           CHECK(from->statistics().reserved_bytes == 4 * MiB);
                           berth::order_after(branch, on);
                           block{from->on(branch), 4 * MiB}.stamp(branch, 1);
                           berth::order_after(on, branch);
                         }};
    captured.launch(on);
    CHECK(from->statistics().reserved_bytes <= 8 * MiB);
    finish_cleanly();
  }
}

TEST_CASE("a capture within another, as for a conditional node's body, holds about its peak" * needs_reuse()) {
  FOR_EACH_SUBJECT(kind, ordered | own_pool | on_gpu_only) {
    stream const outer_stream;
    stream const body_stream;
    auto const from = kind.make(outer_stream);
    graph const outer{outer_stream, [&] {
                        block{from, KiB}.stamp(outer_stream, 1);
                        graph const body{body_stream, [&] {
                                           for (std::uint32_t layer = 0; layer < 20; ++layer)
                                             block{from->on(body_stream), 4 * MiB}.stamp(body_stream, layer);
                                         }};
                      }};
    CHECK(from->statistics().reserved_bytes <= 6 * MiB);
  }
}

TEST_CASE("a graph holds no temporary that its thread has used outside the capture" * needs_reuse()) {
  FOR_EACH_SUBJECT(kind, ordered | own_pool) {
    stream const capturing;
    stream const eager;
    auto const from = kind.make(eager);
    block{from, MiB}.free();
    graph const captured{capturing, [&] {
                           static_cast<void>(subjects(ordered).front().make(capturing));
                           for (std::uint32_t layer = 0; layer < 10; ++layer) {
                             block const temporary{from, 2 * MiB};
                             temporary.stamp(eager, layer);
                             delay(capturing, 1);
                           }
                         }};
    CHECK(comes_back(*from));
  }
}

TEST_CASE("a block that a capture may have used lasts as long as the graph, though it names no stream of its own" *
          needs_gpu()) {
  FOR_EACH_SUBJECT(kind, own_pool) {
    stream const capturing;
    stream const eager;
    auto const from = kind.make(cudaStreamPerThread);
    block{from, MiB}.free();
    void* held = nullptr;
    graph const captured{capturing, [&] {
                           static_cast<void>(subjects(ordered).front().make(capturing));
                           block const temporary{from, MiB};
                           held = temporary.get();
                           temporary.stamp(capturing, 1);
                         }};
    check_is_not_reused(from, held, eager);
    finish_cleanly();
  }
}

TEST_CASE("a block that is freed in a capture while the host has no memory lasts exactly as long as the graph" *
          needs_gpu()) {
  FOR_EACH_SUBJECT(kind, ordered | own_pool) {
    for (bool const is_capture_seen : {false, true}) {
      stream const on;
      auto const from = kind.make(on);
      block early{from, MiB};
      {
        graph const captured{on, [&] {
                               if (is_capture_seen) static_cast<void>(from->on(on));
                               early.keep_busy(on, 1);
                               host_failure const failure{0, true};
                               early.free();
                             }};
        from->validate();
        check_is_not_reused(from, early.get(), on);
        captured.launch(on);
      }
      finish_cleanly();
      CHECK(comes_back(*from));
      from->validate();
    }
  }
}

TEST_CASE("serial graphs share no memory between a body and its graph, whose branches may run at once" *
          needs_reuse()) {
  stream const outer_stream;
  stream const body_stream;
  auto const from = subjects(ordered | own_pool | on_gpu_only).front().make(outer_stream, {.serial_graphs = true});
  std::set<void*> addresses;
  auto const use_temporary = [&](cudaStream_t on, std::size_t bytes) {
    addresses.insert(block{from->on(on), bytes}.get());
  };
  graph const outer{outer_stream, [&] {
                      use_temporary(outer_stream, 4 * MiB);
                      block const keeps_first_address{from, 2 * MiB};
                      graph const body{body_stream, [&] { use_temporary(body_stream, 2 * MiB); }};
                      block const keeps_second_address{from, 2 * MiB};
                      CHECK_FALSE(addresses.contains(keeps_second_address.get()));
                      use_temporary(outer_stream, 2 * MiB);
                    }};
  CHECK(addresses.size() == 3);
}
