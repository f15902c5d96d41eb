#include "peer.hpp"

#include <cuda/buffer>
#include <cuda/memory_pool>
#include <rmm/device_uvector.hpp>
#include <rmm/device_vector.hpp>
#include <rmm/mr/arena_memory_resource.hpp>
#include <rmm/mr/cuda_memory_resource.hpp>
#include <rmm/mr/pinned_host_memory_resource.hpp>
#include <rmm/mr/pool_memory_resource.hpp>

#include <string_view>
#include <type_traits>

namespace {

/// Starting with all the memory that it will need is RMM's fastest setting. Its memory is reported only if it
/// started with none.
template <class Resource>
class rmm_peer final : public bench::peer {
 public:
  template <class Upstream>
  rmm_peer(Upstream upstream, std::size_t gibibytes)
      : resource_(upstream, gibibytes << 30), grows_(gibibytes == 0) {}

  void* allocate(std::size_t bytes, cudaStream_t stream) override {
    return resource_.allocate(cuda::stream_ref{stream}, bytes, 256);
  }
  void deallocate(void* block, std::size_t bytes, cudaStream_t stream) override {
    resource_.deallocate(cuda::stream_ref{stream}, block, bytes, 256);
  }
  std::size_t peak_reserved_bytes() const override {
    if constexpr (std::is_same_v<Resource, rmm::mr::pool_memory_resource>) {
      if (grows_) return resource_.pool_size();
    }
    return 0;
  }
  void make_device_vector(std::size_t count, cudaStream_t stream) override {
    rmm::device_vector<int> const values(count,
                                         rmm::mr::thrust_allocator<int>{cuda::stream_ref{stream}, resource_});
  }
  void make_uvector(std::size_t bytes, cudaStream_t stream) override {
    rmm::device_uvector<char> const values{bytes, cuda::stream_ref{stream}, resource_};
  }
  void make_cuda_buffer(std::size_t bytes, cudaStream_t stream) override {
    static cuda::device_memory_pool pool{cuda::device_ref{0}};
    cuda::device_buffer<char> const values{cuda::stream_ref{stream}, pool.as_ref(), bytes, cuda::no_init};
  }
  void append_with_doubling(void const* piece, std::size_t piece_bytes, std::size_t total_bytes,
                            cudaStream_t stream) override {
    cuda::stream_ref const on{stream};
    rmm::device_uvector<char> whole{0, on, resource_};
    for (std::size_t at = 0; at < total_bytes; at += piece_bytes) {
      if (at == whole.capacity()) whole.reserve(std::max(2 * at, piece_bytes), on);
      whole.resize(at + piece_bytes, on);
      cudaMemcpyAsync(whole.data() + at, piece, piece_bytes, cudaMemcpyDefault, stream);
    }
  }

 private:
  Resource resource_;
  bool grows_;
};

}  // namespace

bench::peer* make_peer(char const* name) {
  using namespace rmm::mr;
  std::string_view const wanted{name};
  bool const grows = wanted.ends_with("grown");
  if (wanted == "RMM arena") return new rmm_peer<arena_memory_resource>{cuda_memory_resource{}, 32};
  if (wanted.starts_with("RMM pinned")) {
    return new rmm_peer<pool_memory_resource>{pinned_host_memory_resource{}, grows ? 0U : 1U};
  }
  return new rmm_peer<pool_memory_resource>{cuda_memory_resource{}, grows ? 0U : 24U};
}
