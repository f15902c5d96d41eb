#include "platform/cuda/pointers.hpp"

#include "platform/checkers.hpp"
#include "platform/cuda/device_fence.hpp"
#include "platform/cuda/streams.hpp"

#include <unistd.h>

#include <iterator>

namespace berth::core {
namespace {

std::atomic<bool> was_advised{false};

bool takes_hints(std::size_t bytes, int device) {
  if (!has_device()) return false;
  if (device != CU_DEVICE_CPU) require_device(device);
  return bytes != 0 && every_device_has(CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS);
}

}  // namespace

cuda_pointer describe(void const* pointer) {
  cuda_pointer found;
  if (pointer == nullptr || !has_device()) return found;
  unsigned type = 0;
  unsigned is_managed = 0;
  CUmemoryPool pool = nullptr;
  CUpointer_attribute questions[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE,    CU_POINTER_ATTRIBUTE_IS_MANAGED,
                                     CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
                                     CU_POINTER_ATTRIBUTE_RANGE_SIZE,     CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE};
  void* answers[] = {&type, &is_managed, &found.device, &found.allocation.start, &found.allocation.bytes, &pool};
  check(driver().pointer_attributes(std::size(questions), questions, answers, to_address(pointer)),
        "identify a pointer");
  if (type == CU_MEMORYTYPE_HOST) found.where = placement::pinned;
  if (type == CU_MEMORYTYPE_DEVICE) found.where = placement::device;
  if (is_managed != 0) found.where = placement::managed;
  found.is_from_driver_pool = pool != nullptr;
  return found;
}

bool is_mapped(void const* pointer) {
  if (under_compute_sanitizer()) return false;  // It would report the answer "no" as an error.
  CUmemGenericAllocationHandle page = 0;
  if (driver().retain_physical(&page, const_cast<void*>(pointer)) != CUDA_SUCCESS) return false;
  driver().release_physical(page);
  return true;
}

void free_cuda_allocation(void* start, context const& owner) {
  if (!has_device() || !owner.is_alive()) return;
  bool const is_pinned = describe(start).where == placement::pinned;
  if (is_pinned || driver().devices > 1) device_fence::wait_for(all_devices, device_fence::caller::waiting_free);
  context_scope const scope{owner};
  if (!is_pinned) return check(driver().free(to_address(start)), "free memory");
  // No attribute tells the two kinds of pinned memory apart, but each call refuses the other's.
  if (driver().unregister_host(start) != CUDA_SUCCESS) check(driver().free_host(start), "free memory");
}

void queue_copy(void* to, void const* from, std::size_t bytes, CUstream stream) {
  constexpr char const* doing = "copy memory";
  context_scope const scope{started_context_of(stream)};
  if (driver().devices > 1) {
    // Only this call copies mapped memory between GPUs that are not peers.
    cuda_pointer const target = describe(to);
    cuda_pointer const source = describe(from);
    if (target.where == placement::device && source.where == placement::device && target.device != source.device) {
      return check(
          driver().copy_between_devices(to_address(to), started_context(target.device).handle, to_address(from),
                                        started_context(source.device).handle, bytes, stream),
          doing);
    }
  }
  check(driver().copy_async(to_address(to), to_address(from), bytes, stream), doing);
}

void prefetch_range(extent range, int device, CUstream stream) {
  if (!takes_hints(range.bytes, device)) return;
  context_scope const scope{started_context_of(stream)};
  check(driver().prefetch(range.start, range.bytes, device, stream), "prefetch managed memory");
}

void advise_range(extent range, CUmem_advise advice, int device) {
  if (!takes_hints(range.bytes, device)) return;
  was_advised = true;
  context_scope const scope{started_context(any_device_in_use())};
  check(driver().advise(range.start, range.bytes, advice, device), "advise on managed memory");
}

bool has_given_advice() noexcept { return was_advised; }

void withdraw_advice(extent range, context const& owner) {
  // CUDA rounds a range outwards to the host's pages, which are 64 KiB on some systems.
  auto const page_bytes = static_cast<std::size_t>(getpagesize());
  address const first = round_up(range.start, page_bytes);
  address const last = range.end() / page_bytes * page_bytes;
  if (first >= last) return;
  context_scope const scope{owner};
  auto const withdraw = [&](CUmem_advise advice, int device) {
    check(driver().advise(first, last - first, advice, device), "withdraw advice on managed memory");
  };
  withdraw(CU_MEM_ADVISE_UNSET_READ_MOSTLY, owner.device);
  withdraw(CU_MEM_ADVISE_UNSET_PREFERRED_LOCATION, owner.device);
  withdraw(CU_MEM_ADVISE_UNSET_ACCESSED_BY, CU_DEVICE_CPU);
  for (int device = 0; device < driver().devices; ++device) {
    if (context_in_use(device).handle != nullptr) withdraw(CU_MEM_ADVISE_UNSET_ACCESSED_BY, device);
  }
}

}  // namespace berth::core
