#pragma once

#include "harness.hpp"
#include "peers/peer.hpp"

#include <berth/detail/allocators/pointers.hpp>

#include <dlfcn.h>

#include <filesystem>

namespace bench {

/// A standard allocator of bytes as a workload's handle.
template <class Allocator>
struct allocator_handle {
  Allocator allocator;

  [[gnu::always_inline]] void* allocate(std::size_t bytes) { return berth::detail::raw(allocator.allocate(bytes)); }
  [[gnu::always_inline]] void deallocate(void* block, std::size_t bytes) {
    using traits = std::allocator_traits<Allocator>;
    allocator.deallocate(typename traits::pointer(static_cast<typename traits::value_type*>(block)), bytes);
  }
};

/// For subjects whose calls name the stream.
template <class Target>
struct stream_handle {
  Target* target;
  cudaStream_t stream;

  void* allocate(std::size_t bytes) { return target->allocate(bytes, stream); }
  void deallocate(void* block, std::size_t bytes) { target->deallocate(block, bytes, stream); }
};

template <class Self>
struct names_the_stream {
  stream_handle<Self> on(cudaStream_t stream) { return {static_cast<Self*>(this), stream}; }
};

/// The allocators that make(stream, pool) gives, on a new pool.
template <class Pool, class Allocator>
struct berth_subject {
  Pool pool;
  Allocator (*make)(cudaStream_t, Pool&);

  allocator_handle<Allocator> on(cudaStream_t stream) { return {make(stream, pool)}; }
  std::size_t peak_reserved_bytes() const { return pool.statistics().peak_reserved_bytes; }
};

template <class Pool, class Allocator>
auto with_new_pool(Allocator (*make)(cudaStream_t, Pool&)) {
  return [make] {
    return std::make_shared<berth_subject<Pool, Allocator>>(berth_subject<Pool, Allocator>{Pool{}, make});
  };
}

template <class Subject>
auto plain() {
  return [] { return std::make_shared<Subject>(); };
}

struct plugged_peer {
  std::unique_ptr<peer> target;

  stream_handle<peer> on(cudaStream_t stream) const { return {target.get(), stream}; }
  std::size_t peak_reserved_bytes() const { return target->peak_reserved_bytes(); }
};

/// The plug-in's make_peer, or null if it was not built.
inline decltype(&make_peer) plug_in(std::string const& name) {
  std::string const path = own_folder() + "/lib" + name + "_peers.so";
  if (!std::filesystem::exists(path)) return nullptr;
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) throw std::runtime_error{dlerror()};
  return reinterpret_cast<decltype(&make_peer)>(dlsym(library, "make_peer"));
}

/// Calls add(name, make) if the plug-in was built.
template <class Add>
void if_installed(std::string const& library, std::string const& name, Add add) {
  auto* const make = plug_in(library);
  if (make == nullptr) return;
  add(name,
      [=] { return std::make_shared<plugged_peer>(plugged_peer{std::unique_ptr<peer>{make(name.c_str())}}); });
}

/// cudaMallocAsync on a pool that keeps its memory.
class driver_pool : public names_the_stream<driver_pool> {
 public:
  driver_pool() {
    cudaMemPoolProps properties{};
    properties.allocType = cudaMemAllocationTypePinned;
    properties.location.type = cudaMemLocationTypeDevice;
    check(cudaMemPoolCreate(&pool_, &properties));
    std::uint64_t everything = UINT64_MAX;
    check(cudaMemPoolSetAttribute(pool_, cudaMemPoolAttrReleaseThreshold, &everything));
  }
  driver_pool(driver_pool const&) = delete;
  driver_pool& operator=(driver_pool const&) = delete;
  ~driver_pool() {
    cudaDeviceSynchronize();
    cudaMemPoolDestroy(pool_);
  }

  void* allocate(std::size_t bytes, cudaStream_t stream) {
    void* block = nullptr;
    check(cudaMallocFromPoolAsync(&block, bytes, pool_, stream));
    return block;
  }
  static void deallocate(void* block, std::size_t /*bytes*/, cudaStream_t stream) { cudaFreeAsync(block, stream); }

  std::size_t peak_reserved_bytes() const {
    std::uint64_t bytes = 0;
    check(cudaMemPoolGetAttribute(pool_, cudaMemPoolAttrReservedMemHigh, &bytes));
    return bytes;
  }

 private:
  cudaMemPool_t pool_ = nullptr;
};

}  // namespace bench
