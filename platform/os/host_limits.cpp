#include "platform/os/host_limits.hpp"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <iterator>

namespace berth::core {
namespace {

/// One of the kernel's small text files; empty if it is missing.
class kernel_file {
 public:
  explicit kernel_file(std::string const& path) {
    std::ifstream file{path};
    std::getline(file, text_, '\0');
  }

  /// The rest of the line after `key`.
  std::optional<std::string> after(std::string_view key) const {
    std::size_t const found = text_.find(key);
    if (found == std::string::npos) return std::nullopt;
    std::size_t const start = found + key.size();
    return text_.substr(start, text_.find('\n', start) - start);
  }

  /// The last number on that line.
  std::size_t number(std::string_view key, std::size_t otherwise) const {
    std::string const line = after(key).value_or("");
    std::size_t const last = line.find_last_of(digits);
    if (last == std::string::npos) return otherwise;
    return std::strtoull(line.c_str() + (line.find_last_not_of(digits, last) + 1), nullptr, 10);
  }

 private:
  static constexpr char const* digits = "0123456789";

  std::string text_;
};

/// Where a version of Linux's control groups keeps its figures.
struct cgroup_layout {
  char const *membership, *mount, *limit, *usage, *reclaimable[2], *user_pages[2];
};

constexpr cgroup_layout layouts[] = {{"0::",
                                      "/sys/fs/cgroup",
                                      "/memory.max",
                                      "/memory.current",
                                      {"\ninactive_file ", "\nactive_file "},
                                      {"anon ", "\nfile "}},
                                     {":memory:",
                                      "/sys/fs/cgroup/memory",
                                      "/memory.limit_in_bytes",
                                      "/memory.usage_in_bytes",
                                      {"total_inactive_file ", "total_active_file "},
                                      {"total_rss ", "total_cache "}}};

control_group read_one_group(std::string const& directory, cgroup_layout const& layout) {
  std::size_t const limit = kernel_file{directory + layout.limit}.number("", max_bytes);
  if (limit >= max_bytes) return {};
  std::size_t const usage = kernel_file{directory + layout.usage}.number("", 0);
  kernel_file const statistics{directory + "/memory.stat"};
  auto const add_up = [&statistics](auto const& keys) {
    return statistics.number(keys[0], 0) + statistics.number(keys[1], 0);
  };
  std::size_t const ceiling = limit + add_up(layout.reclaimable);
  return {limit, ceiling - std::min(ceiling, usage), usage - std::min(usage, add_up(layout.user_pages))};
}

}  // namespace

std::size_t host_memory_total() noexcept {
  return static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES)) * static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
}

std::size_t host_memory_available(std::string const& root) {
  kernel_file const zfs{root + "/proc/spl/kstat/zfs/arcstats"};
  std::size_t const cache = zfs.number("\nsize ", 0);
  return kernel_file{root + "/proc/meminfo"}.number("MemAvailable:", max_bytes / KiB) * KiB + cache -
         std::min(cache, zfs.number("\nc_min ", 0));
}

control_group read_control_group(std::string const& root) {
  kernel_file const memberships{root + "/proc/self/cgroup"};
  control_group tightest;
  for (cgroup_layout const& layout : layouts) {
    auto const own_path = memberships.after(layout.membership);
    if (!own_path) continue;
    for (std::string path = *own_path + "/"; path.contains('/');) {
      path.erase(path.rfind('/'));
      control_group const group = read_one_group(root + layout.mount + path, layout);
      std::size_t const limit = std::min(tightest.limit, group.limit);
      if (group.available_bytes < tightest.available_bytes) tightest = group;
      tightest.limit = limit;
    }
  }
  return tightest;
}

std::size_t get_available_address_bytes() {
  rlimit address_space{};
  getrlimit(RLIMIT_AS, &address_space);
  if (address_space.rlim_cur >= max_bytes) return max_bytes;
  std::size_t const used_bytes = kernel_file{"/proc/self/status"}.number("VmSize:", 0) * KiB;
  return address_space.rlim_cur - std::min<std::size_t>(address_space.rlim_cur, used_bytes);
}

}  // namespace berth::core
