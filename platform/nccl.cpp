#include "platform/nccl.hpp"

#include "platform/os/libraries.hpp"

#include <dlfcn.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <filesystem>
#include <string_view>

namespace berth::core {
namespace {

constexpr int first_multi_page_version = 2'28'03;

bool registers_graph_buffers() noexcept {
  if (!has_nccl()) return false;
  char const* const setting = std::getenv("NCCL_GRAPH_REGISTER");
  return setting == nullptr || std::string_view{setting} != "0";
}

/// Zero if it cannot be read.
int read_nccl_version() {
  void* const library = dlopen(find_nccl_path().c_str(), RTLD_LAZY | RTLD_NOLOAD);
  if (library == nullptr) return 0;
  int version = 0;
  if (auto* const get_version = reinterpret_cast<int (*)(int*)>(dlsym(library, "ncclGetVersion")))
    get_version(&version);
  dlclose(library);
  return version;
}

/// Each communicator's proxy binds a Unix socket with this name, in the abstract namespace or not.
bool has_communicator() {
  return std::ranges::any_of(std::filesystem::directory_iterator{"/proc/self/fd"}, [](auto const& entry) {
    sockaddr_un name{};
    socklen_t size = sizeof name;
    getsockname(std::stoi(entry.path().filename()), reinterpret_cast<sockaddr*>(&name), &size);
    return name.sun_family == AF_UNIX &&
           std::string_view{name.sun_path, sizeof name.sun_path}.contains("nccl-socket-");
  });
}

}  // namespace

bool nccl_needs_slabs() {
  constexpr int unknown = -1;
  static std::atomic<int> version{unknown};
  if (!registers_graph_buffers()) return false;
  if (version == unknown) version = read_nccl_version();
  return version < first_multi_page_version;
}

// PyTorch loads NCCL whether or not the program uses it. Other programs load it only to use it.
bool nccl_may_hold_registrations() { return registers_graph_buffers() && (!has_pytorch() || has_communicator()); }

}  // namespace berth::core
