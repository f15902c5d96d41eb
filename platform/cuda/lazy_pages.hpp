#pragma once

#include "platform/memory_source.hpp"

#include <mutex>

namespace berth::core {

/// A source's pages, which are looked into when they are first wanted.
class lazy_pages {
 public:
  /// If `make` throws, the next call tries again.
  template <class Make>
  page_source* get(Make make) {
    std::lock_guard const lock{mutex_};
    if (!pages_) pages_ = make();
    return pages_->get();
  }

 private:
  std::mutex mutex_;
  std::optional<std::unique_ptr<page_source>> pages_;
};

}  // namespace berth::core
