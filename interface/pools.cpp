// Making and controlling pools.

#include "interface/boundary.hpp"
#include "interface/kinds.hpp"
#include "interface/pool_handle.hpp"
#include "platform/foreign_source.hpp"
#include "platform/os/host_limits.hpp"
#include "platform/os/settings.hpp"

namespace berth::core {
namespace {

constexpr std::size_t kind_count = BERTH_KIND_THRUST_HOST + 1;

// A caller's `size` counts tail padding, so a member that was added there would be read uninitialized.
static_assert(offsetof(berth_pool_options, reserved) + sizeof(int) == sizeof(berth_pool_options));

thread_local std::uint64_t callback_failure_tag = 0;

/// Kinds that name the same memory share their pools.
berth_kind pooled_kind(berth_kind kind) {
  if (kind == BERTH_KIND_THRUST_HOST) return kind;
  return facts_of(kind).runtime == vendor::none ? BERTH_KIND_CPP
         : kind == BERTH_KIND_CUDA_ASYNC        ? BERTH_KIND_CUDA
                                                : kind;
}

foreign_runtime const& built_in(berth_kind kind) {
  require_available(kind);
  return *foreign_runtime_of(kind);
}

/// Negative where the memory belongs to no one device.
int device_for(berth_kind kind, int named) {
  if (named < BERTH_CURRENT_DEVICE) throw std::invalid_argument{"berth: a device's number is negative."};
  if (kind == BERTH_KIND_THRUST_HOST || facts_of(kind).where != placement::device) return -1;
  if (named != BERTH_CURRENT_DEVICE) return named;
  if (kind != BERTH_KIND_CUDA) return built_in(kind).current_device();
  return has_device() ? current_device() : 0;
}

backings::style style_for(berth_kind kind, berth_pool_options const& options) {
  using style = backings::style;
  if (options.shareable) {
    if (kind != BERTH_KIND_CUDA && kind != BERTH_KIND_CUDA_HOST) {
      throw std::invalid_argument{"berth: only CUDA's device and pinned pools can be shareable."};
    }
    if (options.backing == BERTH_BACKING_SLABS || options.huge_pages || options.pageable_fallback) {
      throw std::invalid_argument{
          "berth: a shareable pool is made of the driver's pages, so it cannot have backing::slabs, huge_pages or "
          "pageable_fallback."};
    }
    return style::shareable;
  }
  if (options.backing == BERTH_BACKING_AUTOMATIC) return style::automatic;
  if (options.backing == BERTH_BACKING_PAGES) return style::pages_or_slabs;
  if (options.backing == BERTH_BACKING_SLABS) return style::slabs_only;
  throw std::invalid_argument{"berth: a pool's backing must be automatic, pages or slabs."};
}

pool_recipe recipe_for(berth_kind kind, berth_pool_options const& options, bool is_direct) {
  int const device = is_direct ? -1 : device_for(kind, options.device);
  std::optional<std::vector<int>> peers;
  if (options.peers != nullptr) peers.emplace(options.peers, options.peers + options.peer_count);

  sharing const mode = options.shareable ? sharing::on : sharing::off;
  pinning how{options.huge_pages, mode, {}, options.device};
  if (options.numa_node != BERTH_NEAREST_NODE && kind != BERTH_KIND_CUDA_HOST) {
    throw std::invalid_argument{"berth: pool_options::numa_node is for pinned pools only."};
  }
  if (options.numa_node != BERTH_NEAREST_NODE) how.numa_node = options.numa_node;

  pool_recipe recipe;
  recipe.make_source = [=] {
    switch (kind) {
      case BERTH_KIND_CUDA:
        return make_device_source(device, peers, mode);
      case BERTH_KIND_CUDA_HOST:
        return make_pinned_source(how);
      case BERTH_KIND_CUDA_UVA:
        return make_managed_source(!is_direct);
      case BERTH_KIND_CPP:
        return make_pageable_source({"host", true});
      case BERTH_KIND_THRUST_HOST:
        return make_pageable_source({"device", true});
      default:
        return make_foreign_source(facts_of(kind).name, built_in(kind), facts_of(kind).where, device);
    }
  };
  recipe.style = is_direct ? backings::style::direct_only : style_for(kind, options);
  recipe.limit = options.limit;
  recipe.max_idle = options.max_idle;
  recipe.serial_graphs = options.serial_graphs;
  recipe.pageable_fallback = options.pageable_fallback && kind == BERTH_KIND_CUDA_HOST;
  return recipe;
}

/// Null for the kinds that have none.
char const* limit_variable(berth_kind kind) noexcept {
  if (kind == BERTH_KIND_CUDA || kind == BERTH_KIND_THRUST_HOST) return "BERTH_DEVICE_LIMIT";
  return kind == BERTH_KIND_CUDA_HOST  ? "BERTH_PINNED_LIMIT"
         : kind == BERTH_KIND_CUDA_UVA ? "BERTH_MANAGED_LIMIT"
                                       : nullptr;
}

pool_recipe default_recipe(berth_kind kind, int device) {
  berth_pool_options options = BERTH_POOL_OPTIONS_INIT;
  options.device = device;
  if (kind == BERTH_KIND_CUDA) {
    options.backing =
        static_cast<berth_backing>(choice_setting("BERTH_DEVICE_BACKING", {"automatic", "pages", "slabs"}));
  }
  pool_recipe recipe = recipe_for(kind, options, false);
  char const* variable = limit_variable(kind);
  if (variable == nullptr) return recipe;
  recipe.limit_setting = variable;
  if (environment(variable) == nullptr) return recipe;
  std::size_t const whole = kind == BERTH_KIND_CUDA ? recipe.make_source()->capacity() : host_memory_total();
  recipe.limit = size_setting(variable, whole).value_or(unlimited);
  return recipe;
}

/// By kind, and then by device after the one for no device.
std::atomic<berth_pool*> default_pools[kind_count][max_devices + 1];
std::atomic<berth_pool*> direct_pools[kind_count];

template <class MakeRecipe>
berth_pool* lasting_pool(std::atomic<berth_pool*>& place, MakeRecipe make_recipe) {
  berth_pool* known = place.load(std::memory_order_acquire);
  if (known != nullptr) return known;
  auto* const made = new berth_pool{make_recipe(), false};
  if (place.compare_exchange_strong(known, made)) return made;
  made->discard();
  return known;
}

/// Runs work(pool&), and gives its status.
template <class Work>
berth_status on_pool(berth_pool* handle, Work work) noexcept {
  return status_of([&] { work(required(handle).in_this_process()); });
}

}  // namespace

berth_pool* default_pinned_pool_if_made() noexcept { return default_pools[BERTH_KIND_CUDA_HOST][0]; }

}  // namespace berth::core

