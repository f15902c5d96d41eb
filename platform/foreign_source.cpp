#include "platform/foreign_source.hpp"

#include "platform/errors.hpp"
#include "platform/os/host_limits.hpp"
#include "platform/os/host_memory_budget.hpp"

#include <map>
#include <mutex>

namespace berth::core {
namespace {

class foreign_source final : public memory_source {
 public:
  foreign_source(char const* name, foreign_runtime const& runtime, placement where, int device)
      : memory_source({name, where != placement::device || runtime.device_is_host(), device}),
        runtime_(runtime),
        where_(where) {}

  std::size_t capacity() override {
    return traits().is_host_accessible ? host_memory_total() : runtime_.capacity(where_, chosen_device());
  }

  bool has_device_work() override { return true; }

  context attach() override { return {nullptr, 0, chosen_device()}; }

  address allocate(std::size_t bytes, context const& /*owner*/) override {
    std::optional<host_memory_budget::claim> claim;
    if (where_ == placement::pinned && !claim.emplace(bytes, trusts_limit()).is_granted()) return 0;
    int const home = chosen_device();
    auto node = make_node<decltype(origins_)>();  // First, so that nothing throws once the slab exists.
    void* start = runtime_.allocate(where_, home, bytes);
    if (to_address(start) % granule != 0) {  // OpenMP promises no alignment.
      runtime_.release(where_, home, start);
      start = runtime_.allocate(where_, home, bytes + granule);
    }
    if (start == nullptr) return 0;
    address const slab = round_up(to_address(start), granule);
    node.key() = slab;
    node.mapped() = {start, home};
    std::lock_guard const lock{mutex_};
    origins_.insert(std::move(node));
    return slab;
  }

  void release(extent slab, context const& /*owner*/, bool may_be_in_use) override {
    std::unique_lock lock{mutex_};
    auto const known = origins_.extract(slab.start);
    lock.unlock();
    if (known.empty()) return;  // An earlier try failed, and the runtime's state is unknown.
    auto const [start, device] = known.mapped();
    if (may_be_in_use) runtime_.wait(where_ == placement::device ? device : -1);
    runtime_.release(where_, device, start);
  }

  bool wait(device_fence::caller /*who*/) override {
    runtime_.wait(traits().device);
    return false;
  }

 private:
  struct origin {
    void* start;
    int device;
  };

  int chosen_device() const { return traits().device >= 0 ? traits().device : runtime_.current_device(); }

  foreign_runtime const& runtime_;
  placement where_;
  std::mutex mutex_;
  std::map<address, origin> origins_;
};

}  // namespace

std::unique_ptr<memory_source> make_foreign_source(char const* name, foreign_runtime const& runtime,
                                                   placement where, int device) {
  return std::make_unique<foreign_source>(name, runtime, where, device);
}

foreign_runtime const* hip_runtime() {
#ifdef BERTH_WITH_HIP
  return &linked_hip_runtime();
#else
  return nullptr;
#endif
}

foreign_runtime const* openmp_runtime() {
#ifdef BERTH_WITH_OPENMP
  return &linked_openmp_runtime();
#else
  return nullptr;
#endif
}

}  // namespace berth::core
