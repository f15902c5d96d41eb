#include "platform/checkers.hpp"

#include "platform/os/settings.hpp"

#include <cstring>
#include <map>
#include <mutex>

#if __has_include(<nvtx3/nvToolsExtMem.h>) && !defined(NVTX_DISABLE)
#include <nvtx3/nvToolsExtMem.h>
#define BERTH_HAS_NVTX 1
#else
#define BERTH_HAS_NVTX 0
#endif

// NOLINTBEGIN(bugprone-reserved-identifier)
extern "C" [[gnu::weak, gnu::visibility("default")]] void __asan_poison_memory_region(void const volatile*, size_t);
extern "C" [[gnu::weak, gnu::visibility("default")]] void __asan_unpoison_memory_region(void const volatile*,
                                                                                        size_t);
// NOLINTEND(bugprone-reserved-identifier)

namespace berth::core {

bool under_address_sanitizer() noexcept { return &__asan_poison_memory_region != nullptr; }

bool under_compute_sanitizer() noexcept {
  static char const* const tool = environment("NVTX_INJECTION64_PATH");
  static bool const found = tool != nullptr && std::strstr(tool, "sanitizer") != nullptr;
  return found;
}

bool pools_would_blind_a_checker() noexcept { return BERTH_HAS_NVTX == 0 && under_compute_sanitizer(); }

void set_host_access(extent range, bool is_allowed) noexcept {
  if (!under_address_sanitizer()) return;
  (is_allowed ? __asan_unpoison_memory_region : __asan_poison_memory_region)(to_pointer(range.start), range.bytes);
}

#if BERTH_HAS_NVTX

namespace {

nvtxDomainHandle_t domain() noexcept {
  static auto* const made = nvtxDomainCreateA("berth");
  return made;
}

template <class Description>
Description blank() noexcept {
  Description made{};
  made.extCompatID = NVTX_EXT_COMPATID_MEM;
  made.structSize = sizeof made;
  return made;
}

/// compute-sanitizer keeps slabs across cudaDeviceReset, and would then report each use of new memory at their
/// addresses. So a new slab first retracts those of dead contexts, in every pool.
class announced_slabs {
 public:
  void add(extent slab, context const& owner) {
    context_scope const scope{owner};
    std::lock_guard const lock{mutex_};
    for (auto each = slabs_.begin(); each != slabs_.end();) {
      each = each->second.owner.was_reset() ? retract(each) : std::next(each);
    }
    nvtxMemVirtualRangeDesc_t const range{slab.bytes, to_pointer(slab.start)};
    auto heap = blank<nvtxMemHeapDesc_t>();
    heap.usage = NVTX_MEM_HEAP_USAGE_TYPE_SUB_ALLOCATOR;
    heap.type = NVTX_MEM_TYPE_VIRTUAL_ADDRESS;
    heap.typeSpecificDescSize = sizeof range;
    heap.typeSpecificDesc = &range;
    slabs_[slab.start] = {slab.bytes, owner, nvtxMemHeapRegister(domain(), &heap)};
  }

  void remove(address start) {
    std::lock_guard const lock{mutex_};
    auto const known = slabs_.find(start);
    if (known == slabs_.end() || known->second.owner.was_reset()) return;
    context_scope const scope{known->second.owner};
    retract(known);
  }

  /// Null if the address is in no announced slab.
  nvtxMemHeapHandle_t handle_at(address at) {
    std::lock_guard const lock{mutex_};
    auto found = slabs_.upper_bound(at);
    if (found == slabs_.begin()) return nullptr;
    --found;
    return at - found->first < found->second.bytes ? found->second.handle : nullptr;
  }

 private:
  struct entry {
    std::size_t bytes;
    context owner;
    nvtxMemHeapHandle_t handle;
  };
  using table = std::map<address, entry>;

  table::iterator retract(table::iterator leaving) noexcept {
    if (leaving->second.handle != nullptr) nvtxMemHeapUnregister(domain(), leaving->second.handle);
    return slabs_.erase(leaving);
  }

  std::mutex mutex_;
  table slabs_;
};

}  // namespace

void announce_slab(extent slab, context const& owner) { per_process<announced_slabs>().add(slab, owner); }

void retract_slab(address start) { per_process<announced_slabs>().remove(start); }

void announce_block(extent block) {
  nvtxMemVirtualRangeDesc_t const range{block.bytes, to_pointer(block.start)};
  auto blocks = blank<nvtxMemRegionsRegisterBatch_t>();
  blocks.regionType = NVTX_MEM_TYPE_VIRTUAL_ADDRESS;
  blocks.heap = per_process<announced_slabs>().handle_at(block.start);
  blocks.regionCount = 1;
  blocks.regionDescElementSize = sizeof range;
  blocks.regionDescElements = &range;
  if (blocks.heap != nullptr) nvtxMemRegionsRegister(domain(), &blocks);
}

void retract_block(address start) noexcept {
  if (per_process<announced_slabs>().handle_at(start) == nullptr) return;  // As for ordinary host memory.
  nvtxMemRegionRef_t const block{to_pointer(start)};
  auto blocks = blank<nvtxMemRegionsUnregisterBatch_t>();
  blocks.refType = NVTX_MEM_REGION_REF_TYPE_POINTER;
  blocks.refCount = 1;
  blocks.refElementSize = sizeof block;
  blocks.refElements = &block;
  nvtxMemRegionsUnregister(domain(), &blocks);
}

profiler_range::profiler_range(char const* name) noexcept {
  nvtxEventAttributes_t event{};
  event.version = NVTX_VERSION;
  event.size = sizeof event;
  event.messageType = NVTX_MESSAGE_TYPE_ASCII;
  event.message.ascii = name;
  nvtxDomainRangePushEx(domain(), &event);
}

profiler_range::~profiler_range() { nvtxDomainRangePop(domain()); }

#else

void announce_slab(extent /*slab*/, context const& /*owner*/) {}
void retract_slab(address /*start*/) {}
void announce_block(extent /*block*/) {}
void retract_block(address /*start*/) noexcept {}
profiler_range::profiler_range(char const* /*name*/) noexcept {}
profiler_range::~profiler_range() = default;

#endif

}  // namespace berth::core
