// Memory that the host can touch.

#include "platform/cuda/lazy_pages.hpp"
#include "platform/cuda/placement_table.hpp"
#include "platform/cuda/pointers.hpp"
#include "platform/cuda/virtual_memory.hpp"
#include "platform/os/host_limits.hpp"
#include "platform/os/host_memory_budget.hpp"
#include "platform/os/host_pages.hpp"
#include "platform/os/numa.hpp"

#include <cstdlib>
#include <set>

namespace berth::core {
namespace {

class pageable_source : public memory_source {
 public:
  using memory_source::memory_source;

  std::size_t capacity() override { return host_memory_total(); }

  address allocate(std::size_t bytes, context const& /*owner*/) override {
    std::size_t const alignment = bytes % host_page == 0 ? host_page : granule;
    if (bytes < smallest_mapping) return to_address(std::aligned_alloc(alignment, round_up(bytes, granule)));
    return host_memory_budget::claim{bytes, trusts_limit()}.is_granted() ? map_pages(bytes) : 0;
  }

  void release(extent slab, context const& /*owner*/, bool /*may_be_in_use*/) override {
    if (slab.bytes < smallest_mapping) return std::free(to_pointer(slab.start));
    unmap_pages(slab);
  }

 private:
  static constexpr std::size_t smallest_mapping = 256 * KiB;
};

/// Memory that every GPU can touch too. Without a GPU it has no context, and is pageable.
class pinned_source : public pageable_source {
 public:
  pinned_source(source_traits const& traits, pinning const& how) : pageable_source(traits), how_(how) {
    if (how.numa_node) numa_topology::of_this_thread().require(*how.numa_node);
    if (how.device >= 0 && has_device()) require_device(how.device);
  }

  bool uses_cuda() final { return has_device(); }

  context attach() final { return has_device() ? started_context(any_device_in_use()) : context{}; }

  page_source* pages() override {
    if (how_.huge_pages || !has_device()) return nullptr;
    return pages_.get([this] {
      return make_host_pages([this] { return next_node().node; }, [this] { return trusts_limit(); }, how_.mode);
    });
  }

  address allocate(std::size_t bytes, context const& owner) override {
    if (owner.handle == nullptr) return pageable_source::allocate(bytes, owner);
    host_memory_budget::claim const claim{bytes, trusts_limit()};
    address const start = claim.is_granted() ? pin_slab(bytes, owner) : 0;
    if (start != 0) placement_table::add({start, bytes}, placement::pinned);
    return start;
  }

  void release(extent slab, context const& owner, bool may_be_in_use) override {
    if (owner.handle == nullptr) return pageable_source::release(slab, owner, may_be_in_use);
    if (may_be_in_use) wait(device_fence::caller::waiting_free);
    placement_table::remove(slab.start);
    bool const is_own = is_registered(slab.start);
    if (!owner.was_reset()) {
      context_scope const scope{owner};
      void* const start = to_pointer(slab.start);
      check(is_own ? driver().unregister_host(start) : driver().free_host(start), "unpin host memory");
    }
    if (!is_own) return;
    std::lock_guard const lock{mutex_};
    registered_.erase(slab.start);
    unmap_pages(slab);
  }

  bool wait(device_fence::caller who) final { return has_device() && device_fence::wait_for(all_devices, who); }

  void prepare_to_wait() final {
    for (int each = 0; has_device() && each < driver().devices; ++each) {
      context const owner = context_in_use(each);
      if (owner.handle != nullptr) device_fence::of(each).stock_up(owner);
    }
  }

  fence_outlook outlook() const final { return device_fence::outlook_for(all_devices); }

 private:
  static constexpr char const* doing = "pin host memory";
  static constexpr unsigned portable_and_mapped = 3;

  address pin_slab(std::size_t bytes, context const& owner) {
    auto const [node, is_left_to_linux] = next_node();
    context_scope const scope{owner};
    if (can_register()) {
      extent const slab{map_pages_to_pin(bytes, how_.huge_pages, is_left_to_linux ? -1 : node), bytes};
      if (slab.start == 0) return 0;
      CUresult const result = register_slab(slab);
      if (result == CUDA_SUCCESS) return slab.start;
      unmap_pages(slab);
      // Confidential computing refuses to register memory, and so do some kernels for some pages.
      bool const is_refused = result == CUDA_ERROR_NOT_SUPPORTED || result == CUDA_ERROR_NOT_PERMITTED ||
                              result == CUDA_ERROR_INVALID_VALUE || result == CUDA_ERROR_OPERATING_SYSTEM;
      if (!is_refused && !check_allocation(result, doing)) return 0;
      was_refused_ = true;
    }
    void* slab = nullptr;
    return check_allocation(driver().allocate_host(&slab, bytes, portable_and_mapped), doing) ? to_address(slab)
                                                                                              : 0;
  }

