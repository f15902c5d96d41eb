// What the smart pointers need.

#include "interface/block_table.hpp"
#include "interface/boundary.hpp"
#include "platform/cuda/pointers.hpp"
#include "pool/registry.hpp"

using namespace berth::core;

berth_status berth_owner_register(void const* block, void* record) noexcept {
  return status_of([&] { shared_with_children<block_table<void*>>().add(to_address(block), record); });
}

void* berth_owner_unregister(void const* block, void const* likeliest) noexcept {
  return pointer_or_null([&] {
    auto const is_likeliest = [likeliest](void const* each) { return each == likeliest; };
    return shared_with_children<block_table<void*>>().take(to_address(block), is_likeliest, true).value_or(nullptr);
  });
}

berth_status berth_adopt(void const* start, berth_cuda_allocation* found) noexcept {
  return status_of([&] {
    cuda_pointer const known = describe(start);
    bool const is_whole = known.where != placement::elsewhere && known.allocation.start == to_address(start);
    auto const any_pool = [](memory_source const& /*source*/) { return true; };
    if (!is_whole || known.is_from_driver_pool || is_mapped(start) ||
        pool_registry::owner_of(to_address(start), any_pool)) {
      throw std::invalid_argument{
          "berth: cannot adopt this pointer: it is not one that cudaMalloc, cudaMallocHost or cudaMallocManaged "
          "gave."};
    }
    berth_kind const kind = known.where == placement::device   ? BERTH_KIND_CUDA
                            : known.where == placement::pinned ? BERTH_KIND_CUDA_HOST
                                                               : BERTH_KIND_CUDA_UVA;
    copy_sized(required(found), {sizeof *found, const_cast<void*>(start), known.allocation.bytes, kind,
                                 to_c(started_context(known.device))});
  });
}

void berth_free_adopted(berth_cuda_allocation const* allocation) noexcept {
  succeeds([&] { free_cuda_allocation(required(allocation).start, from_c(allocation->context)); });
}
