#include "interface/kinds.hpp"

#include "interface/boundary.hpp"
#include "platform/cuda/placement_table.hpp"
#include "platform/cuda/pointers.hpp"
#include "pool/registry.hpp"

#include <iterator>

namespace berth::core {
namespace {

constexpr kind_facts all_kinds[] = {
    {"cpp", vendor::none, placement::elsewhere},    {"malloc", vendor::none, placement::elsewhere},
    {"cuda", vendor::cuda, placement::device},      {"cuda_async", vendor::cuda, placement::device},
    {"cuda_uva", vendor::cuda, placement::managed}, {"cuda_host", vendor::cuda, placement::pinned},
    {"hip", vendor::hip, placement::device},        {"hip_uva", vendor::hip, placement::managed},
    {"hip_host", vendor::hip, placement::pinned},   {"openmp", vendor::openmp, placement::device}};

template <class Matches>
std::optional<berth_kind> first_kind(Matches matches) {
  auto const* found = std::find_if(std::begin(all_kinds), std::end(all_kinds), matches);
  if (found == std::end(all_kinds)) return std::nullopt;
  return static_cast<berth_kind>(found - all_kinds);
}

std::optional<berth_kind> kind_named(std::string_view text) {
  return first_kind([text](kind_facts const& each) { return spells(text, each.name); });
}

bool hip_runs_on_cuda() { return hip_runtime() != nullptr && hip_runtime()->runs_on_cuda(); }

bool is_available(berth_kind kind) {
  kind_facts const& facts = facts_of(kind);
  if (facts.runtime == vendor::none) return true;
  if (facts.runtime == vendor::cuda) return facts.where != placement::device || has_device();
  return foreign_runtime_of(kind) != nullptr && foreign_runtime_of(kind)->is_available();
}

bool has_property(berth_kind kind, berth_kind_property property) {
  vendor const runtime = facts_of(kind).runtime;
  switch (property) {
    case BERTH_IS_AVAILABLE:
      return is_available(kind);
    case BERTH_IS_HOST_ACCESSIBLE:
      return is_host_accessible(kind);
    case BERTH_IS_CUDA_ACCESSIBLE:
      return runtime == vendor::cuda || (runtime == vendor::hip && hip_runs_on_cuda());
    case BERTH_IS_HIP_ACCESSIBLE:
      return runtime == vendor::hip || (runtime == vendor::cuda && hip_runs_on_cuda());
    case BERTH_IS_OPENMP_ACCESSIBLE:
      return runtime == vendor::openmp ||
             (openmp_runtime() != nullptr && openmp_runtime()->device_is_host() && is_host_accessible(kind));
  }
  throw std::invalid_argument{"berth: " + std::to_string(property) + " is not a berth_kind_property."};
}

/// HIP's NVIDIA platform and OpenMP cannot say which memory is theirs, but berth remembers what it allocated.
std::shared_ptr<pool> foreign_owner_of(void const* pointer) {
  if (hip_runtime() == nullptr && openmp_runtime() == nullptr) return nullptr;
  return pool_registry::owner_of(to_address(pointer), [](memory_source const& source) {
    return kind_named(source.traits().name).has_value();
  });
}

berth_kind kind_of(void const* pointer) {
  if (auto const owner = foreign_owner_of(pointer))
    return kind_named(owner->source().traits().name).value_or(BERTH_KIND_CPP);
  vendor runtime = vendor::cuda;
  placement where = is_driver_inherited() ? placement_table::find(to_address(pointer)) : describe(pointer).where;
  if (where == placement::elsewhere && hip_runtime() != nullptr && !hip_runs_on_cuda()) {
    runtime = vendor::hip;
    where = hip_runtime()->placement_of(pointer);
  }
  return first_kind([=](kind_facts const& each) { return each.runtime == runtime && each.where == where; })
      .value_or(BERTH_KIND_CPP);
}

}  // namespace

kind_facts const& facts_of(berth_kind kind) {
  auto const index = static_cast<std::size_t>(kind);
  if (index < std::size(all_kinds)) return all_kinds[index];
  throw std::invalid_argument{"berth: " + std::to_string(static_cast<int>(kind)) + " is not a memory_kind."};
}

foreign_runtime const* foreign_runtime_of(berth_kind kind) {
  vendor const runtime = facts_of(kind).runtime;
  return runtime == vendor::hip ? hip_runtime() : runtime == vendor::openmp ? openmp_runtime() : nullptr;
}

void require_available(berth_kind kind) {
  if (is_available(kind)) return;
  vendor const runtime = facts_of(kind).runtime;
  std::string cause = "this machine has no GPU that can serve it.";
  if (runtime != vendor::cuda && foreign_runtime_of(kind) == nullptr) {
    cause = runtime == vendor::hip ? "berth was built without HIP. Build it with -Dhip=enabled."
                                   : "berth was built without OpenMP. Build it with -Dopenmp=enabled.";
  }
  throw std::invalid_argument{"berth: memory of kind " + std::string{facts_of(kind).name} +
                              " is not available: " + cause};
}

bool is_host_accessible(berth_kind kind) {
  foreign_runtime const* runtime = foreign_runtime_of(kind);
  return facts_of(kind).where != placement::device || (runtime != nullptr && runtime->device_is_host());
}

int foreign_device_of(void const* pointer) {
  auto const owner = foreign_owner_of(pointer);
  return owner != nullptr ? owner->device_of(to_address(pointer)) : -1;
}

}  // namespace berth::core

using namespace berth::core;

char const* berth_kind_name(berth_kind kind) noexcept {
  return pointer_or_null([&] { return facts_of(kind).name; });
}

berth_status berth_kind_parse(char const* text, size_t length, berth_kind* kind) noexcept {
  return status_of([&] {
    std::string_view const given{text, length};
    if (auto const found = kind_named(given)) {
      required(kind) = *found;
      return;
    }
    std::string names;
    for (kind_facts const& each : all_kinds) names.append(names.empty() ? "" : ", ").append(each.name);
    throw std::invalid_argument{"berth: \"" + std::string{given.substr(0, 100)} +
                                "\" is not a kind of memory. Use one of: " + names + "."};
  });
}

berth_status berth_kind_is(berth_kind kind, berth_kind_property property, bool* answer) noexcept {
  return status_of([&] { required(answer) = has_property(kind, property); });
}

berth_status berth_kind_require(berth_kind kind) noexcept {
  return status_of([&] { require_available(kind); });
}

berth_status berth_kind_of(void const* pointer, berth_kind* kind) noexcept {
  return status_of([&] { required(kind) = kind_of(pointer); });
}

berth_status berth_kind_wait(berth_kind kind) noexcept {
  return status_of([&] {
    if (foreign_runtime const* runtime = foreign_runtime_of(kind)) return runtime->wait(-1);
    if (facts_of(kind).runtime != vendor::cuda || !has_device()) return;
    device_fence::wait_for(all_devices, device_fence::caller::waiting_free);
  });
}
