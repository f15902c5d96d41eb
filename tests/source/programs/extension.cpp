#include <berth/pinned_pool.hpp>

extern "C" void* hold_pinned_bytes(int bytes) { return berth::pinned_pool::get_default().allocate_sync(bytes); }
