// pool.snapshot(), BERTH_SNAPSHOT, and what berth-trace makes of the file.

#include "../rig/subjects.hpp"
#include "trace_files.hpp"

#include <berth/device_pool.hpp>
#include <berth/pinned_vector.hpp>
#include <berth/pooled.hpp>
#include <berth/tracked.hpp>

#include <map>
#include <random>

using namespace rig;

namespace {

template <class Ranges>
std::size_t bytes_in(Ranges const& ranges) {
  std::size_t bytes = 0;
  for (auto const& each : ranges) bytes += each.bytes;
  return bytes;
}

template <class Pool>
void check_random_snapshots(Pool pool) {
  stream const streams[2];
  std::mt19937 random{16};
  std::map<void const*, std::pair<std::size_t, cudaStream_t>> live;
  for (int step = 1; step <= 3000; ++step) {
    if (random() % 100 < (step < 2000 ? 45U : 70U) && !live.empty()) {
      auto const leaving = live.extract(std::next(live.begin(), static_cast<long>(random() % live.size())));
      pool.deallocate(leaving.mapped().second, const_cast<void*>(leaving.key()), leaving.mapped().first);
    } else {
      std::size_t const bytes = 1 + random() % (std::size_t{64} << random() % 17);
      cudaStream_t const on = streams[random() % 2];
      live[pool.allocate(on, bytes)] = {bytes, on};
    }
    if (step % 100 != 0) continue;
    berth::pool_snapshot const taken = pool.snapshot();
    REQUIRE(taken.live.size() == live.size());
    CHECK(std::equal(live.begin(), live.end(), taken.live.begin(), [](auto const& asked, auto const& shown) {
      return shown.start == asked.first && shown.bytes >= asked.second.first && shown.stack.empty() &&
             shown.stream == asked.second.second;
    }));
    CHECK(bytes_in(taken.live) == pool.statistics().used_bytes);
    CHECK(bytes_in(taken.live) + bytes_in(taken.pending) + bytes_in(taken.free) ==
          pool.statistics().reserved_bytes);
  }
  for (auto const& [block, each] : live) pool.deallocate(each.second, const_cast<void*>(block), each.first);
}

using labelled_vector = std::vector<char, berth::tracked<berth::pooled<berth::pinned_allocator<char>>>>;

outcome show(std::string const& text, std::string const& options = "") {
  scratch_folder const folder;
  std::ofstream{folder.path + "/in.csv"} << text;
  outcome result = run_trace_tool("snapshot " + folder.path + "/in.csv -o " + folder.path + "/out.svg " + options);
  result.output += contents_of(folder.path + "/out.svg");
  return result;
}

constexpr char const* header = "state,kind,device,address,bytes,stream,label,stack,frames,berth_snapshot_1\n";

}  // namespace

// They are exported, so that the frames have names with or without debugging information.
extern "C" [[gnu::noinline]] void load_weights(berth::pinned_pool& pool, std::vector<void*>& blocks) {
  blocks.push_back(pool.allocate_sync(3 * MiB));
}

extern "C" [[gnu::noinline]] void make_scratch(berth::pinned_pool& pool, std::vector<void*>& blocks) {
  blocks.push_back(pool.allocate_sync(4 * MiB));
}

TEST_CASE("a snapshot has each live block with its stream, and accounts for every reserved byte" * needs_gpu()) {
  berth::pool_options slabs;
  slabs.backing = berth::backing::slabs;
  check_random_snapshots(berth::device_pool{});
  check_random_snapshots(berth::device_pool{slabs});
  check_random_snapshots(berth::pinned_pool{});
}

