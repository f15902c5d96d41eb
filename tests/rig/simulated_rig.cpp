// The simulator sees every overlap of two uses, so a stamp need only mark the start of a block.

#include "../simulator/machine.hpp"
#include "rig.hpp"

namespace {

/// A device is not instrumented, so it may use a block that has been freed and poisoned.
[[gnu::no_sanitize_address]] std::uint32_t exchange_word(char* at, std::uint32_t value) {
  auto* word = reinterpret_cast<std::uint32_t volatile*>(at);
  std::uint32_t const before = *word;
  *word = value;
  return before;
}

}  // namespace

bool rig::is_simulated() { return true; }
bool rig::has_gpu() { return true; }

void rig::delay(cudaStream_t stream, int /*microseconds*/) {
  simulator::queue(stream, nullptr, 0, [](char* /*view*/) {});
}

void rig::launch_programmatic(cudaStream_t stream) { simulator::queue_programmatic(stream); }

bool rig::can_create(context_kind /*kind*/) { return true; }
rig::extra_context::extra_context(context_kind kind) { simulator::push_new_context(kind == context_kind::green); }
rig::extra_context::~extra_context() { simulator::pop_context(); }

bool rig::is_busy(cudaStream_t stream) { return simulator::has_pending_work(stream); }
void rig::let_run(cudaStream_t stream, std::size_t steps) { simulator::advance(stream, steps); }

void rig::stamp(cudaStream_t stream, void* block, std::size_t bytes, std::uint32_t value) {
  simulator::queue(stream, block, bytes, [value](char* view) { exchange_word(view, value); });
}

void rig::verify(cudaStream_t stream, void const* block, std::size_t bytes, std::uint32_t value) {
  simulator::queue(stream, block, bytes, [value](char* view) {
    if (exchange_word(view, value) != value) simulator::fault("a block lost its stamp");
  });
}

void rig::write_byte(cudaStream_t stream, void* block, std::size_t offset) {
  simulator::queue(stream, static_cast<char*>(block) + offset, 1, [](char* view) { *view = 1; });
}

void rig::stamp_from_host(void* block, std::size_t bytes, std::uint32_t value) {
  simulator::touch_from_host(block, bytes);
  *static_cast<std::uint32_t*>(block) = value;
}

std::vector<std::string> rig::take_faults() { return simulator::take_faults(); }

rig::no_waiting::no_waiting(bool applies) {
  if (applies) simulator::forbid_waits();
}

rig::no_waiting::~no_waiting() { simulator::allow_waits(); }

void rig::crash_a_kernel() {
  cudaFree(nullptr);
  simulator::kill_context();
}

void rig::reset_device() { REQUIRE_CUDA(cudaDeviceReset()); }
