// Owners from a file that nvcc does not compile. gpu/device_objects.cu has those that need kernels.

#include "../rig/cuda_objects.hpp"
#include "memory_kinds.hpp"

#include <berth/managed_allocator.hpp>
#include <berth/pooled.hpp>
#include <berth/smart_pointers.hpp>
#include <berth/tracked.hpp>

#include <numeric>

using namespace berth;

namespace {

struct counted {
  static inline int live = 0;
  static inline int until_throw = -1;

  explicit counted(int value = 5) : value(value) {
    if (until_throw-- == 0) throw std::runtime_error{"constructor"};
    ++live;
  }
  counted(counted const& other) : counted(other.value) {}
  ~counted() { --live; }

  int value;
};

struct first_base {
  long first = 1;
};
struct second_base {
  long second = 2;
};
struct virtual_base {
  long third = 3;
};
struct derived : first_base, second_base, virtual virtual_base {
  explicit derived(std::unique_ptr<int> moved) : member(*moved) {}
  counted member;
};

struct point {
  int x, y;
};

template <class Allocator>
void check_arrays(Allocator const& allocator, cudaStream_t on) {
  auto const values_of = [on](auto const& owner, std::size_t count) {
    std::vector<std::remove_pointer_t<decltype(owner.get())>> values(count);
    berth::copy(any_allocator<int>{kind_of(owner.get()), on}, owner.get(), count, memory_kind::cpp, values.data());
    return values;
  };
  std::vector<short> source(1'100'000);  // More than one piece of a transfer.
  std::iota(source.begin(), source.end(), 0);
  std::vector<int> const widened(source.begin(), source.end());

  CHECK(allocate_unique_array<int>(allocator, 10) != nullptr);
  CHECK(allocate_shared_array<int>(allocator, 0, 1) == nullptr);
  CHECK(values_of(allocate_unique_array<long>(allocator, 3, 0), 3) == std::vector<long>(3, 0));
  CHECK(values_of(allocate_shared_array<double>(allocator, 3, 7), 3) == std::vector<double>(3, 7));
  CHECK(values_of(allocate_unique<point>(allocator, 1, 2), 1)[0].y == 2);
  auto const converted = allocate_shared_array<int>(allocator, source.size(), source.data());
  CHECK(values_of(converted, source.size()) == widened);
  CHECK(values_of(allocate_unique_array<short>(allocator, source.size(), converted.get()), source.size()) ==
        source);
  CHECK(values_of(allocate_unique_array<int>(allocator, 5, converted.get() + 1), 5) ==
        std::vector<int>{1, 2, 3, 4, 5});
  CHECK_THROWS_AS(allocate_unique_array<int>(allocator, SIZE_MAX / 2), std::bad_alloc);
  CHECK_THROWS_AS(allocate_unique_array<int>(allocator, 1, static_cast<int const*>(nullptr)),
                  std::invalid_argument);
}

}  // namespace

TEST_CASE("every form of array works over every kind of memory, without nvcc") {
  rig::stream const on;
  for (memory_kind const kind : available_kinds()) {
    INFO(doctest::String{name(kind)});
    check_arrays(any_allocator<char>{kind, on}, on);
  }
  check_arrays(managed_allocator<char>{}, on);
  check_arrays(stream_ordered<pinned_allocator<char>>{on}, on);
}

TEST_CASE("every form of array works over device memory, without nvcc" * rig::needs_gpu()) {
  rig::stream const on;
  check_arrays(device_allocator<char>{}, on);
  check_arrays(stream_ordered<device_allocator<char>>{on}, on);
  CHECK(rig::read(make_device_shared<int>(7).get(), 1)[0] == 7);
}

TEST_CASE("an owner converts to a second or virtual base, and the object is destroyed once and freed whole") {
  pinned_pool const pool;
  using allocator = pooled<pinned_allocator<char>>;
  auto const make = [&] { return allocate_unique<derived>(allocator{pool}, std::make_unique<int>(4)); };
  {
    unique_ptr<second_base, allocator> second = make();
    unique_ptr<virtual_base const, allocator> third;
    third = make();
    std::shared_ptr<virtual_base> const shared =
        berth::allocate_shared<derived>(allocator{pool}, std::make_unique<int>(4));
    std::weak_ptr<virtual_base> const weak = shared;
    CHECK((second->second == 2 && third->third == 3 && weak.lock()->third == 3 && counted::live == 3));
    CHECK(pool.statistics().requested_bytes == 3 * sizeof(derived));  // No reference count among them.
    second.reset();
    CHECK(counted::live == 2);
  }
  CHECK((counted::live == 0 && pool.statistics().used_bytes == 0));
}

TEST_CASE("an owner can be reset to a pointer that a like owner released") {
  pinned_pool const pool;
  pooled<pinned_allocator<char>> const allocator{pool};
  {
    auto first = allocate_unique<counted>(allocator, 1);
    auto second = allocate_unique<counted>(allocator, 2);
    first.reset(second.release());
    CHECK((first->value == 2 && counted::live == 1));
  }
  CHECK((counted::live == 0 && pool.statistics().used_bytes == 0));
}

