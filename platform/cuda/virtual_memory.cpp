#include "platform/cuda/virtual_memory.hpp"

#include "platform/cuda/lazy_pages.hpp"
#include "platform/cuda/placement_table.hpp"
#include "platform/os/host_limits.hpp"
#include "platform/os/host_memory_budget.hpp"
#include "platform/os/host_pages.hpp"
#include "platform/os/numa.hpp"

#include <fcntl.h>

#include <algorithm>
#include <cerrno>
#include <mutex>

namespace berth::core {
namespace {

constexpr char const* mapping_memory = "map memory";

// CUDA 12.2 added these, and the library may be built with an older toolkit than the driver's.
constexpr int host_pages_since = 12020;
constexpr int host_numa_location = 3;
constexpr auto host_numa_id_attribute = static_cast<CUdevice_attribute>(134);

CUmemLocation location(int type, int id) noexcept {
  CUmemLocation made{};
  made.type = static_cast<CUmemLocationType>(type);
  made.id = id;
  return made;
}

CUmemAccessDesc grant(CUmemLocation const& to) noexcept { return {to, CU_MEM_ACCESS_FLAGS_PROT_READWRITE}; }

/// Whether the driver does not support a request, as opposed to failing at it.
bool is_refusal(CUresult result) noexcept {
  return result == CUDA_ERROR_INVALID_VALUE || result == CUDA_ERROR_INVALID_DEVICE ||
         result == CUDA_ERROR_NOT_SUPPORTED || result == CUDA_ERROR_NOT_PERMITTED;
}

/// What device pages and host pages have in common.
class driver_pages : public page_source {
 public:
  /// Mapping fails without the `required` grants, but not without the `optional` ones.
  driver_pages(CUmemAllocationProp const& properties, std::vector<CUmemAccessDesc> required,
               std::vector<CUmemAccessDesc> const& optional)
      : properties_(properties), grants_(std::move(required)), required_grants_(grants_.size()) {
    grants_.insert(grants_.end(), optional.begin(), optional.end());
  }

  /// Tries the whole life of a page, since some systems refuse what their attributes promise.
  bool works() {
    std::size_t size = 0;
    if (driver().granularity(&size, &properties_, CU_MEM_ALLOC_GRANULARITY_MINIMUM) != CUDA_SUCCESS) return false;
    if (smallest_page % size != 0) return false;
    if (try_one_page()) return true;
    // Some systems refuse the flag in cuMemCreate, and WSL2 accepts it there but then fails in cuMemSetAccess.
    properties_.allocFlags.gpuDirectRDMACapable = 0;
    return try_one_page();
  }

  address reserve_addresses(std::size_t bytes) final {
    CUdeviceptr start = 0;
    CUresult const result = driver().reserve_addresses(&start, bytes, 0, 0, 0);
    if (is_refusal(result) || !check_allocation(result, mapping_memory)) return 0;
    bool const is_on_device = properties_.location.type == CU_MEM_LOCATION_TYPE_DEVICE;
    placement_table::add({start, bytes}, is_on_device ? placement::device : placement::pinned);
    return start;
  }

  void free_addresses(extent range) final {
    placement_table::remove(range.start);
    check(driver().free_addresses(range.start, range.bytes), "free an address range");
  }

  bool may_fit(std::size_t bytes, context const& owner) final {
    context_scope const scope{owner};
    // Mapping succeeds even after a kernel has killed the context, but this call does not.
    check(driver().free(0), mapping_memory);
    return has_room(bytes);
  }

  std::optional<page_handle> create(std::size_t bytes) override {
    return create_at(properties_.location.id, bytes);
  }

  void destroy(page_handle page, std::size_t /*bytes*/) override {
    check(driver().release_physical(page), "free memory");
  }

  bool map(extent at, page_handle page) override {
    std::lock_guard const lock{mapping_mutex_};
    if (!check_allocation(driver().map(at.start, at.bytes, 0, page, 0), mapping_memory)) return false;
    CUresult const result = open(at);
    if (result != CUDA_SUCCESS) driver().unmap(at.start, at.bytes);
    return check_allocation(result, mapping_memory);
  }

  void unmap(extent at) override {
    std::lock_guard const lock{mapping_mutex_};
    check(driver().unmap(at.start, at.bytes), "unmap memory");
  }

