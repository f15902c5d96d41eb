#include "interface/pool_handle.hpp"

#include "pool/registry.hpp"

using namespace berth::core;

berth_pool::berth_pool(pool_recipe recipe, bool is_counted)
    : current_(pool_registry::add(std::move(recipe)).get()), is_counted_(is_counted) {}

void berth_pool::release() noexcept {
  if (is_counted_ && references_.fetch_sub(1, std::memory_order_acq_rel) == 1) discard();
}

void berth_pool::discard() noexcept {
  current_.load()->close();
  delete this;
}

pool& berth_pool::make_successor() {
  pool* inherited = current_.load();
  if (!inherited->is_inherited()) return *inherited;
  pool_recipe recipe = inherited->recipe();
  recipe.ignores_strangers = true;
  pool* const made = pool_registry::add(std::move(recipe)).get();
  if (current_.compare_exchange_strong(inherited, made)) return *made;
  made->close();
  return *inherited;
}
