#pragma once

#include "platform/cuda/context.hpp"
#include "platform/os/threads.hpp"

#include <array>
#include <mutex>
#include <vector>

namespace berth::core {

/// Background work that holds up other threads is followed by a rest of this many times its length.
inline constexpr int rest_per_stall = 50;

/// How a wait for a whole device would go.
struct fence_outlook {
  bool was_quick = true;  ///< The last one found the device idle.
  /// Until then, one that can be put off should be: there are few quiet ones left, or none.
  clock::time_point rest_until;
};

/// Waits for all the work queued on one device. There are three ways, in order of preference:
///
/// - Unloading an empty module holds up nobody. But loading one does, unless the device is idle, so they are
/// stocked.
/// - Freeing a tiny allocation holds up every other thread's CUDA calls while it waits.
/// - cuCtxSynchronize destroys other threads' graph captures.
///
/// CUDA documents only the last as a wait, so each of the others is put to a test before its first use.
class device_fence {
 public:
  enum class caller {
    background,
    waiting_thread,
    waiting_free,  ///< These may come thick and fast, and must not use up the stock.
  };

  static device_fence& of(int device);

  /// Waits for those of `devices` that are in use. Says whether that held up other threads.
  static bool wait_for(device_set devices, caller who);

  /// The worst outlook among those of `devices` that have been waited for or stocked. Makes no CUDA call.
  static fence_outlook outlook_for(device_set devices);

  /// Loads the modules, once in each life of a context. On a busy device it gives up after one load, which waits.
  void stock_up(context const& owner);

  /// Sets a byte aside, so that a wait on a full device need not destroy captures.
  void keep_a_token(context const& owner);

  /// Says whether it held up other threads.
  bool wait(context const& owner, caller who);

 private:
  enum class verdict { untested, waits, does_not_wait };

  /// What belongs to one life of the context.
  struct supplies {
    unsigned long long context_id = 0;
    bool was_stocked = false, was_token_asked_for = false;
    std::vector<CUmodule> modules;
    CUdeviceptr spare_token = 0;  ///< Keeps tiny allocations cheap, and serves when memory is short.
  };

  supplies& supplies_of(std::unique_lock<spin_mutex> const& lock, context const& owner);
  CUmodule take_module(context const& owner, caller who);
  void load_modules(context const& owner, std::size_t count);
  CUdeviceptr exchange_spare(context const& owner, CUdeviceptr next);
  bool free_a_token(context const& owner);
  void note_wait(context const& owner, clock::time_point start, bool may_restock);

  std::atomic<verdict> unloading_{verdict::untested}, freeing_{verdict::untested};
  std::atomic<unsigned long long> stocked_context_id_{0};

  // Invariant: the supplies are of one context, and each module is loaded and in no other hands.
  // The lock is never held across a driver call.
  mutable spin_mutex mutex_;
  supplies supplies_;
  clock::duration last_wait_took_{};
  clock::time_point last_wait_, calm_since_, no_loading_before_;
  unsigned calm_waits_ = 0;
};

}  // namespace berth::core
