// What Linux says about the simulated machine, in place of the C library's answers.

#include "machine.hpp"

#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <string_view>

namespace simulator {
namespace {

std::string read_cgroup_file(std::string_view path, std::size_t limit_bytes) {
  std::lock_guard const lock{the_machine().mutex};
  std::size_t const slab_bytes = the_machine().host_slab_bytes;
  if (path == "/proc/self/cgroup") return "0::/\n";
  if (path.ends_with("/memory.max")) return std::to_string(limit_bytes);
  if (path.ends_with("/memory.stat")) return "anon 0\nfile " + std::to_string(slab_bytes);
  return std::to_string(setting("SIMULATED_CGROUP_PAGES", 0) != 0 ? the_machine().host_bytes : slab_bytes);
}

}  // namespace
}  // namespace simulator

// ThreadSanitizer calls this before it is initialized, so it must call nothing that is instrumented.
extern "C" [[gnu::no_sanitize("thread")]] int getpagesize() noexcept {
  char const* const kib = std::getenv("SIMULATED_HOST_PAGE_KIB");
  return static_cast<int>(kib != nullptr ? std::strtol(kib, nullptr, 10) * 1024 : sysconf(_SC_PAGESIZE));
}

// std::ifstream opens files with this.
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
extern "C" FILE* fopen64(char const* path, char const* mode) {
  static auto* const open_real_file = reinterpret_cast<decltype(&fopen64)>(dlsym(RTLD_NEXT, "fopen64"));
  auto const limit_mib = static_cast<std::size_t>(simulator::setting("SIMULATED_CGROUP_MIB", 0));
  if (limit_mib == 0 || !std::string_view{path}.contains("cgroup")) return open_real_file(path, mode);
  std::string const text = simulator::read_cgroup_file(path, limit_mib << 20);
  int const descriptor = memfd_create("cgroup", MFD_CLOEXEC);
  if (pwrite(descriptor, text.data(), text.size(), 0) < 0) std::abort();
  return fdopen(descriptor, mode);
}

// Or with this, where libstdc++ was built without large-file support.
extern "C" FILE* open_file(char const* path, char const* mode) __asm__("fopen");
extern "C" FILE* open_file(char const* path, char const* mode) { return fopen64(path, mode); }