 protected:
  /// If the driver refuses the location, as it does a NUMA node with no CPU, it uses the one that works() has
  /// tried.
  std::optional<page_handle> create_at(int location_id, std::size_t bytes) const {
    page_handle page = 0;
    CUmemAllocationProp properties = properties_;
    properties.location.id = location_id;
    CUresult result = driver().create_physical(&page, bytes, &properties, 0);
    if (is_refusal(result)) result = driver().create_physical(&page, bytes, &properties_, 0);
    return check_allocation(result, mapping_memory) ? std::optional{page} : std::nullopt;
  }

 private:
  /// Called within a context_scope.
  virtual bool has_room(std::size_t bytes) const = 0;

  /// Whether a page that has been mapped is fit for this source's users.
  virtual bool is_usable(address /*page*/) const noexcept { return true; }

  /// Lack of memory is no sign that pages do not work, so it returns true then.
  bool try_one_page() {
    page_handle page = 0;
    CUresult result = driver().create_physical(&page, smallest_page, &properties_, 0);
    if (is_refusal(result)) return false;
    if (!check_allocation(result, mapping_memory)) return true;
    bool is_working = true;
    CUdeviceptr start = 0;
    if (driver().reserve_addresses(&start, smallest_page, 0, 0, 0) == CUDA_SUCCESS) {
      result = driver().map(start, smallest_page, 0, page, 0);
      if (result == CUDA_SUCCESS) {
        result = open({start, smallest_page});
        is_working = result != CUDA_SUCCESS || is_usable(start);
        try_invoke_twice([&] { unmap({start, smallest_page}); });
      }
      is_working = is_working && (result == CUDA_SUCCESS || result == CUDA_ERROR_OUT_OF_MEMORY);
      driver().free_addresses(start, smallest_page);
    }
    try_invoke_twice([&] { driver_pages::destroy(page, smallest_page); });
    return is_working;
  }

  CUresult open(extent at) const {
    auto const give = [at](CUmemAccessDesc const* first, std::size_t count) {
      return driver().set_access(at.start, at.bytes, first, count);
    };
    CUresult const to_all = give(grants_.data(), grants_.size());
    if (to_all == CUDA_SUCCESS || grants_.size() == required_grants_) return to_all;
    // A GPU may have only eight peers. Those in use come first.
    CUresult const result = give(grants_.data(), required_grants_);
    for (bool const in_use : {true, false}) {
      for (std::size_t i = required_grants_; i < grants_.size() && result == CUDA_SUCCESS; ++i) {
        unsigned flags = 0;
        int is_active = 0;
        driver().primary_state(grants_[i].location.id, &flags, &is_active);
        if ((is_active != 0) == in_use) give(&grants_[i], 1);
      }
    }
    return result;
  }

  CUmemAllocationProp properties_;
  std::vector<CUmemAccessDesc> grants_;
  std::size_t required_grants_;
  /// Serializes cuMemMap, cuMemSetAccess and cuMemUnmap on this source's pages: when threads overlap them, cuMemMap
  /// can fail for a page that has several mappings. By measurement, none of these calls waits for the GPU.
  std::mutex mapping_mutex_;
};

class device_pages final : public driver_pages {
 public:
  using driver_pages::driver_pages;

 private:
  // Making pages until the driver refuses would take long, and starve other processes.
  bool has_room(std::size_t bytes) const override {
    if (bytes < GiB) return true;
    std::size_t free_bytes = 0;
    std::size_t total_bytes = 0;
    check(driver().memory_info(&free_bytes, &total_bytes), mapping_memory);
    if (bytes <= free_bytes) return true;
    // An integrated GPU uses the host's memory, and its figure leaves out the page cache that Linux would reclaim.
    return device_attribute(CU_DEVICE_ATTRIBUTE_INTEGRATED, current_device()) != 0 &&
           bytes <= host_memory_available();
  }
};

class host_pages final : public driver_pages {
 public:
  host_pages(CUmemAllocationProp const& properties, std::vector<CUmemAccessDesc> grants,
             std::function<int()> get_next_node, std::function<bool()> trusts_limit)
      : driver_pages(properties, std::move(grants), {}),
        is_shareable_(properties.requestedHandleTypes != CU_MEM_HANDLE_TYPE_NONE),
        get_next_node_(std::move(get_next_node)),
        trusts_limit_(std::move(trusts_limit)) {}

  std::optional<page_handle> create(std::size_t bytes) override {
    host_memory_budget::claim const claim{bytes, trusts_limit_()};
    auto const page = claim.is_granted() ? create_at(get_next_node_(), bytes) : std::nullopt;
    if (page) host_memory_budget::get().add_driver_pages(bytes);
    return page;
  }

