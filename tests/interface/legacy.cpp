// The legacy headers come first here, and after the rest of Thrust in thrust/vectors.cpp.
#include <thrust/experimental/cuda/pinned_allocator.h>
#include <thrust/system/cuda/experimental/pinned_allocator.h>

namespace {

// Code relies on these arriving with the header.
[[maybe_unused]] thrust::system_error const* brings_system_error = nullptr;
[[maybe_unused]] std::runtime_error const* brings_stdexcept = nullptr;
[[maybe_unused]] auto const brings_the_rest = std::numeric_limits<std::string::size_type>::max() + cudaSuccess;

}  // namespace

#include "../rig/cuda_objects.hpp"

#include <berth/memory_kind.hpp>
#include <berth/pinned_allocator.hpp>
#include <berth/pinned_pool.hpp>

#include <thrust/host_vector.h>

namespace experimental = thrust::cuda::experimental;

TEST_CASE("the legacy allocator is one class template under three names") {
  using allocator = experimental::pinned_allocator<int>;
  static_assert(std::is_same_v<allocator, thrust::system::cuda::experimental::pinned_allocator<int>>);
  static_assert(std::is_same_v<allocator, thrust::experimental::cuda::pinned_allocator<int>>);
  thrust::host_vector<bool, experimental::pinned_allocator<bool>> const flags(10, true);
  std::vector<int, allocator> const values(10, 7);
  CHECK((flags.back() && rig::read(values.data(), 10) == std::vector<int>(10, 7)));
}

TEST_CASE_TEMPLATE("the old allocator's whole surface is there", A, experimental::pinned_allocator<int>,
                   berth::pinned_allocator<int>) {
  using for_void = typename A::template rebind<void>::other;
  static_assert(std::is_same_v<typename A::pointer, int*> && std::is_same_v<typename A::const_pointer, int const*>);
  static_assert(std::is_same_v<typename A::reference, int&> &&
                std::is_same_v<typename A::const_reference, int const&>);
  static_assert(std::is_same_v<typename A::size_type, std::size_t> &&
                std::is_same_v<typename A::difference_type, std::ptrdiff_t>);
  static_assert(std::is_same_v<typename for_void::pointer, void*> &&
                std::is_same_v<typename for_void::const_pointer, void const*>);
  static_assert(std::is_same_v<typename for_void::template rebind<int>::other, A>);
  A allocator;
  int* block = allocator.allocate(4, typename A::const_pointer{});
  int const& element = *block;
  CHECK((allocator.address(*block) == block && allocator.address(element) == block));
  CHECK((allocator == A{for_void{}} && !(allocator != A{})));
  allocator.deallocate(block, 4);
  CHECK_THROWS_AS(static_cast<void>(allocator.allocate(allocator.max_size() + 1)), std::bad_alloc);
}

TEST_CASE("the legacy allocator frees a block whatever count it is given, as cudaFreeHost did") {
  if (!rig::is_isolated("BERTH_DEBUG=on")) return;
  experimental::pinned_allocator<int> allocator;
  for (std::size_t const wrong : {0U, 1U, 1'000'000U}) {
    int* block = allocator.allocate(1000);
    allocator.deallocate(block, wrong);
    CHECK(berth::pinned_pool::get_default().statistics().used_bytes == 0);
  }
}

TEST_CASE("the legacy allocator frees cudaMallocHost's blocks too, and has Thrust's max_size" * rig::needs_gpu()) {
  experimental::pinned_allocator<int> allocator;
  allocator.deallocate(allocator.allocate(1), 1);
  void* block = nullptr;
  REQUIRE_CUDA(cudaMallocHost(&block, 400));
  allocator.deallocate(static_cast<int*>(block), 100);
  CHECK((berth::kind_of(block) == berth::memory_kind::cpp && allocator.max_size() == SIZE_MAX / sizeof(int)));
}

TEST_CASE("the legacy allocator turns every failure into std::bad_alloc" * rig::needs_gpu()) {
  if (!rig::is_isolated()) return;
  rig::crash_a_kernel();
  CHECK_THROWS_WITH_AS(experimental::pinned_allocator<int>{}.allocate(1),
                       doctest::Contains("cudaErrorIllegalAddress"), std::bad_alloc);
}

TEST_CASE("the legacy allocator destroys the exception that an out-of-memory callback throws") {
  if (!rig::is_isolated()) return;
  auto const payload = std::make_shared<int>();
  auto const pool = berth::pinned_pool::get_default();
  pool.set_limit(rig::MiB);
  // NOLINTNEXTLINE(*-exception-baseclass, *-throw-by-value-catch-by-reference): its use count is what is checked.
  pool.on_out_of_memory([&payload](std::size_t /*bytes*/) -> bool { throw std::shared_ptr{payload}; });
  CHECK_THROWS_AS(experimental::pinned_allocator<char>{}.allocate(8 * rig::MiB), std::bad_alloc);
  CHECK(payload.use_count() == 1);
}
