#include "vectors.cpp"  // NOLINT(bugprone-suspicious-include)

namespace {

template <class Allocator>
__global__ void make_allocator(bool* are_equal) {
  Allocator const first;
  typename Allocator::template rebind<char>::other const second{first};
  *are_equal = first == second && first.max_size() > 0;
}

}  // namespace

TEST_CASE_TEMPLATE("the pinned allocators can be made in device code" * rig::needs_gpu(), A, pinned_allocator<int>,
                   thrust::cuda::experimental::pinned_allocator<int>) {
  auto const are_equal = allocate_unique<bool>(pinned_allocator<bool>{}, false);
  make_allocator<A><<<1, 1>>>(are_equal.get());
  rig::finish_cleanly();
  CHECK(*are_equal);
}