TEST_CASE("a snapshot gives labels, and its file keeps them as text") {
  berth::pinned_pool const pool;
  using allocator = labelled_vector::allocator_type;
  berth::pooled<berth::pinned_allocator<char>> const from{pool};
  labelled_vector const kept(5000, allocator{"=1+1,\"x\"", from});
  berth::pool_snapshot const taken = pool.snapshot();
  REQUIRE(taken.live.size() == 1);
  CHECK((taken.live[0].start == kept.data() && taken.live[0].label == "=1+1,\"x\"" && !taken.live[0].stream));

  scratch_folder const folder;
  pool.write_snapshot(folder.path + "/now.csv");
  CHECK(contents_of(folder.path + "/now.csv").rfind(header, 0) == 0);
  CHECK(occurrences(R"(,"'=1+1,""x""",)", contents_of(folder.path + "/now.csv")) == 1);
  CHECK_THROWS_AS(pool.write_snapshot(folder.path + "/no/such.csv"), std::system_error);
  CHECK_THROWS_AS(pool.write_snapshot("/dev/full"), std::system_error);
}

TEST_CASE("BERTH_SNAPSHOT writes the latest failure, and berth-trace groups it by call stack" *
          needs_trace_tool()) {
  if (in_child()) {
    berth::pinned_pool pool{limited_to(20 * MiB)};
    std::vector<void*> blocks;
    CHECK_THROWS_AS(static_cast<void>(pool.allocate_sync(26 * MiB)), berth::out_of_memory);
    int const volatile call_count = 3;  // So that the loop is not unrolled, and the calls share a stack.
    for (int call = 0; call < call_count; ++call) load_weights(pool, blocks);
    make_scratch(pool, blocks);
    for (auto const& each : pool.snapshot().live) {
      CHECK(each.stack.find(each.start == blocks.back() ? "make_scratch" : "load_weights") != std::string::npos);
    }
    CHECK_THROWS_AS(static_cast<void>(pool.allocate_sync(15 * MiB)), berth::out_of_memory);
    return;
  }
  scratch_folder const folder;
  outcome const program = run_in_child("BERTH_SNAPSHOT=" + folder.path + "/failed.csv");
  CHECK_MESSAGE((program.status == 0 && program.says("Its snapshot is")), program.output);
  std::string const text = run_trace_tool("snapshot --frames 1 " + folder.path + "/failed.csv").output;
  INFO(text);
  std::size_t place = 0;
  for (char const* next : {"pinned memory: 13.0 MiB live", "failed: 15.0 MiB",
                           "9.0 MiB in 3 blocks\n      load_weights", "4.0 MiB in 1 block\n      make_scratch"}) {
    REQUIRE((place = text.find(next, place)) != std::string::npos);
  }

  std::string const before = contents_of(folder.path + "/failed.csv");
  CHECK(run_in_child("BERTH_SNAPSHOT=" + folder.path + "/failed.csv").says("exists"));
  CHECK(contents_of(folder.path + "/failed.csv") == before);
  outcome const lost = run_in_child("BERTH_SNAPSHOT=" + folder.path + "/no/such.csv");
  CHECK((lost.status == 0 && lost.says("which BERTH_SNAPSHOT names")));
}

TEST_CASE("names stay text in what berth-trace prints and draws of a snapshot" * needs_trace_tool()) {
  outcome const shown =
      show(header + std::string{"live,device,0,0x1000,4096,,\"'<b>&\x1B[2J\",1,\"<script>\xFF\nmain\",\n"});
  std::string const picture = shown.output.substr(shown.output.find("<svg"));
  CHECK(shown.says("\"<b>&?[2J\"\n      <script>?\n      main\n"));
  CHECK((occurrences("&lt;b&gt;&amp;?", picture) == 1 && occurrences("&lt;script&gt;?", picture) == 1));
  CHECK(occurrences("<b>", picture) + occurrences("\x1B", shown.output) + occurrences("\xFF", shown.output) == 0);
}

TEST_CASE("berth-trace reads a snapshot in any order, and names the line at which one is broken" *
          needs_trace_tool()) {
  std::string const rows[] = {"live,device,0,0x1000,2048,,,1,\"f\ng\",\n", "live,device,0,0x2000,2048,,,1,,\n",
                              "live,device,0,0x3000,3072,,,2,h,\n", "free,device,0,0x4000,512,,,,,\n"};
  outcome const plain = show(header + rows[0] + rows[1] + rows[2] + rows[3], "--top 1");
  CHECK(plain.says("4.0 KiB in 2 blocks\n      f\n      g\n  3.0 KiB in 1 other block\n"));
  CHECK(show(header + rows[3] + rows[2] + rows[1] + rows[0], "--top 1").output == plain.output);
  CHECK(show(header + rows[2] + "busy,device,0,0x1,1,,,,,\n").says("line 3: the state \"busy\""));
  CHECK(show(header + rows[2] + "live,device,0,0x1,-1,,,,,\n").says("line 3: the size \"-1\" is negative"));
  CHECK(show(header + rows[2] + "live,<i>,0,0x1,1,,,,,\n").says("line 3: \"<i>\" is not a kind"));
  CHECK(show(header + std::string{"live,,,0x1,1,,,1,\"a\nf at site-packages/b.py:1\ng at own.py:2\",\n"},
             "--frames 1")
            .says("      a\n      ...\n      g at own.py:2\n"));
  CHECK(show("state,address,bytes,berth_snapshot_2\n").says("newer than this berth-trace"));
  CHECK(show("action,id,bytes\nallocate,1,1\n").says("For a trace, use replay"));
}