  numa_choice next_node() {
    int const near = node_of_device(how_.device >= 0 ? how_.device : any_device_in_use());
    return choose_node(numa_topology::of_this_thread(), how_.numa_node, near, turns_++);
  }

  bool can_register() const {
    return !was_refused_ && every_device_has(CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED) &&
           every_device_has(CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM);
  }

  // Registering holds up other threads' launches. One at a time, each launch waits behind one at most.
  CUresult register_slab(extent slab) {
    std::lock_guard const lock{mutex_};
    if (!succeeds([&] { registered_.insert(slab.start); })) return CUDA_ERROR_OUT_OF_MEMORY;
    CUresult const result = driver().register_host(to_pointer(slab.start), slab.bytes, portable_and_mapped);
    if (result != CUDA_SUCCESS) registered_.erase(slab.start);
    return result;
  }

  bool is_registered(address start) {
    std::lock_guard const lock{mutex_};
    return registered_.count(start) != 0;
  }

  pinning how_;
  std::atomic<std::size_t> turns_{0};
  std::atomic<bool> was_refused_{false};
  lazy_pages pages_;
  std::mutex mutex_;
  std::set<address> registered_;  // The slabs whose pages are our own.
};

/// Some GPUs forbid the host to touch any managed memory while any kernel runs. A pool hands out blocks at such
/// times, so there its memory is pinned instead. An unpooled allocation waits for the device.
class managed_source final : public pinned_source {
 public:
  explicit managed_source(bool is_pooled) : pinned_source({"managed", true}, {}), is_pooled_(is_pooled) {}

  std::size_t capacity() override {
    std::size_t total = host_memory_total();
    for (int each = 0; is_managed() && each < driver().devices; ++each) total += device_memory_total(each);
    return total;
  }

  page_source* pages() override { return is_managed() ? nullptr : pinned_source::pages(); }

  address allocate(std::size_t bytes, context const& owner) override {
    if (!is_managed()) return pinned_source::allocate(bytes, owner);
    if (!is_concurrent()) wait(device_fence::caller::waiting_free);
    context_scope const scope{owner};
    CUdeviceptr slab = 0;
    CUresult const result = driver().allocate_managed(&slab, bytes, CU_MEM_ATTACH_GLOBAL);
    if (!check_allocation(result, "allocate managed memory")) return 0;
    placement_table::add({slab, bytes}, placement::managed);
    return slab;
  }

  void release(extent slab, context const& owner, bool may_be_in_use) override {
    if (!is_managed()) return pinned_source::release(slab, owner, may_be_in_use);
    placement_table::remove(slab.start);
    if (owner.was_reset()) return;
    if (may_be_in_use && driver().devices > 1) wait(device_fence::caller::waiting_free);
    context_scope const scope{owner};
    check(driver().free(slab.start), "free managed memory");
  }

  std::size_t refresh_from() const noexcept override { return is_pooled_ ? host_page : unlimited; }

  // Withdrawing advice takes some microseconds. That is little for a large block, and a small one gets it only
  // once the program has been seen to give advice.
  void refresh(extent block, context const& owner) override {
    if ((block.bytes >= 64 * KiB || has_given_advice()) && is_managed()) withdraw_advice(block, owner);
  }

 private:
  bool is_concurrent() {
    if (concurrency_ == unknown)
      concurrency_ = every_device_has(CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS) ? 1 : 0;
    return concurrency_ != 0;
  }

  bool is_managed() { return has_device() && (!is_pooled_ || is_concurrent()); }

  static constexpr int unknown = -1;

  bool is_pooled_;
  std::atomic<int> concurrency_{unknown};
};

}  // namespace

std::unique_ptr<memory_source> make_pinned_source(pinning const& how) {
  return std::make_unique<pinned_source>(source_traits{"pinned", true, -1, !how.huge_pages}, how);
}

std::unique_ptr<memory_source> make_managed_source(bool is_pooled) {
  return std::make_unique<managed_source>(is_pooled);
}

std::unique_ptr<memory_source> make_pageable_source(source_traits const& traits) {
  return std::make_unique<pageable_source>(traits);
}

}  // namespace berth::core
