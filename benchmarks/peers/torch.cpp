#include "peer.hpp"

#include <ATen/Context.h>
#include <ATen/cuda/CachingHostAllocator.h>
#include <c10/core/AllocatorConfig.h>
#include <c10/cuda/CUDACachingAllocator.h>

#include <string_view>

namespace {

namespace cache = c10::cuda::CUDACachingAllocator;

class device_peer final : public bench::peer {
 public:
  explicit device_peer(bool expandable) {
    c10::CachingAllocator::setAllocatorSettings(expandable ? "expandable_segments:True"
                                                           : "expandable_segments:False");
    cache::resetPeakStats(0);
  }
  ~device_peer() override { cache::emptyCache(); }

  void* allocate(std::size_t bytes, cudaStream_t stream) override {
    return cache::raw_alloc_with_stream(bytes, stream);
  }
  void deallocate(void* block, std::size_t /*bytes*/, cudaStream_t /*stream*/) override {
    cache::raw_delete(block);
  }
  std::size_t peak_reserved_bytes() const override {
    return static_cast<std::size_t>(cache::getDeviceStats(0).reserved_bytes[0].peak);
  }
};

/// Gives PyTorch's context for a block in place of its address.
class pinned_peer final : public bench::peer {
 public:
  explicit pinned_peer(bool records_stream) : records_stream_(records_stream) { host_->reset_peak_stats(); }
  ~pinned_peer() override {
    cudaDeviceSynchronize();
    host_->empty_cache();
  }

  void* allocate(std::size_t bytes, cudaStream_t stream) override {
    c10::DataPtr block = host_->allocate(bytes);
    if (records_stream_)
      host_->record_event(block.get(), block.get_context(), c10::cuda::getStreamFromExternal(stream, 0).unwrap());
    latest_ = block.get();
    return block.release_context();
  }
  void* address_of(void* /*block*/) const override { return latest_; }
  std::size_t peak_reserved_bytes() const override {
    return static_cast<std::size_t>(host_->get_stats().allocated_bytes.peak);
  }
  void deallocate(void* block, std::size_t /*bytes*/, cudaStream_t /*stream*/) override { release_(block); }

 private:
  static inline thread_local void* latest_ = nullptr;

  bool records_stream_;
  at::HostAllocator* host_ = at::getHostAllocator(at::kCUDA);
  c10::DeleterFnPtr release_ = host_->allocate(1).get_deleter();
};

}  // namespace

bench::peer* make_peer(char const* name) {
  at::globalContext().lazyInitDevice(at::kCUDA);
  std::string_view const wanted{name};
  if (wanted.find("pinned") != std::string_view::npos)
    return new pinned_peer{wanted == "PyTorch pinned, stream recorded"};
  return new device_peer{wanted == "PyTorch, expandable"};
}
