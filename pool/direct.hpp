#pragma once

#include "pool/backing.hpp"

#include <map>

namespace berth::core {

/// One driver allocation for each block. Its release waits for the block's work, so give() needs no use.
class direct final : public backing {
 public:
  direct(memory_source& source, reservation& reserved) noexcept : source_(source), reserved_(reserved) {}

  address take(request const& /*wanted*/) override { return 0; }
  address grow(pool_lock& lock, request const& wanted, context const& owner) override;
  region const* region_at(address at) const noexcept override;
  void give(extent block, use last) noexcept override;
  void release(pool_lock& lock, std::size_t keep) override;
  void list_memory(std::vector<extent>& places) const override;
  std::size_t taken_bytes() const noexcept override { return taken_bytes_; }
  std::size_t largest_free_block() const override { return 0; }
  std::size_t validate(std::vector<extent>& places) const override;

 private:
  memory_source& source_;
  reservation& reserved_;

  // Invariant: each driver allocation is in one of the two. taken_bytes_ is the sum over taken_.
  // Both go by the block's address, which alignment may put past the start. Nodes move between them.
  std::map<address, region> taken_;
  std::multimap<address, region> returned_;
  std::size_t taken_bytes_ = 0;
};

}  // namespace berth::core
