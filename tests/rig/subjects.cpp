#include "subjects.hpp"

#include <berth/any_allocator.hpp>
#include <berth/device_allocator.hpp>
#include <berth/managed_allocator.hpp>
#include <berth/on_device.hpp>
#include <berth/pinned_allocator.hpp>
#include <berth/pooled.hpp>
#include <berth/stream_ordered.hpp>
#include <berth/tracked.hpp>
#include <berth/uninitialized.hpp>

namespace rig {
namespace {

using namespace berth;

/// `Make` builds the allocator from a stream and a pool.
template <class Pool, class Make>
class erased final : public allocator {
 public:
  erased(cudaStream_t stream, Pool const& pool, Make make, bool must_not_wait)
      : pool_(pool), make_(make), must_not_wait_(must_not_wait), allocator_(make(stream, pool)) {}

  void* allocate(std::size_t bytes) override {
    no_waiting const checked{must_not_wait_ && pool_.limit() == unlimited};
    return detail::raw(allocator_.allocate(bytes));
  }
  void deallocate(void* block, std::size_t bytes) override {
    no_waiting const checked{must_not_wait_};
    allocator_.deallocate(decltype(allocator_.allocate(0))(static_cast<std::byte*>(block)), bytes);
  }
  std::shared_ptr<allocator> on(cudaStream_t stream) const override {
    return std::make_shared<erased>(stream, pool_, make_, must_not_wait_);
  }

  pool_statistics statistics() const override { return pool_.statistics(); }
  void trim() const override { pool_.trim(); }
  void validate() const override { pool_.validate(); }
  void set_limit(std::size_t bytes) const override { pool_.set_limit(bytes); }

 private:
  Pool pool_;
  Make make_;
  bool must_not_wait_;
  std::invoke_result_t<Make, cudaStream_t, Pool> allocator_;
};

/// A pool's cuda::mr calls, which name the stream each time.
template <class Pool>
struct resource_calls {
  Pool pool;
  cudaStream_t stream;

  std::byte* allocate(std::size_t bytes) { return static_cast<std::byte*>(pool.allocate(stream, bytes)); }
  void deallocate(std::byte* block, std::size_t bytes) { pool.deallocate(stream, block, bytes); }
};

template <class Pool, class Make>
subject describe(std::string name, unsigned traits, Make make) {
  return {std::move(name), traits, [=](cudaStream_t stream, pool_options const& options) {
            Pool const pool = (traits & own_pool) != 0 ? Pool{options} : Pool::get_default();
            bool const must_not_wait =
                (traits & ordered) != 0 && is_simulated() && std::getenv("BERTH_POOLING") == nullptr;
            return std::make_shared<erased<Pool, Make>>(stream, pool, make, must_not_wait);
          }};
}

template <class A, class Pool>
void add_family(std::vector<subject>& all, std::string const& name, unsigned traits) {
  all.push_back(describe<Pool>(name, traits | waits, [](cudaStream_t, Pool const&) { return A{}; }));
  all.push_back(describe<Pool>("pooled<" + name + ">", traits | deferred | own_pool,
                               [](cudaStream_t, Pool const& pool) { return pooled<A>{pool}; }));
  all.push_back(
      describe<Pool>("stream_ordered<" + name + ">", traits | ordered | own_pool,
                     [](cudaStream_t stream, Pool const& pool) { return stream_ordered<A>{stream, pool}; }));
}

std::vector<subject> every_subject() {
  using device_bytes = device_allocator<std::byte>;
  using nested = uninitialized<on_device<stream_ordered<pinned_allocator<std::byte>>>>;
  std::vector<subject> all;
  add_family<pinned_allocator<std::byte>, pinned_pool>(all, "pinned", on_host | pinned);
  add_family<managed_allocator<std::byte>, managed_pool>(all, "managed", on_host | managed);
  add_family<device_bytes, device_pool>(all, "device", on_gpu_only);
  all.push_back(describe<pinned_pool>("tracked<uninitialized<on_device<stream_ordered<pinned>>>>",
                                      on_host | pinned | ordered | own_pool,
                                      [](cudaStream_t stream, pinned_pool const& pool) {
                                        return tracked<nested>{"subject", nested{stream, pool}};
                                      }));
  all.push_back(describe<device_pool>(
      "device_pool as a cuda::mr resource", on_gpu_only | ordered | own_pool,
      [](cudaStream_t stream, device_pool const& pool) { return resource_calls<device_pool>{pool, stream}; }));
  all.push_back(describe<device_pool>("any_allocator of cuda_async", on_gpu_only | ordered,
                                      [](cudaStream_t stream, device_pool const&) {
                                        return any_allocator<std::byte>{memory_kind::cuda_async, stream};
                                      }));
  return all;
}

}  // namespace

std::vector<subject> subjects(unsigned wanted, unsigned unwanted) {
  if (!has_gpu()) unwanted |= on_gpu_only;
  std::vector<subject> chosen;
  for (subject& each : every_subject()) {
    if (each.is(wanted) && (each.traits & unwanted) == 0) chosen.push_back(std::move(each));
  }
  REQUIRE(!chosen.empty());
  return chosen;
}

}  // namespace rig
