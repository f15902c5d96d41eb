// The functions of PyTorch's pluggable allocator. They need none of its headers, and they throw into its code.

#include "calls.hpp"
#include "streams.hpp"

#include <cxxabi.h>
#include <dlfcn.h>

#include <array>
#include <atomic>
#include <functional>
#include <map>
#include <mutex>
#include <set>
#include <stdexcept>
#include <string>

#define BERTH_HOOK extern "C" __attribute__((visibility("default")))

namespace {

using berth::python::explicit_stream;
using berth::python::take_last_error;

/// PyTorch itself catches c10::OutOfMemoryError to try a smaller workspace, so no other type will do. It adds
/// nothing to c10::Error. Returns if this PyTorch does not export the two.
void throw_out_of_memory(char const* message) {
  struct source_location {
    char const* function;
    char const* file;
    uint32_t line;
  };
  constexpr size_t ample_for_error = 4096;
  void* const library = dlopen("libc10_cuda.so", RTLD_LAZY | RTLD_NOLOAD);
  if (library == nullptr) return;
  auto* const type = static_cast<std::type_info*>(dlsym(library, "_ZTIN3c1016OutOfMemoryErrorE"));
  auto* const construct = reinterpret_cast<void (*)(void*, source_location, std::string)>(
      dlsym(library, "_ZN3c105ErrorC1ENS_14SourceLocationENSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE"));
  if (type == nullptr || construct == nullptr) return;
  void* const error = abi::__cxa_allocate_exception(ample_for_error);
  // Tools that shrink a batch until it fits look for these words.
  construct(error, {"berth_torch_allocate", "berth", 0}, std::string{"CUDA out of memory. "} + message);
  abi::__cxa_throw(error, type, [](void* thrown) { static_cast<std::exception*>(thrown)->~exception(); });
}

[[noreturn]] void throw_last_error() {
  berth_error const error = take_last_error();
  if (error.status == BERTH_ERROR_OUT_OF_MEMORY) throw_out_of_memory(error.message);
  throw std::runtime_error{error.message};
}

void check(berth_status status) {
  if (status != BERTH_SUCCESS) throw_last_error();
}

/// The pools of the GPUs that PyTorch has used.
std::array<std::atomic<berth_pool*>, 64> pools;

berth_pool* pool_of(int device) {
  std::atomic<berth_pool*>& known = pools.at(static_cast<size_t>(device));
  if (berth_pool* const pool = known.load(std::memory_order_acquire)) return pool;
  berth_pool* const pool = berth_pool_default(BERTH_KIND_CUDA, device);
  if (pool == nullptr) throw_last_error();
  return known = pool;
}

/// c10::MempoolId_t.
using graph_pool_id = std::pair<unsigned long long, unsigned long long>;
using stream_filter = std::function<bool(berth_cuda_stream)>;

/// Each of PyTorch's pools for graphs is a family, from its first capture until its last graph releases it.
class graph_pools {
 public:
  using key = std::pair<int, graph_pool_id>;

  static graph_pools& all() {
    static auto* const made = new graph_pools;  // Tensors and graphs outlive static objects.
    return *made;
  }

  void begin(key const& id, stream_filter is_capturing) {
    std::lock_guard const lock{mutex_};
    graph_pool& pool = pools_[id];
    if (pool.family == nullptr && (pool.family = berth_graph_family_create()) == nullptr) throw_last_error();
    pool.is_capturing = std::move(is_capturing);
    open_.insert(id);
    ++pool.graphs;
    has_open_ = true;
  }

  void end(key const& id) {
    std::lock_guard const lock{mutex_};
    open_.erase(id);
    has_open_ = !open_.empty();
  }

  void release(key const& id) {
    std::lock_guard const lock{mutex_};
    auto const found = pools_.find(id);
    if (found == pools_.end() || --found->second.graphs != 0) return;
    berth_graph_family_release(found->second.family);
    pools_.erase(found);
    open_.erase(id);  // A capture that failed may never have ended.
    has_open_ = !open_.empty();
  }

  void note_allocation(int device, berth_cuda_stream stream) {
    if (!has_open_.load(std::memory_order_relaxed)) return;
    std::lock_guard const lock{mutex_};
    for (key const& id : open_) {
      graph_pool const& pool = pools_.at(id);
      if (id.first == device && pool.is_capturing(stream))
        check(berth_graph_family_add(pool.family, explicit_stream(stream)));
    }
  }

 private:
  struct graph_pool {
    berth_graph_family* family = nullptr;
    size_t graphs = 0;
    stream_filter is_capturing;
  };

  // Invariant: each open pool is in pools_, and has_open_ unless there is none.
  std::mutex mutex_;
  std::map<key, graph_pool> pools_;
  std::set<key> open_;
  std::atomic<bool> has_open_{false};
};

}  // namespace

BERTH_HOOK void* berth_torch_allocate(size_t bytes, int device, berth_cuda_stream stream) {
  graph_pools::all().note_allocation(device, stream);
  void* const block = berth_allocate_async(pool_of(device), explicit_stream(stream), bytes, 1);
  if (block == nullptr && bytes != 0) throw_last_error();
  return block;
}

BERTH_HOOK void berth_torch_free(void* block, size_t bytes, int device, berth_cuda_stream stream) {
  berth::python::free_on(pool_of(device), stream, block, bytes);
}

/// PyTorch passes any tensor's address, whoever owns it, and requires that the stream outlives the tensor.
BERTH_HOOK void berth_torch_record_stream(void* block, berth_cuda_stream stream) {
  for (berth_pool* const each : pools) {
    if (each != nullptr) check(berth_record_lasting_use(each, block, explicit_stream(stream)));
  }
}

BERTH_HOOK void berth_torch_empty_cache() {
  for (berth_pool* const each : pools) {
    if (each != nullptr) check(berth_pool_trim(each));
  }
}

BERTH_HOOK void berth_torch_set_memory_fraction(double fraction, int device) {
  size_t capacity = 0;
  check(berth_pool_get_capacity(pool_of(device), &capacity));
  auto const limit = static_cast<size_t>(fraction * static_cast<double>(capacity));
  check(berth_pool_set_limit(pool_of(device), fraction < 1 ? limit : BERTH_UNLIMITED));
}

BERTH_HOOK void berth_torch_begin_graph(int device, graph_pool_id id, stream_filter is_capturing) {
  graph_pools::all().begin({device, id}, std::move(is_capturing));
}

BERTH_HOOK void berth_torch_end_graph(int device, graph_pool_id id) { graph_pools::all().end({device, id}); }

BERTH_HOOK void berth_torch_release_graph(int device, graph_pool_id id) {
  graph_pools::all().release({device, id});
}
