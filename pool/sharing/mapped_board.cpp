#include "pool/sharing/mapped_board.hpp"

#include "pool/backing.hpp"

namespace berth::core {
namespace {

constexpr std::size_t board_bytes = page_source::smallest_page;
static_assert(sizeof(protocol::board) <= board_bytes);

}  // namespace

mapped_board::mapped_board(descriptor const& page) : page_{pages_.reserve_addresses(board_bytes), board_bytes} {
  if (page_.start == 0) throw std::bad_alloc{};
  if (auto const failure = failure_of([&] { map_imported(pages_, page_, page); })) {
    pages_.free_addresses(page_);
    std::rethrow_exception(failure);
  }
}

mapped_board::~mapped_board() {
  succeeds([this] {
    pages_.unmap(page_);
    pages_.free_addresses(page_);
  });
}

descriptor mapped_board::make() {
  page_source& pages = shared_host_pages();
  auto const page = pages.create(board_bytes);
  if (!page) throw std::bad_alloc{};
  descriptor exported;
  auto const failure = failure_of([&] { exported = export_page(*page); });
  pages.destroy(*page, board_bytes);
  if (failure) std::rethrow_exception(failure);
  return exported;
}

}  // namespace berth::core
