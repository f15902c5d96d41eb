#include "platform/os/libraries.hpp"

#include <link.h>

#include <atomic>
#include <string_view>

namespace berth::core {
namespace {

/// A copy within a Python wheel has a hash after its name. MPI has many names, and loads the other two late.
constexpr std::string_view network_libraries[] = {"libucs.", "libucs-", "libfabric.", "libfabric-",
                                                  "libmpi.", "libmpi-", "libmpi_",    "libmpich"};

/// Also matches a wheel's copy, libnccl-HASH.so, but not a plugin such as libnccl-net.so.
bool is_nccl(std::string_view file_name) noexcept {
  constexpr std::string_view prefix = "libnccl";
  if (!file_name.starts_with(prefix)) return false;
  std::size_t const end = file_name.find_first_not_of("-0123456789abcdef", prefix.size());
  return end != std::string_view::npos && file_name[end] == '.';
}

std::atomic<bool> found_network_library{false}, found_nccl{false}, found_pytorch{false};
std::atomic<unsigned long long> loads_searched{0};

std::string_view get_file_name(dl_phdr_info const& library) noexcept {
  std::string_view const path = library.dlpi_name;
  return path.substr(path.rfind('/') + 1);
}

/// Returns at once unless a library has been loaded since the last search.
void search_libraries() noexcept {
  auto const visit = [](dl_phdr_info* library, std::size_t /*size*/, void* load_count) {
    *static_cast<unsigned long long*>(load_count) = library->dlpi_adds;
    if (library->dlpi_adds == loads_searched) return 1;
    std::string_view const file_name = get_file_name(*library);
    for (std::string_view const prefix : network_libraries) {
      if (file_name.starts_with(prefix)) found_network_library = true;
    }
    if (is_nccl(file_name)) found_nccl = true;
    if (file_name.starts_with("libtorch_cuda.")) found_pytorch = true;
    return 0;
  };
  unsigned long long load_count = 0;
  dl_iterate_phdr(visit, &load_count);
  loads_searched = load_count;
}

bool is_loaded(std::atomic<bool> const& was_found) noexcept {
  if (!was_found) search_libraries();
  return was_found;
}

}  // namespace

bool has_network_library() noexcept { return is_loaded(found_network_library); }
bool has_nccl() noexcept { return is_loaded(found_nccl); }
bool has_pytorch() noexcept { return is_loaded(found_pytorch); }

std::string find_nccl_path() {
  auto const visit = [](dl_phdr_info* library, std::size_t /*size*/, void* path) {
    if (!is_nccl(get_file_name(*library))) return 0;
    *static_cast<char const**>(path) = library->dlpi_name;
    return 1;
  };
  char const* path = "";
  dl_iterate_phdr(visit, static_cast<void*>(&path));
  return path;
}

}  // namespace berth::core
