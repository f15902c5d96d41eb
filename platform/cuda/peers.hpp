#pragma once

#include "platform/cuda/context.hpp"

namespace berth::core {

/// `owner` and the devices that can reach its memory.
device_set devices_reaching(int owner);

/// Does what cudaDeviceEnablePeerAccess does, once for each pair of contexts. A refusal is no error: a GPU may
/// have only eight peers, and one too many must not fail an allocation.
void enable_peer_access(context const& peer, context const& owner);

}  // namespace berth::core
