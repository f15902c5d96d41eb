#pragma once

#include "pool/pool_statistics.hpp"

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>

namespace berth::core {
class pool;
}

namespace berth::trace {

/// The real pool over addresses that have no memory behind them, and a GPU that is always idle.
class model_pool {
 public:
  /// For the start of each range or slab, how far into it blocks have reached.
  using reach_map = std::map<std::uintptr_t, std::size_t>;

  enum class memory { device, pinned, slabs_only };

  model_pool(memory kind, std::size_t limit);
  model_pool(model_pool const&) = delete;
  model_pool& operator=(model_pool const&) = delete;
  ~model_pool();

  /// Zero if it does not fit. Requires bytes > 0.
  std::uintptr_t allocate(std::size_t bytes, std::uint64_t stream);
  void free(std::uintptr_t address, std::size_t bytes, std::uint64_t stream);

  core::statistics statistics() const;
  std::size_t reserved_bytes() const noexcept;
  reach_map const& reach() const noexcept;

 private:
  class address_source;

  std::shared_ptr<core::pool> pool_;
  address_source* source_ = nullptr;  // The pool's.
};

}  // namespace berth::trace