using namespace berth::core;

berth_pool* berth_pool_create(berth_kind kind, berth_pool_options const* options) noexcept {
  return pointer_or_null([&] {
    berth_pool_options complete = BERTH_POOL_OPTIONS_INIT;
    if (options != nullptr) copy_sized(complete, *options);
    return std::make_unique<berth_pool>(recipe_for(pooled_kind(kind), complete, false), true).release();
  });
}

berth_pool* berth_pool_default(berth_kind kind, int device) noexcept {
  return pointer_or_null([&] {
    kind = pooled_kind(kind);
    device = device_for(kind, device);
    if (device >= max_devices)
      throw std::invalid_argument{"berth: there is no GPU " + std::to_string(device) + "."};
    return lasting_pool(default_pools[kind][device + 1], [&] { return default_recipe(kind, device); });
  });
}

berth_pool* berth_pool_direct(berth_kind kind) noexcept {
  return pointer_or_null([&] {
    kind = pooled_kind(kind);
    return lasting_pool(direct_pools[kind], [&] { return recipe_for(kind, BERTH_POOL_OPTIONS_INIT, true); });
  });
}

void berth_pool_retain(berth_pool* pool) noexcept {
  if (pool != nullptr) pool->retain();
}

void berth_pool_release(berth_pool* pool) noexcept {
  if (pool != nullptr) pool->release();
}

