#include "model_pool.hpp"

#include "pool/pool.hpp"

#include <algorithm>
#include <utility>

namespace berth::trace {

using namespace core;

class model_pool::address_source final : public memory_source, public page_source {
 public:
  explicit address_source(memory kind) : memory_source({"replayed", kind != memory::device}), kind_(kind) {}

  std::size_t capacity() override { return 2048 * GiB; }
  page_source* pages() override { return kind_ != memory::slabs_only ? this : nullptr; }

  address allocate(std::size_t bytes, context const& /*owner*/) override {
    held_bytes_ += bytes;
    return reserve_addresses(bytes);
  }
  void release(extent slab, context const& /*owner*/, bool /*may_be_in_use*/) override {
    held_bytes_ -= slab.bytes;
  }

  address reserve_addresses(std::size_t bytes) override {
    reach_[next_] = 0;
    return std::exchange(next_, next_ + round_up(bytes, smallest_page));
  }
  void free_addresses(extent /*range*/) override {}
  bool may_fit(std::size_t bytes, context const& /*owner*/) override { return held_bytes_ + bytes <= capacity(); }
  std::optional<page_handle> create(std::size_t bytes) override {
    held_bytes_ += bytes;
    return bytes;
  }
  void destroy(page_handle /*page*/, std::size_t bytes) override { held_bytes_ -= bytes; }
  bool map(extent /*at*/, page_handle /*page*/) override { return true; }
  void unmap(extent /*at*/) override {}

  void note_block(extent block) {
    auto& [start, bytes] = *std::prev(reach_.upper_bound(block.start));
    bytes = std::max(bytes, block.end() - start);
  }

  std::size_t held_bytes() const noexcept { return held_bytes_; }
  reach_map const& reach() const noexcept { return reach_; }

 private:
  memory kind_;
  address next_ = address{1} << 40;
  std::size_t held_bytes_ = 0;
  reach_map reach_;
};

namespace {

class idle_completion final : public completion {
 public:
  static std::shared_ptr<completion> mark(void* /*handle*/, std::shared_ptr<completion> spare) noexcept {
    return spare != nullptr ? std::move(spare) : std::make_shared<idle_completion>();
  }
  void poll() override { set_done(true); }
  void wait() override { set_done(true); }
};

stream_order order_of(std::uint64_t stream) { return {stream, nullptr, idle_completion::mark}; }

}  // namespace

model_pool::model_pool(memory kind, std::size_t limit) {
  pool_recipe recipe;
  recipe.make_source = [this, kind] { return std::unique_ptr<memory_source>{source_ = new address_source{kind}}; };
  recipe.limit = limit;
  recipe.is_real = false;
  pool_ = std::make_shared<pool>(recipe);
}

model_pool::~model_pool() { pool_->close(); }

std::uintptr_t model_pool::allocate(std::size_t bytes, std::uint64_t stream) {
  try {
    address const block = to_address(pool_->allocate(bytes, 1, order_of(stream)));
    source_->note_block({block, bytes});
    return block;
  } catch (memory_exhausted const&) {
    return 0;
  }
}

void model_pool::free(std::uintptr_t address, std::size_t bytes, std::uint64_t stream) {
  pool_->deallocate(to_pointer(address), bytes, order_of(stream));
}

statistics model_pool::statistics() const { return pool_->read_statistics(); }

std::size_t model_pool::reserved_bytes() const noexcept { return source_->held_bytes(); }

model_pool::reach_map const& model_pool::reach() const noexcept { return source_->reach(); }

}  // namespace berth::trace
