#pragma once

#include <berth/detail/owners/location.hpp>
#include <berth/pinned_allocator.hpp>
#include <berth/stream_ordered.hpp>

#include <algorithm>
#include <cstddef>
#include <memory>

// How values reach a device, and come from one, without a kernel.

namespace berth::detail {

/// Storage for elements that are never destroyed.
template <class Allocator>
class scratch {
 public:
  scratch(Allocator const& allocator, std::size_t count)
      : allocator_(allocator), count_(count), block_(allocator_.allocate(count)) {}
  scratch(scratch const&) = delete;
  scratch& operator=(scratch const&) = delete;
  ~scratch() { allocator_.deallocate(block_, count_); }

  typename Allocator::value_type* get() const noexcept { return raw(block_); }

 private:
  Allocator allocator_;
  std::size_t count_;
  typename std::allocator_traits<Allocator>::pointer block_;
};

template <class T>
inline constexpr std::size_t elements_per_piece = std::max<std::size_t>(1, (std::size_t{4} << 20) / sizeof(T));

/// Fills a device's array piece by piece: write(buffer, offset, count) puts the bytes of each in host memory.
/// On CUDA the buffers are pinned and in the stream's order, so nothing waits and a capture keeps them.
template <class T, class Write>
void upload(location const& where, T* to, std::size_t count, Write write) {
  for (std::size_t done = 0; done < count; done += elements_per_piece<T>) {
    std::size_t const piece = std::min(elements_per_piece<T>, count - done);
    if (where.is_cuda()) {
      scratch const buffer{stream_ordered<pinned_allocator<T>>{where.stream}, piece};
      write(buffer.get(), done, piece);
      check(berth_stream_copy(where.stream, to + done, buffer.get(), piece * sizeof(T)));
    } else {
      scratch const buffer{std::allocator<T>{}, piece};
      write(buffer.get(), done, piece);
      check(berth_copy(to + done, to_c(where.kind), nullptr, buffer.get(), BERTH_KIND_CPP, nullptr,
                       piece * sizeof(T)));
    }
  }
}

/// Calls read(values, offset, count) on pieces of an array, as the host can see them.
template <class U, class Read>
void download(location const& where, memory_kind kind, U const* from, std::size_t count, Read read) {
  if (host_accessible(kind)) return read(from, std::size_t{0}, count);
  scratch const buffer{std::allocator<U>{}, std::min(elements_per_piece<U>, count)};
  for (std::size_t done = 0; done < count; done += elements_per_piece<U>) {
    std::size_t const piece = std::min(elements_per_piece<U>, count - done);
    check(berth_copy(buffer.get(), BERTH_KIND_CPP, nullptr, from + done, to_c(kind),
                     where.is_ordered ? where.stream : nullptr, piece * sizeof(U)));
    read(static_cast<U const*>(buffer.get()), done, piece);
  }
}

}  // namespace berth::detail
