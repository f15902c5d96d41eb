#pragma once

#include "cuda_objects.hpp"

#include <berth/pool_options.hpp>
#include <berth/pool_statistics.hpp>

#include <functional>
#include <memory>

namespace rig {

/// An allocator of bytes, with its type erased so that one compiled test can try them all.
class allocator {
 public:
  virtual ~allocator() = default;

  virtual void* allocate(std::size_t bytes) = 0;
  virtual void deallocate(void* block, std::size_t bytes) = 0;
  /// The same pool on another stream.
  virtual std::shared_ptr<allocator> on(cudaStream_t stream) const = 0;

  // For subjects that have a pool.
  virtual berth::pool_statistics statistics() const = 0;
  virtual void trim() const = 0;
  virtual void validate() const = 0;
  virtual void set_limit(std::size_t bytes) const = 0;
};

enum trait : unsigned {
  on_host = 1,  ///< The host can touch its memory.
  on_gpu_only = 2,
  managed = 4,    ///< Tests must keep it small.
  waits = 8,      ///< Its free waits for the device.
  deferred = 16,  ///< Its free is safe from work on any stream, and makes no CUDA call.
  ordered = 32,   ///< Its free is in the order of a stream.
  own_pool = 64,  ///< Each make() gives it a new pool, with the options.
  pinned = 128,
};

struct subject {
  std::string name;
  unsigned traits;
  std::function<std::shared_ptr<allocator>(cudaStream_t, berth::pool_options const&)> factory;

  bool is(unsigned all) const { return (traits & all) == all; }
  std::shared_ptr<allocator> make(cudaStream_t stream, berth::pool_options const& options = {}) const {
    return factory(stream, options);
  }
};

/// The allocators, adaptors and faces that have all of `wanted`, none of `unwanted`, and work on this machine.
std::vector<subject> subjects(unsigned wanted = 0, unsigned unwanted = 0);

/// One block, freed with this object.
class block {
 public:
  block(std::shared_ptr<allocator> from, std::size_t bytes)
      : bytes(bytes), from_(std::move(from)), start_(from_->allocate(bytes)) {}
  block(block&& other) noexcept : bytes(other.bytes), from_(std::move(other.from_)), start_(other.start_) {}
  block& operator=(block&&) = delete;
  ~block() { free(); }

  void* get() const { return start_; }
  void free() {
    if (from_ != nullptr) std::exchange(from_, nullptr)->deallocate(start_, bytes);
  }

  void stamp(cudaStream_t on, std::uint32_t value) const { rig::stamp(on, start_, bytes, value); }
  void verify(cudaStream_t on, std::uint32_t value) const { rig::verify(on, start_, bytes, value); }

  /// Stamps it as a container's first write would: from the host if possible.
  void fill(subject const& kind, cudaStream_t on, std::uint32_t value) const {
    kind.is(on_host) ? stamp_from_host(start_, bytes, value) : stamp(on, value);
  }

  /// Queues work that needs the block for a while, and that notices if anyone else writes it meanwhile.
  void keep_busy(cudaStream_t on, std::uint32_t value) const {
    stamp(on, value);
    delay(on);
    verify(on, value);
  }

  bool overlaps(void const* other, std::size_t other_bytes) const {
    auto const mine = reinterpret_cast<std::uintptr_t>(start_);
    auto const theirs = reinterpret_cast<std::uintptr_t>(other);
    return mine < theirs + other_bytes && theirs < mine + bytes;
  }

  std::size_t const bytes;

 private:
  std::shared_ptr<allocator> from_;
  void* start_;
};

/// Under a memory checker each block has a red zone, so sizes are not exact.
inline bool has_red_zones() { return under_address_sanitizer() || under_compute_sanitizer(); }

/// Room for blocks of `bytes` in all.
inline berth::pool_options limited_to(std::size_t bytes) {
  berth::pool_options options;
  options.limit = has_red_zones() ? bytes + bytes / 8 + 4 * KiB : bytes;
  return options;
}

}  // namespace rig

/// Runs the statement that follows for each subject, with its name in any failure.
#define FOR_EACH_SUBJECT(kind, ...)                           \
  for (rig::subject const& kind : rig::subjects(__VA_ARGS__)) \
    if (auto const named = doctest::detail::MakeContextScope([&](std::ostream* out) { *out << (kind).name; }); true)
