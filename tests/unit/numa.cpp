// Our machines have one node, so these topologies are made up.

#include "platform/os/numa.hpp"
#include "platform/cuda/virtual_memory.hpp"
#include "platform/os/host_pages.hpp"

#include <doctest/doctest.h>
#include <linux/mempolicy.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <thread>

using namespace berth::core;
using policy = numa_topology::policy;

namespace {

constexpr int unknown = -1;

numa_topology four_nodes(policy rule = policy::none, std::vector<int> listed = {}) {
  return {{0, 1, 2, 3}, rule, std::move(listed), 1};
}

}  // namespace

TEST_CASE("pinned memory goes near its GPU, or else near the thread") {
  CHECK(choose_node(four_nodes(), {}, 3, 0).node == 3);
  CHECK_FALSE(choose_node(four_nodes(), {}, 3, 0).is_left_to_linux);
  CHECK(choose_node(four_nodes(), {}, unknown, 0).node == 1);
  CHECK(choose_node(four_nodes(), {}, unknown, 0).is_left_to_linux);
}

TEST_CASE("pinned memory stays on the nodes that have memory for the process") {
  CHECK(choose_node({{1, 2}, policy::none, {}, 2}, {}, 0, 0).node == 2);
  CHECK(choose_node({{4, 8}, policy::none, {}, 2}, {}, 0, 0).node == 4);
  CHECK(choose_node({{4, 8}, policy::listed, {0, 8}, 4}, {}, 0, 0).node == 8);
}

TEST_CASE("a process's memory policy comes before the GPU, and a named node before both") {
  CHECK(choose_node(four_nodes(policy::listed, {0, 2}), {}, 3, 0).node == 0);
  CHECK(choose_node(four_nodes(policy::listed, {0, 2}), {}, 2, 0).node == 2);
  CHECK(choose_node(four_nodes(policy::listed, {0, 2}), {}, 2, 0).is_left_to_linux);
  CHECK(choose_node(four_nodes(policy::local), {}, 3, 0).node == 1);
  for (std::size_t turn = 0; turn < 4; ++turn) {
    CHECK(choose_node(four_nodes(policy::interleaved, {0, 2}), {}, 3, turn).node == (turn % 2 == 0 ? 0 : 2));
  }
  numa_choice const named = choose_node(four_nodes(policy::listed, {0}), 2, 3, 0);
  CHECK((named.node == 2 && !named.is_left_to_linux));
}

TEST_CASE("a node that does not exist is refused by name") {
  CHECK_NOTHROW(four_nodes().require(3));
  CHECK_THROWS_WITH(four_nodes().require(4), doctest::Contains("numa_node is 4"));
  CHECK_THROWS_WITH(four_nodes().require(4), doctest::Contains("0, 1, 2, 3."));
}

// A container may forbid the system call.
TEST_CASE("the thread's policy is read from Linux, and a preference reaches the pages" *
          doctest::skip(syscall(SYS_get_mempolicy, nullptr, nullptr, 0, nullptr, 0) != 0)) {
  std::thread{[] {
    numa_topology const before = numa_topology::of_this_thread();
    int const node = before.nodes.front();
    unsigned long const mask = 1UL << node;
    CHECK(syscall(SYS_set_mempolicy, MPOL_INTERLEAVE, &mask, 64) == 0);
    CHECK(numa_topology::of_this_thread().rule == policy::interleaved);
    syscall(SYS_set_mempolicy, MPOL_BIND | MPOL_F_STATIC_NODES, &mask, 64);
    CHECK(numa_topology::of_this_thread().rule == policy::listed);
    CHECK(numa_topology::of_this_thread().listed_nodes == std::vector{node});

    extent const pages{map_pages_to_pin(4 * MiB, false, node), 4 * MiB};
    int mode = 0;
    syscall(SYS_get_mempolicy, &mode, nullptr, 0, pages.end() - 1, MPOL_F_ADDR);
    CHECK(mode == MPOL_PREFERRED);
    unmap_pages(pages);
  }}.join();
}

TEST_CASE("a host page goes on another node where the driver refuses one that has no CPU") {
  int next_node = 0;
  auto const pages = make_host_pages([&next_node] { return next_node++; }, [] { return false; }, sharing::off);
  auto const page = pages->create(page_source::smallest_page);
  CHECK((page.has_value() && next_node == 2));
  pages->destroy(page.value_or(0), page_source::smallest_page);
  CHECK(make_host_pages([] { return 1; }, [] { return false; }, sharing::off) ==
        nullptr);  // The pool then uses slabs.
}
