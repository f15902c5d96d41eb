#include "../rig/rig.hpp"

#include "platform/bytes.hpp"
#include "platform/os/host_limits.hpp"
#include "platform/os/host_pages.hpp"
#include "pool/size_class.hpp"

#include <filesystem>
#include <fstream>

using namespace berth::core;

TEST_CASE("sizes are read as people type them") {
  std::pair<char const*, std::size_t> const accepted[] = {{"8GiB", 8 * GiB},
                                                          {"8 GB", 8'000'000'000},
                                                          {"512m", 512 * MiB},
                                                          {"50%", 500},
                                                          {" 12.5 % ", 125},
                                                          {"1.5g", 1536 * MiB},
                                                          {"4Ki", 4 * KiB},
                                                          {"2 tib", 2048 * GiB},
                                                          {"100", 100},
                                                          {"100 B", 100},
                                                          {"0", 0},
                                                          {".5k", 512},
                                                          {"1.1GB\r\n", 1'100'000'000}};
  for (auto const& [text, bytes] : accepted) CHECK_MESSAGE(parse_size(text, 1000) == bytes, doctest::String{text});
  for (char const* text : {"", "GiB", "-1", "8 GiBs", "1,5G", "1e9", "101%", "1.5", "8 G B", "0x10", "1..2k",
                           "99999999999999999999999"}) {
    CHECK_MESSAGE(parse_size(text, 1000) == std::nullopt, doctest::String{text});
  }
  CHECK(parse_size("50%", 0) == std::nullopt);
}

TEST_CASE("sizes are printed in binary units") {
  CHECK(readable(1023) == "1023 B");
  CHECK(readable(1536) == "1.5 KiB");
  CHECK(readable(8 * GiB) == "8.0 GiB");
  CHECK(readable(SIZE_MAX) == "16.0 EiB");
}

TEST_CASE("the memory that a process may use is the least that any control group above it leaves") {
  rig::scratch_folder const root;
  auto const write = [&root](std::string const& name, char const* text) {
    std::filesystem::path const path = root.path + "/" + name;
    std::filesystem::create_directories(path.parent_path());
    std::ofstream{path} << text;
  };
  write("proc/meminfo", "MemTotal: 9000 kB\nMemAvailable:    8000 kB\n");
  CHECK(host_memory_available(root.path) == 8000 * KiB);
  SUBCASE("version 2") {
    write("proc/self/cgroup", "0::/job/step\n");
    write("sys/fs/cgroup/job/step/memory.max", "max\n");
    write("sys/fs/cgroup/job/memory.max", "5000\n");
    write("sys/fs/cgroup/job/memory.current", "4000\n");
    write("sys/fs/cgroup/job/memory.stat", "anon 1\ninactive_file 300\nactive_file 200\n");
  }
  SUBCASE("version 1, in a container that sees only its own group") {
    write("proc/self/cgroup", "5:cpu:/other\n4:memory:/docker/abc\n");
    write("sys/fs/cgroup/memory/memory.limit_in_bytes", "5000\n");
    write("sys/fs/cgroup/memory/memory.usage_in_bytes", "3500\n");
  }
  SUBCASE("none, on a host whose free memory is in ZFS's cache") {
    write("proc/spl/kstat/zfs/arcstats", "name type data\nc_min    4    1000\nc_max 4 9\nsize     4    5000\n");
    CHECK(host_memory_available(root.path) == 8000 * KiB + 4000);
    return;
  }
  CHECK(read_control_group(root.path).available_bytes == 1500);
  CHECK(read_control_group(root.path).limit == 5000);
}

TEST_CASE("pinning a terabyte in slabs stays within the mappings that Linux allows a process") {
  std::size_t mappings = 0;
  for (std::size_t pinned = 0; pinned < 1024 * GiB; pinned += 64 * MiB) {
    mappings += (64 * MiB - 1) / bytes_per_mapping(64 * MiB, 16, mappings) + 1;
  }
  CHECK(mappings < 30'000);
}

TEST_CASE("a size class holds its sizes, and wastes at most an eighth") {
  for (std::size_t bytes = 1; bytes <= largest_small_block; bytes += 1 + bytes / 100) {
    size_class const size = classify(bytes);
    REQUIRE((size.bytes >= bytes && size.bytes % granule == 0 && size.index < small_class_count));
    REQUIRE((size.bytes - bytes < std::max(granule, bytes / 8 + 1) && bytes_of_class(size.index) == size.bytes));
  }
}