TEST_CASE("an array that changes owners as a raw pointer is destroyed and freed as what it is") {
  pinned_pool const pools[2];
  {
    auto longer = allocate_unique_array<counted>(pooled<pinned_allocator<char>>{pools[0]}, 5);
    longer.reset(allocate_unique_array<counted>(pooled<pinned_allocator<char>>{pools[1]}, 2).release());
    CHECK((counted::live == 2 && pools[0].statistics().used_bytes == 0));
  }
  CHECK((counted::live == 0 && pools[1].statistics().requested_bytes == 0));
}

TEST_CASE("a shared array can be owned as a std::shared_ptr<T> too") {
  std::shared_ptr<counted> first;
  {
    std::shared_ptr<counted[]> const whole = allocate_shared_array<counted>(pinned_allocator<char>{}, 2);
    first = allocate_shared_array<counted>(pinned_allocator<char>{}, 3);
    std::shared_ptr<int const> const constant = allocate_shared_array<int>(pinned_allocator<char>{}, 3, 7);
    CHECK((counted::live == 5 && *constant == 7));
  }
  CHECK(counted::live == 3);
  first.reset();
  CHECK(counted::live == 0);
}

TEST_CASE("an adopted array's elements are destroyed, and a registration is undone" * rig::needs_gpu()) {
  void* memory = nullptr;
  REQUIRE_CUDA(cudaMallocHost(&memory, 3 * sizeof(counted)));
  auto* const first = static_cast<counted*>(memory);
  std::uninitialized_default_construct_n(first, 3);
  CHECK_THROWS_AS(adopt_array(first, rig::GiB), std::invalid_argument);
  std::shared_ptr<counted>{first, cuda_array_deleter<counted>{first, 3}}.reset();
  CHECK((counted::live == 0 && kind_of(memory) == memory_kind::cpp));

  alignas(4096) static char pages[8192];
  REQUIRE_CUDA(cudaHostRegister(pages, sizeof pages, 0));
  adopt(pages + 0).reset();
  CHECK(kind_of(pages) == memory_kind::cpp);
}

TEST_CASE("if a constructor throws, what was built is destroyed and the memory is freed") {
  pinned_pool const pool;
  pooled<pinned_allocator<char>> const allocator{pool};
  int const values[5] = {};
  auto const check = [&](int successes, auto make) {
    counted::until_throw = successes;
    CHECK_THROWS_AS(make(), std::runtime_error);
    CHECK((counted::live == 0 && pool.statistics().used_bytes == 0));
  };
  check(0, [&] { return berth::allocate_shared<counted>(allocator); });
  check(3, [&] { return allocate_unique_array<counted>(allocator, 5); });
  check(3, [&] { return allocate_shared_array<counted>(allocator, 5, counted{1}); });
  check(3, [&] { return allocate_unique_array<counted>(allocator, 5, values); });
  CHECK(allocate_unique_array<std::string>(allocator, 2, "text")[1] == "text");
}

TEST_CASE("on a stream, an array is filled and freed with no wait" * rig::needs_gpu()) {
  rig::stream const on;
  tracked<stream_ordered<device_allocator<int>>> const allocator{"owners",
                                                                 stream_ordered<device_allocator<int>>{on}};
  int const values[] = {1, 2, 3};
  allocate_unique_array<int>(allocator, 3, values).reset();
  rig::delay(on, 100'000);
  allocate_shared_array<int>(allocator, 3, 9).reset();
  auto const kept = allocate_unique_array<int>(allocator, 3, values);
  CHECK(rig::is_busy(on));
  CHECK(rig::read(kept.get(), 3, on) == std::vector<int>{1, 2, 3});
}

TEST_CASE("a type that needs a kernel gets a clear error where there can be none" * rig::needs_gpu()) {
  CHECK_THROWS_WITH_AS(allocate_unique<counted>(any_allocator<char>{memory_kind::cuda}), doctest::Contains("nvcc"),
                       std::invalid_argument);
  CHECK(allocate_unique<counted>(any_allocator<char>{memory_kind::cuda_host})->value == 5);
}

TEST_CASE("pointers from cudaMalloc, cudaMallocHost and cudaMallocManaged can be adopted" * rig::needs_gpu()) {
  void* blocks[3] = {};
  REQUIRE_CUDA(cudaMalloc(&blocks[0], 1024));
  REQUIRE_CUDA(cudaMallocHost(&blocks[1], 1024));
  REQUIRE_CUDA(cudaMallocManaged(&blocks[2], 1024));
  for (void* each : blocks) {
    CHECK_THROWS_AS(adopt(static_cast<int*>(each) + 1), std::invalid_argument);
    std::shared_ptr<int[]> owner = adopt_array(static_cast<int*>(each));
    CHECK(kind_of(each) != memory_kind::cpp);
    owner.reset();
    CHECK(kind_of(each) == memory_kind::cpp);
  }
  int local = 0;
  CHECK_THROWS_AS(adopt(&local), std::invalid_argument);
  CHECK_THROWS_AS(adopt(make_device_unique<int>().get()), std::invalid_argument);
  CHECK(adopt<int>(nullptr) == nullptr);
}