berth_status berth_pool_prepare(berth_pool* pool) noexcept {
  return on_pool(pool, [](auto& own) { own.source().prepare_to_wait(); });
}

berth_status berth_pool_admit_peers(berth_pool* pool) noexcept {
  return on_pool(pool, [](auto& own) { own.source().admit_peers(); });
}

berth_status berth_pool_read_statistics(berth_pool* pool, berth_pool_statistics* statistics) noexcept {
  return on_pool(pool, [&](auto& own) {
    auto const now = own.read_statistics();
    copy_sized(
        required(statistics),
        {sizeof *statistics, now.requested_bytes, now.peak_requested_bytes, now.used_bytes, now.peak_used_bytes,
         now.pending_bytes, now.peak_pending_bytes, now.reserved_bytes, now.peak_reserved_bytes,
         now.largest_free_block, now.allocations, now.frees, now.driver_calls, now.waits, now.pageable_fallbacks});
  });
}

berth_status berth_pool_reset_peaks(berth_pool* pool) noexcept {
  return on_pool(pool, [](auto& own) { own.reset_peaks(); });
}

berth_status berth_pool_trim(berth_pool* pool) noexcept {
  return on_pool(pool, [](auto& own) { own.trim(); });
}

berth_status berth_pool_suspend(berth_pool* pool, bool keeps_contents) noexcept {
  berth_pool* const store =
      keeps_contents ? berth_pool_default(BERTH_KIND_CUDA_HOST, BERTH_CURRENT_DEVICE) : nullptr;
  if (keeps_contents && store == nullptr) return berth_last_error()->status;
  return on_pool(pool, [store](auto& own) { own.suspend(store != nullptr ? &store->in_this_process() : nullptr); });
}

berth_status berth_pool_resume(berth_pool* pool) noexcept {
  return on_pool(pool, [](auto& own) { own.resume(); });
}

berth_status berth_pool_reserve(berth_pool* pool, size_t bytes) noexcept {
  return on_pool(pool, [&](auto& own) { own.reserve(bytes); });
}

berth_status berth_pool_get_capacity(berth_pool* pool, size_t* bytes) noexcept {
  return on_pool(pool, [&](auto& own) { required(bytes) = own.source().capacity(); });
}

berth_status berth_pool_get_limit(berth_pool* pool, size_t* bytes) noexcept {
  return on_pool(pool, [&](auto& own) { required(bytes) = own.limit(); });
}

berth_status berth_pool_set_limit(berth_pool* pool, size_t bytes) noexcept {
  return on_pool(pool, [&](auto& own) { own.set_limit(bytes); });
}

berth_status berth_pool_get_max_idle(berth_pool* pool, size_t* bytes) noexcept {
  return on_pool(pool, [&](auto& own) { required(bytes) = own.max_idle(); });
}

berth_status berth_pool_set_max_idle(berth_pool* pool, size_t bytes) noexcept {
  return on_pool(pool, [&](auto& own) { own.set_max_idle(bytes); });
}

berth_status berth_pool_validate(berth_pool* pool) noexcept {
  return on_pool(pool, [](auto& own) { own.validate(); });
}

void berth_tag_callback_failure(uint64_t tag) noexcept { callback_failure_tag = tag; }

berth_status berth_pool_on_out_of_memory(berth_pool* pool, berth_out_of_memory_callback callback, void* data,
                                         void (*dispose)(void*)) noexcept {
  return status_of([&] {
    std::shared_ptr<void> const share{data, [dispose](void* unneeded) {
                                        if (dispose != nullptr) dispose(unneeded);
                                      }};
    std::function<bool(std::size_t)> ask = [callback, share](std::size_t bytes) {
      void* failure = nullptr;
      callback_failure_tag = 0;
      bool const retries = callback(share.get(), bytes, &failure);
      if (failure != nullptr) throw callback_failure{failure, callback_failure_tag, bytes};
      return retries;
    };
    required(pool).in_this_process().on_out_of_memory(callback != nullptr ? std::move(ask) : nullptr);
  });
}
