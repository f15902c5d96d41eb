#include "platform/cuda/peers.hpp"

#include <mutex>
#include <set>
#include <utility>

namespace berth::core {
namespace {

class peer_links {
 public:
  void enable(context const& peer, context const& owner) {
    std::pair const link{peer.id, owner.id};
    std::lock_guard const lock{mutex_};
    if (asked_.count(link) != 0) return;
    context_scope const scope{peer};
    CUresult const result = driver().enable_peer_access(owner.handle, 0);
    bool const is_final = result == CUDA_SUCCESS || result == CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED ||
                          result == CUDA_ERROR_TOO_MANY_PEERS;
    if (is_final) asked_.insert(link);
  }

 private:
  std::mutex mutex_;
  std::set<std::pair<unsigned long long, unsigned long long>> asked_;
};

}  // namespace

device_set devices_reaching(int owner) {
  device_set found;
  for (int peer = 0; peer < driver().devices; ++peer) {
    int reaches = 1;
    if (peer != owner) check(driver().can_access_peer(&reaches, peer, owner), "ask whether two GPUs are peers");
    found[static_cast<std::size_t>(peer)] = reaches != 0;
  }
  return found;
}

void enable_peer_access(context const& peer, context const& owner) {
  per_process<peer_links>().enable(peer, owner);
}

}  // namespace berth::core
