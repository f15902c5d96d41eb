#include "platform/cuda/device_fence.hpp"

#include "platform/checkers.hpp"

#include <algorithm>
#include <memory>
#include <utility>

namespace berth::core {
namespace {

using namespace std::chrono_literals;

constexpr char const* doing = "wait for the GPU";
/// The target is the oldest GPU that CUDA 12 supports, since none can load a module for a newer one.
constexpr char const* empty_module = ".version 7.0\n.target sm_50\n.address_size 64\n";

/// 5 MiB of host memory and 80 ms of loading. Beside 50 ms kernels that never pause, it lasts some minutes.
constexpr std::size_t full_stock = 4096;
/// Each load risks a stall, so a program that makes few fences makes none after the first.
constexpr std::size_t low_stock = full_stock / 4 * 3;
/// Kept back from waiting frees.
constexpr std::size_t reserved_stock = full_stock / 4;
/// A wait or a load on an idle device takes a tenth of this.
constexpr auto quick = 200us;
/// Beside work as short as this, a load's stall is no worse than the work's own queueing.
constexpr auto calm = 1ms;
/// One short wait may fall into the gap between two long kernels, but not several over this time.
constexpr auto calm_before_loading = 20ms;
/// As the stock runs out, up to this many times a wait's length pass before the next, so that it lasts longer.
constexpr std::size_t most_rests_when_low = 4;

/// Whether `wait` outlasts a host function that is queued before it. Requires a context_scope.
template <class Wait>
bool is_seen_to_wait(Wait wait) {
  using flag = std::shared_ptr<std::atomic<bool>>;
  CUstream stream = nullptr;
  check(driver().stream_create(&stream, CU_STREAM_NON_BLOCKING), doing);
  auto const linger = [](void* share) {
    std::this_thread::sleep_for(2ms);
    **std::unique_ptr<flag>{static_cast<flag*>(share)} = true;
  };
  for (int trial = 0; trial < 2; ++trial) {  // One could pass because this thread lost the processor.
    auto const has_run = std::make_shared<std::atomic<bool>>(false);
    auto share = std::make_unique<flag>(has_run);
    check(driver().launch_host_function(stream, linger, share.get()), doing);
    static_cast<void>(share.release());  // NOLINT(bugprone-unused-return-value): the host function owns it.
    if (!wait() || !*has_run) return false;
  }
  return true;
}

}  // namespace

device_fence& device_fence::of(int device) {
  return per_process<std::array<device_fence, max_devices>>().at(static_cast<std::size_t>(device));
}

bool device_fence::wait_for(device_set devices, caller who) {
  bool stalled = false;
  for (int device = 0; device < driver().devices; ++device) {
    if (!devices[static_cast<std::size_t>(device)]) continue;
    context const owner = context_in_use(device);
    if (owner.handle != nullptr && of(device).wait(owner, who)) stalled = true;
  }
  return stalled;
}

fence_outlook device_fence::outlook_for(device_set devices) {
  fence_outlook worst;
  for (int device = 0; device < driver().devices; ++device) {
    if (!devices[static_cast<std::size_t>(device)]) continue;
    device_fence const& fence = of(device);
    std::lock_guard const lock{fence.mutex_};
    if (fence.supplies_.context_id == 0) continue;
    std::size_t const stock = fence.supplies_.modules.size();
    std::size_t const rests =
        stock == 0 ? rest_per_stall : most_rests_when_low * (low_stock - std::min(stock, low_stock)) / low_stock;
    worst.was_quick = worst.was_quick && fence.last_wait_took_ < quick;
    worst.rest_until =
        std::max(worst.rest_until, fence.last_wait_ + static_cast<int>(rests) * fence.last_wait_took_);
  }
  return worst;
}

void device_fence::stock_up(context const& owner) {
  if (stocked_context_id_.load(std::memory_order_relaxed) == owner.id) return;
  stocked_context_id_ = owner.id;
  {
    std::unique_lock const lock{mutex_};
    if (std::exchange(supplies_of(lock, owner).was_stocked, true)) return;
  }
  // compute-sanitizer takes long over each module, and nobody times a program under it.
  if (unloading_ == verdict::does_not_wait || under_compute_sanitizer()) return;
  context_scope const scope{owner};
  if (unloading_ == verdict::untested) {
    CUmodule trials[2] = {};
    for (CUmodule& each : trials) {
      if (driver().load_module(&each, empty_module) != CUDA_SUCCESS) return;  // As where the JIT is switched off.
    }
    CUmodule const* next = trials;
    bool const waits = is_seen_to_wait([&] { return driver().unload_module(*next++) == CUDA_SUCCESS; });
    unloading_ = waits ? verdict::waits : verdict::does_not_wait;
  }
  if (unloading_ == verdict::waits) load_modules(owner, full_stock);
}

bool device_fence::wait(context const& owner, caller who) {
  if (who == caller::background) stock_up(owner);
  context_scope const scope{owner};
  CUmodule const module = take_module(owner, who);
  auto const start = clock::now();
  if (module != nullptr) {
    check(driver().unload_module(module), doing);
  } else {
    if (freeing_ == verdict::untested) {
      bool has_memory = true;
      bool const waits = is_seen_to_wait([&] { return has_memory = free_a_token(owner); });
      if (has_memory) freeing_ = waits ? verdict::waits : verdict::does_not_wait;
    }
    if (freeing_ != verdict::waits || !free_a_token(owner)) check(driver().context_synchronize(), doing);
  }
  note_wait(owner, start, module != nullptr || who != caller::waiting_free);
  return module == nullptr;
}

device_fence::supplies& device_fence::supplies_of(std::unique_lock<spin_mutex> const& /*lock*/,
                                                  context const& owner) {
  if (supplies_.context_id != owner.id)
    supplies_ = {owner.id, false, false, {}, 0};  // A reset has destroyed the old ones.
  return supplies_;
}

CUmodule device_fence::take_module(context const& owner, caller who) {
  std::unique_lock const lock{mutex_};
  std::vector<CUmodule>& modules = supplies_of(lock, owner).modules;
  if (modules.empty()) return nullptr;
  if (who == caller::waiting_free && modules.size() < low_stock) {
    // In a tight loop on an idle device, replacing each module would risk the same stall as a token, at six times
    // the cost.
    if (modules.size() < reserved_stock || (last_wait_took_ < quick && clock::now() - last_wait_ < quick))
      return nullptr;
  }
  CUmodule const last = modules.back();
  modules.pop_back();
  return last;
}

void device_fence::load_modules(context const& owner, std::size_t count) {
  // The driver now and then takes a while of its own, so one slow load is not yet a sign of a busy device.
  clock::duration lost{};
  for (std::size_t loaded = 0; loaded < count && lost < quick + loaded * 10us + (count > 16 ? 5ms : 0ms);
       ++loaded) {
    CUmodule module = nullptr;
    auto const start = clock::now();
    if (driver().load_module(&module, empty_module) != CUDA_SUCCESS) return;
    auto const end = clock::now();
    std::unique_lock const lock{mutex_};
    supplies_of(lock, owner).modules.push_back(module);
    if (end - start < quick) continue;
    lost += end - start;
    no_loading_before_ = end + rest_per_stall * (end - start);
  }
}

CUdeviceptr device_fence::exchange_spare(context const& owner, CUdeviceptr next) {
  std::unique_lock const lock{mutex_};
  return std::exchange(supplies_of(lock, owner).spare_token, next);
}

void device_fence::keep_a_token(context const& owner) {
  {
    std::unique_lock const lock{mutex_};
    supplies& own = supplies_of(lock, owner);
    if (std::exchange(own.was_token_asked_for, true) || own.spare_token != 0 || under_compute_sanitizer()) return;
  }
  context_scope const scope{owner};
  CUdeviceptr token = 0;
  // Should a wait have made one meanwhile, that byte is lost: to free it would stall.
  if (driver().allocate(&token, 1) == CUDA_SUCCESS) exchange_spare(owner, token);
}

bool device_fence::free_a_token(context const& owner) {
  CUdeviceptr token = 0;
  do {
    if (!check_allocation(driver().allocate(&token, 1), doing)) {
      token = exchange_spare(owner, 0);
      if (token == 0) return false;
    } else if (!under_compute_sanitizer()) {  // It would report the spare as a leak.
      token = exchange_spare(owner, token);
    }
  } while (token == 0);
  check(driver().free(token), doing);
  return true;
}

void device_fence::note_wait(context const& owner, clock::time_point start, bool may_restock) {
  auto const end = clock::now();
  std::unique_lock lock{mutex_};
  last_wait_ = end;
  last_wait_took_ = end - start;
  calm_waits_ = end - start < calm ? calm_waits_ + 1 : 0;
  if (calm_waits_ <= 1) calm_since_ = end;

  supplies const& now = supplies_of(lock, owner);
  bool const is_calm = calm_waits_ >= 3 && end - calm_since_ >= calm_before_loading && end >= no_loading_before_;
  bool const is_due = now.modules.size() < (may_restock ? low_stock : reserved_stock);
  if (!is_calm || !is_due || !now.was_stocked || unloading_ != verdict::waits) return;
  lock.unlock();
  load_modules(owner, 16);
}

}  // namespace berth::core
