// Runs on the host device, or on a GPU where the compiler offloads.

#include "../rig/rig.hpp"

#include <berth/pooled.hpp>
#include <berth/smart_pointers.hpp>

#include <omp.h>

using berth::memory_kind;

namespace {

template <class Allocator>
void check_target_region(Allocator const& allocator) {
  short const values[] = {1, 2, 3, 4};
  auto const owner = berth::allocate_shared_array<int>(allocator, 4, values);
  int* numbers = owner.get();
  int on_host = 0;
#pragma omp target is_device_ptr(numbers) map(from : on_host)
  {
    on_host = omp_is_initial_device();
    for (int i = 0; i < 4; ++i) numbers[i] *= 10;
  }
  std::vector<int> result(4);
  berth::copy(numbers, 4, result.data());
  CHECK(result == std::vector<int>{10, 20, 30, 40});
  CHECK(berth::host_accessible(memory_kind::openmp) == (on_host != 0));
  MESSAGE("the region ran on ", doctest::String{on_host != 0 ? "the host" : "a device"});
}

}  // namespace

TEST_CASE("OpenMP's target regions use memory of kind openmp, pooled or not") {
  check_target_region(berth::any_allocator<int>{memory_kind::openmp});
  check_target_region(berth::pooled<berth::any_allocator<int>>{memory_kind::openmp});
}

TEST_CASE("an OpenMP block is not freed under a nowait region") {
  berth::pooled<berth::any_allocator<int>> allocator{memory_kind::openmp};
  int finished = 0;
  int finished_at_free = 0;
#pragma omp parallel num_threads(2) default(shared)
#pragma omp single
  {
    int* block = allocator.allocate(1);
#pragma omp target nowait is_device_ptr(block) map(tofrom : finished)
    {
      for (int i = 0; i < 2'000'000; ++i) *static_cast<int volatile*>(block) = i;
      finished = 1;
    }
    allocator.deallocate(block, 1);
    finished_at_free = finished;
  }
  CHECK(finished_at_free == 1);
}
