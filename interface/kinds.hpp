#pragma once

#include "platform/errors.hpp"
#include "platform/foreign_runtime.hpp"

#include <berth/berth.h>

namespace berth::core {

struct kind_facts {
  char const* name;
  vendor runtime;
  placement where;
};

/// Throws std::invalid_argument for a number that is no kind.
kind_facts const& facts_of(berth_kind kind);

/// Null for CUDA and the host, and where it was not built in.
foreign_runtime const* foreign_runtime_of(berth_kind kind);

/// Throws std::invalid_argument unless this program can use the kind on this machine.
void require_available(berth_kind kind);

bool is_host_accessible(berth_kind kind);

/// The device of a block that berth allocated with HIP or OpenMP, or else a negative number.
int foreign_device_of(void const* pointer);

}  // namespace berth::core
