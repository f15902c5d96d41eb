#include "../rig/cuda_objects.hpp"

#include <berth/managed_vector.hpp>
#include <berth/pinned_vector.hpp>
#include <berth/pooled.hpp>
#include <berth/stream_ordered.hpp>
#include <berth/uninitialized.hpp>

#include <thrust/host_vector.h>

#include <algorithm>
#include <deque>
#include <forward_list>
#include <list>
#include <map>
#include <numeric>
#include <set>
#include <unordered_map>
#include <unordered_set>

using namespace berth;
using detail::rebound;

namespace {

template <class Container, class A>
void check_container(A const& allocator) {
  std::vector<typename Container::value_type> values;
  for (int i = 0; i < 40; ++i) {
    if constexpr (std::is_arithmetic_v<typename Container::value_type>) {
      values.push_back(static_cast<typename Container::value_type>(i));
    } else {
      values.emplace_back(i, i);
    }
  }
  Container filled{typename Container::allocator_type{allocator}};
  if constexpr (std::is_constructible_v<Container, decltype(values.begin()), decltype(values.begin()), A>) {
    filled = Container(values.begin(), values.end(), allocator);
  } else {
    filled.insert(values.begin(), values.end());
  }
  Container copy = filled;
  swap(copy, filled);
  CHECK(std::is_permutation(copy.begin(), copy.end(), values.begin(), values.end()));
}

template <class A>
void check_vectors(A const& allocator) {
  check_container<std::vector<int, A>>(allocator);
  check_container<std::list<int, A>>(allocator);
  thrust::host_vector<int, A> grown(10, 1, allocator);
  grown.resize(10'000, 1);
  thrust::host_vector<int, A> const copy = grown;
  CHECK(std::accumulate(copy.begin(), copy.end(), 0) == 10'000);
}

template <class A>
void check_every_container(A const& allocator) {
  using pairs = rebound<A, std::pair<int const, int>>;
  check_vectors(allocator);
  check_container<std::vector<bool, rebound<A, bool>>>(allocator);
  check_container<std::basic_string<char, std::char_traits<char>, rebound<A, char>>>(allocator);
  check_container<std::deque<int, A>>(allocator);
  check_container<std::forward_list<int, A>>(allocator);
  check_container<std::set<int, std::less<>, A>>(allocator);
  check_container<std::multimap<int, int, std::less<>, pairs>>(allocator);
  check_container<std::unordered_multiset<int, std::hash<int>, std::equal_to<>, A>>(allocator);
  check_container<std::unordered_map<int, int, std::hash<int>, std::equal_to<>, pairs>>(allocator);
  CHECK(*std::allocate_shared<int>(allocator, 7) == 7);
}

struct tree {
  pinned_vector<tree> children;
};

}  // namespace

// This file is built by a host compiler, so it cannot launch a kernel.
TEST_CASE("pinned and managed memory serve every standard container, and host_vector, without nvcc") {
  rig::stream const on;
  check_every_container(pinned_allocator<int>{});
  check_every_container(managed_allocator<int>{});
  check_every_container(stream_ordered<pinned_allocator<int>>{on});
  check_vectors(pooled<managed_allocator<int>>{});
  check_vectors(uninitialized<pooled<pinned_allocator<int>>>{});
  tree root;
  root.children.resize(2);
  CHECK(root.children[1].children.empty());
  static_assert(sizeof(pinned_vector<int>) == sizeof(std::vector<int>));
}

TEST_CASE_TEMPLATE("uninitialized writes nothing to trivial elements, and constructs others", A,
                   uninitialized<pinned_allocator<int>>, pooled<uninitialized<pinned_allocator<int>>>,
                   uninitialized<std::allocator<int>>) {
  auto const check = [](auto values) {
    values.assign(100, 7);
    values.resize(10);
    values.resize(50);
    values.resize(100, 8);
    CHECK((values[49] == 7 && values[50] == 8));
  };
  check(std::vector<int, A>{});
  check(thrust::host_vector<int, A>{});
  struct preset {
    int value = 3;
  };
  CHECK(std::vector<preset, rebound<A, preset>>(5).back().value == 3);
}

TEST_CASE("a managed container is prefetched and advised with one call") {
  rig::stream const on;
  managed_vector<int> values(100'000, 1);
  advise(values, cudaMemAdviseSetReadMostly);
  prefetch(values, 0, on);
  prefetch(values, host, on);
  prefetch(managed_vector<int>{}, 0);
  on.wait();
  CHECK(values.back() == 1);
  if (rig::has_gpu())
    CHECK_THROWS_WITH_AS(prefetch(values, 63), doctest::Contains("there is no GPU 63"), std::invalid_argument);
}
