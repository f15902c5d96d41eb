#pragma once

#include "../rig/rig.hpp"
#include "platform/memory_source.hpp"
#include "pool/pending_frees.hpp"

#include <map>
#include <utility>

namespace berth::core {

/// Done when the test says so.
struct manual_completion final : completion {
  using completion::set_done;
  void poll() override {}
  void wait() override { set_done(true); }
};

/// Marks a stream, and gives the mark.
inline std::shared_ptr<manual_completion> mark(pending_frees& pending, std::uint64_t stream) {
  auto made = pending.begin_mark(stream);
  auto event = std::make_shared<manual_completion>();
  made.event = event;
  pending.finish_mark(std::move(made));
  return event;
}

inline void finish(pending_frees& pending, manual_completion& event) {
  event.set_done(true);
  pending.advance(0);
}

/// Addresses with no memory behind them.
struct fake_source final : memory_source, page_source {
  fake_source() : memory_source({"fake", false}) {}

  std::size_t capacity() override { return max_bytes; }
  page_source* pages() override { return this; }

  address allocate(std::size_t bytes, context const& /*owner*/) override {
    ++allocations;
    return repeats_address != 0 ? std::exchange(repeats_address, 0) : reserve_addresses(bytes);
  }
  void release(extent /*slab*/, context const& /*owner*/, bool /*may_be_in_use*/) override { --allocations; }

  address reserve_addresses(std::size_t bytes) override {
    return std::exchange(next, next + round_up(bytes, smallest_page));
  }
  void free_addresses(extent /*range*/) override {}
  bool may_fit(std::size_t /*bytes*/, context const& /*owner*/) override { return true; }
  std::optional<page_handle> create(std::size_t /*bytes*/) override {
    if (live_pages == most_pages) return std::nullopt;
    ++live_pages;
    return ++last_page;
  }
  void destroy(page_handle /*page*/, std::size_t /*bytes*/) override { --live_pages; }
  bool map(extent at, page_handle page) override { return mappings.emplace(at.start, page).second; }
  void unmap(extent at) override { REQUIRE(mappings.erase(at.start) == 1); }

  address next = address{1} << 40, repeats_address = 0;
  std::size_t allocations = 0, live_pages = 0, most_pages = SIZE_MAX;
  page_handle last_page = 0;
  std::map<address, page_handle> mappings;
};

}  // namespace berth::core
