// Built with RMM's headers and the CCCL that comes with them.

#include "../rig/cuda_objects.hpp"

#include <berth/memory_resource.hpp>
#include <berth/resource_allocator.hpp>
#include <berth/rmm.hpp>

#include <thrust/device_vector.h>
#include <thrust/reduce.h>
#include <cuda/buffer>
#include <rmm/device_uvector.hpp>
#include <rmm/mr/cuda_memory_resource.hpp>
#include <rmm/mr/failure_callback_resource_adaptor.hpp>
#include <rmm/mr/per_device_resource.hpp>
#include <rmm/mr/pool_memory_resource.hpp>

TEST_CASE("cuda::buffer works on a berth pool" * rig::needs_gpu()) {
  rig::stream const on;
  berth::device_pool pool;
  {
    cuda::device_buffer<int> const values{cuda::stream_ref{on}, pool, {1, 2, 3}};
    CHECK(rig::read(values.data(), 3, on) == std::vector<int>{1, 2, 3});
    CHECK(pool.statistics().requested_bytes == 3 * sizeof(int));
    cuda::buffer<int, cuda::mr::host_accessible, cuda::mr::device_accessible> const pinned{
        cuda::stream_ref{on}, berth::pinned_pool{}, values.data(), values.data() + 3};
    on.wait();
    CHECK(pinned.data()[2] == 3);
  }
  CHECK(pool.statistics().used_bytes == 0);
}

TEST_CASE("RMM's containers work on a berth pool, named or made the default" * rig::needs_gpu()) {
  rig::stream const on;
  cuda::stream_ref const stream{on};
  berth::device_pool pool;
  {
    rmm::device_uvector<int> values{100, stream, pool};
    int const seven = 7;
    values.set_element_async(99, seven, stream);
    values.resize(1000, stream);
    CHECK(values.element(99, stream) == 7);
    rmm::mr::set_current_device_resource(pool);
    rmm::device_buffer const more{1000, stream};
    CHECK(pool.statistics().requested_bytes == 5000);
  }
  rmm::mr::reset_current_device_resource();
  CHECK(pool.statistics().used_bytes == 0);
}

TEST_CASE("RMM's handlers see a berth pool run out" * rig::needs_gpu()) {
  rig::stream const on;
  cuda::stream_ref const stream{on};
  berth::device_pool pool;
  pool.set_limit(4 * rig::MiB);
  berth::rmm_resource<> const resource{pool};
  CHECK_THROWS_AS((rmm::device_buffer{8 * rig::MiB, stream, resource}), rmm::out_of_memory);

  auto const raise_limit = [](std::size_t /*bytes*/, void* full) {
    static_cast<berth::device_pool*>(full)->set_limit(berth::unlimited);
    return true;
  };
  rmm::mr::failure_callback_resource_adaptor<> retrying{resource, raise_limit, &pool};
  rmm::device_buffer const served{8 * rig::MiB, stream, retrying};
  CHECK(pool.statistics().requested_bytes == 8 * rig::MiB);
}

TEST_CASE("an RMM resource serves a Thrust vector" * rig::needs_gpu()) {
  rig::stream const on;
  rmm::mr::pool_memory_resource pool{rmm::mr::cuda_memory_resource{}, 16 * rig::MiB};
  using allocator = berth::resource_allocator<int, rmm::device_async_resource_ref>;
  thrust::device_vector<int, allocator> const values(1000, 2, allocator{pool, on});
  CHECK(thrust::reduce(values.begin(), values.end()) == 2000);
}
