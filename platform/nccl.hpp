#pragma once

// Unless NCCL_GRAPH_REGISTER is 0, NCCL registers the buffers of each collective that a graph captures, without
// being asked, and keeps the registration as long as the graph.

namespace berth::core {

/// Whether NCCL would register only the first page of a block, as it does before 2.28.3. It may take the dynamic
/// linker's lock, and so needs the pool unlocked.
bool nccl_needs_slabs();

/// Whether NCCL may hold such registrations now, so that no address of a live block may get another page.
bool nccl_may_hold_registrations();

}  // namespace berth::core
