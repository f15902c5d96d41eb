// Deliberate mistakes. Each runs in a process of its own, which is expected to be stopped.

#include "../rig/subjects.hpp"

#include <cstdlib>

using namespace rig;

namespace {

/// In the parent, checks that each of `kinds` is stopped with `message`. In a child, gives the one to misuse.
std::shared_ptr<allocator> misused(std::vector<subject> const& kinds, std::string const& prefix,
                                   char const* message) {
  if (in_child()) return kinds.at(std::stoul(std::getenv("SUBJECT"))).make(cudaStreamPerThread);
  for (std::size_t i = 0; i < kinds.size(); ++i) {
    outcome const result = run_in_child(prefix + " SUBJECT=" + std::to_string(i));
    CHECK_MESSAGE((result.status != 0 && result.says(message)), kinds[i].name, ": ", result.output);
  }
  return nullptr;
}

/// A process on a real GPU takes a second to start, and the checks do not depend on the memory.
std::vector<subject> a_few() { return is_simulated() ? subjects() : subjects(pinned | deferred); }

doctest::skip needs_address_sanitizer() { return doctest::skip(!under_address_sanitizer()); }

}  // namespace

TEST_CASE("a debug build names a double free") {
  auto const from = misused(a_few(), "BERTH_DEBUG=on", "double free");
  if (from == nullptr) return;
  void* block = from->allocate(100);
  from->deallocate(block, 100);
  from->deallocate(block, 100);
}

TEST_CASE("a debug build names a free with the wrong size") {
  auto const from = misused(a_few(), "BERTH_DEBUG=on", "wrong size: it was allocated as 100 bytes");
  if (from != nullptr) from->deallocate(from->allocate(100), 101);
}

TEST_CASE("a debug build names a foreign pointer") {
  int local = 0;
  auto const from = misused(a_few(), "BERTH_DEBUG=on", "foreign pointer");
  if (from != nullptr) from->deallocate(&local, sizeof local);
}

TEST_CASE("a debug build names a block that goes to another pool") {
  auto const from = misused(a_few(), "BERTH_DEBUG=on", "it belongs to another pool");
  if (from != nullptr) from->deallocate(subjects(pinned | deferred).front().make(nullptr)->allocate(100), 100);
}

TEST_CASE("AddressSanitizer reports a one-byte overrun inside a pool" * needs_address_sanitizer()) {
  auto const from = misused(subjects(on_host | own_pool), "", "ERROR: AddressSanitizer");
  if (from == nullptr) return;
  block const blocks[] = {{from, 1024}, {from, 1024}};
  static_cast<char volatile*>(blocks[0].get())[1023] = 1;
  static_cast<char volatile*>(blocks[0].get())[1024] = 1;
}

TEST_CASE("AddressSanitizer reports a use after free inside a pool" * needs_address_sanitizer()) {
  auto const from = misused(subjects(on_host), "", "ERROR: AddressSanitizer");
  if (from == nullptr) return;
  block freed{from, 1024};
  freed.free();
  *static_cast<char volatile*>(freed.get()) = 1;
}

TEST_CASE("compute-sanitizer reports an overrun and a use after free inside a pool" *
          doctest::skip(is_simulated() || !has_gpu() || under_compute_sanitizer() != in_child() ||
                        std::system("command -v compute-sanitizer >/dev/null") != 0)) {
  auto const kinds = subjects(0, waits);
  if (!in_child()) {
    outcome const result = run_in_child("compute-sanitizer --destroy-on-device-error kernel --show-backtrace no");
    CHECK_MESSAGE(result.says("ERROR SUMMARY: " + std::to_string(2 * kinds.size()) + " errors"), result.output);
    return;
  }
  stream const on;
  for (subject const& kind : kinds) {
    auto const from = kind.make(on);
    block blocks[] = {{from, 1024}, {from, 1024}};
    write_byte(on, blocks[0].get(), 1023);
    write_byte(on, blocks[0].get(), 1024);
    blocks[1].free();
    write_byte(on, blocks[1].get(), 0);
    on.wait();
  }
}
