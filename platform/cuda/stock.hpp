#pragma once

#include "platform/cuda/context.hpp"
#include "platform/os/threads.hpp"

#include <map>
#include <mutex>
#include <vector>

namespace berth::core {

/// Events or streams that wait to be used again, since making one costs more than using it. A reset destroys them,
/// so each life of a context has a shelf of its own.
template <class Handle>
class stock {
 public:
  /// Null if there is none.
  Handle take(context const& owner) {
    std::lock_guard const lock{mutex_};
    std::vector<Handle>& shelf = shelves_[owner.id];
    if (shelf.empty()) return nullptr;
    Handle const last = shelf.back();
    shelf.pop_back();
    return last;
  }

  /// If the host has no memory for it, the object stays with its context.
  void put_back(context const& owner, Handle handle) noexcept {
    succeeds([&] {
      std::lock_guard const lock{mutex_};
      shelves_[owner.id].push_back(handle);
    });
  }

 private:
  spin_mutex mutex_;
  std::map<unsigned long long, std::vector<Handle>> shelves_;
};

}  // namespace berth::core
