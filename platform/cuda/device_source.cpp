#include "platform/cuda/lazy_pages.hpp"
#include "platform/cuda/peers.hpp"
#include "platform/cuda/placement_table.hpp"
#include "platform/cuda/virtual_memory.hpp"

#include <algorithm>
#include <string>

namespace berth::core {
namespace {

constexpr char const* allocating = "allocate device memory";

/// Without a GPU it can be constructed, and throws when it is used.
class device_source final : public memory_source {
 public:
  device_source(int device, std::optional<std::vector<int>> const& peers, sharing mode)
      : memory_source({"device", false, device}), has_named_peers_(peers.has_value()), mode_(mode) {
    if (device < 0 || !has_device()) return;
    require_device(device);
    reachers_ = devices_reaching(device);
    if (!peers) {
      users_ = reachers_;
      return;
    }
    users_.set(static_cast<std::size_t>(device));
    for (int const peer : *peers) {
      require_device(peer);
      users_.set(static_cast<std::size_t>(peer));
      if (reachers_[static_cast<std::size_t>(peer)]) continue;
      throw std::invalid_argument{"berth: GPU " + std::to_string(peer) + " cannot reach the memory of GPU " +
                                  std::to_string(device) + ". Take it out of pool_options::peers."};
    }
  }

  std::size_t capacity() override {
    if (!has_device()) throw_cuda_error(CUDA_ERROR_NO_DEVICE, allocating);
    std::size_t largest = 0;
    for (int each = 0; each < driver().devices; ++each) {
      if (device() < 0 || each == device()) largest = std::max(largest, device_memory_total(each));
    }
    return largest;
  }

  bool uses_cuda() override { return has_device(); }

  context attach() override {
    if (device() < 0) return started_context(current_device());
    context const owner = started_context(device());
    device_fence::of(device()).keep_a_token(owner);
    return owner;
  }

  // cudaMemcpy cannot copy mapped memory to a GPU that is not a peer, so beside one the pool uses slabs, unless
  // the user has said who uses it, or shares it.
  page_source* pages() override {
    bool const has_strangers = static_cast<int>(reachers_.count()) < driver().devices;
    if (device() < 0 || (has_strangers && !has_named_peers_ && mode_ == sharing::off)) return nullptr;
    return pages_.get([this] { return make_device_pages(device(), users_, mode_); });
  }

  address allocate(std::size_t bytes, context const& owner) override {
    has_slabs_ = device() >= 0;
    admit_peers();
    context_scope const scope{owner};
    CUdeviceptr slab = 0;
    if (!check_allocation(driver().allocate(&slab, bytes), allocating)) return 0;
    placement_table::add({slab, bytes}, placement::device);
    return slab;
  }

  // cuMemFree waits for the memory's own device. CUDA says only that it "may", so a GPU test guards that.
  void release(extent slab, context const& owner, bool may_be_in_use) override {
    placement_table::remove(slab.start);
    if (owner.was_reset()) return;
    if (may_be_in_use && driver().devices > 1) {
      device_fence::wait_for(devices_reaching(owner.device), device_fence::caller::waiting_free);
    }
    context_scope const scope{owner};
    check(driver().free(slab.start), "free device memory");
  }

  // A GPU that is no peer can still copy from or to the memory, but that copy runs on this GPU too.
  bool wait(device_fence::caller who) override { return has_device() && device_fence::wait_for(reachers_, who); }

  void prepare_to_wait() override {
    for (int each = 0; device() >= 0 && has_device() && each < driver().devices; ++each) {
      context const owner = reachers_[static_cast<std::size_t>(each)] ? context_in_use(each) : context{};
      if (owner.handle != nullptr) device_fence::of(each).stock_up(owner);
    }
  }

  fence_outlook outlook() const override { return device_fence::outlook_for(reachers_); }

  // Pages are open to every user from the start. Peers reach slabs as they reach the memory of cudaMalloc.
  void admit_peers() override {
    if (!has_slabs_.load(std::memory_order_relaxed) || users_.count() <= 1) return;
    context const owner = context_in_use(device());
    for (int each = 0; owner.handle != nullptr && each < driver().devices; ++each) {
      if (each == device() || !users_[static_cast<std::size_t>(each)]) continue;
      context const peer = has_named_peers_ ? started_context(each) : context_in_use(each);
      if (peer.handle != nullptr) enable_peer_access(peer, owner);
    }
  }

 private:
  int device() const noexcept { return traits().device; }

  // Both include this device, where there is one.
  device_set reachers_ = all_devices;
  device_set users_;
  bool has_named_peers_;
  sharing mode_;
  std::atomic<bool> has_slabs_{false};
  lazy_pages pages_;
};

}  // namespace

std::unique_ptr<memory_source> make_device_source(int device, std::optional<std::vector<int>> const& peers,
                                                  sharing mode) {
  return std::make_unique<device_source>(device, peers, mode);
}

}  // namespace berth::core