  void destroy(page_handle page, std::size_t bytes) override {
    driver_pages::destroy(page, bytes);
    host_memory_budget::get().remove_driver_pages(bytes);
  }

 private:
  bool has_room(std::size_t bytes) const override {
    return host_memory_budget::claim{bytes, trusts_limit_()}.is_granted();
  }

  // Slabs always allow direct I/O, but a shareable pool cannot use them.
  bool is_usable(address page) const noexcept override { return is_shareable_ || allows_direct_io(page); }

  bool is_shareable_;
  std::function<int()> get_next_node_;
  std::function<bool()> trusts_limit_;
};

CUmemAllocationProp pinned_at(CUmemLocation const& place, sharing mode) noexcept {
  CUmemAllocationProp properties{};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location = place;
  if (mode == sharing::on) properties.requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
  return properties;
}

bool knows_host_nodes() {
  int version = 0;
  check(driver().version(&version), "read the driver's version");
  return version >= host_pages_since;
}

std::unique_ptr<page_source> if_working(std::unique_ptr<driver_pages> pages) {
  return pages->works() ? std::move(pages) : nullptr;
}

}  // namespace

std::unique_ptr<page_source> make_device_pages(int device, device_set users, sharing mode) {
  if (device_attribute(CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, device) == 0) return nullptr;
  CUmemAllocationProp properties = pinned_at(location(CU_MEM_LOCATION_TYPE_DEVICE, device), mode);
  properties.allocFlags.gpuDirectRDMACapable =
      device_attribute(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED, device) != 0 ? 1 : 0;
  std::vector<CUmemAccessDesc> peers;
  for (int each = 0; each < driver().devices; ++each) {
    if (each == device || !users[static_cast<std::size_t>(each)]) continue;
    peers.push_back(grant(location(CU_MEM_LOCATION_TYPE_DEVICE, each)));
  }
  return if_working(std::make_unique<device_pages>(properties, std::vector{grant(properties.location)}, peers));
}

std::unique_ptr<page_source> make_host_pages(std::function<int()> next_node, std::function<bool()> trusts_limit,
                                             sharing mode) {
  if (!knows_host_nodes() || !every_device_has(CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED)) {
    return nullptr;
  }
  CUmemAllocationProp const properties = pinned_at(location(host_numa_location, next_node()), mode);
  std::vector<CUmemAccessDesc> everyone{grant(properties.location)};
  for (int each = 0; each < driver().devices; ++each) {
    everyone.push_back(grant(location(CU_MEM_LOCATION_TYPE_DEVICE, each)));
  }
  return if_working(
      std::make_unique<host_pages>(properties, everyone, std::move(next_node), std::move(trusts_limit)));
}

page_source& shared_host_pages() {
  page_source* const pages = per_process<lazy_pages>().get([] {
    auto const near = [] {
      return choose_node(numa_topology::of_this_thread(), {}, node_of_device(any_device_in_use()), 0).node;
    };
    return make_host_pages(near, [] { return true; }, sharing::on);
  });
  if (pages == nullptr) throw_cannot_share();
  return *pages;
}

void throw_cannot_share() {
  throw_cuda_error(CUDA_ERROR_NOT_SUPPORTED,
                   "share memory between processes: that takes virtual memory management and CUDA 12.2's driver");
}

int node_of_device(int device) {
  return knows_host_nodes() ? device_attribute(host_numa_id_attribute, device) : -1;
}

descriptor export_page(page_source::page_handle page) {
  int number = -1;
  check(driver().export_physical(&number, page, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0),
        "export a page to another process");
  fcntl(number, F_SETFD, FD_CLOEXEC);
  return descriptor{number};
}

void map_imported(page_source& pages, extent at, descriptor const& page) {
  page_source::page_handle handle = 0;
  void* const number = to_pointer(static_cast<address>(page.number()));
  check(driver().import_physical(&handle, number, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR),
        "import another process's page");
  auto const release = [](page_source::page_handle const* held) { driver().release_physical(*held); };
  std::unique_ptr<page_source::page_handle, decltype(release)> const owner{&handle, release};
  if (!pages.map(at, handle)) throw std::bad_alloc{};
  if (dynamic_cast<host_pages*>(&pages) != nullptr && !is_readable(at.start)) {
    pages.unmap(at);
    throw_system_error(EBADMSG, "import another process's page: expected host memory, but the host cannot read it");
  }
}

}  // namespace berth::core
