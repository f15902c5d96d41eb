// The driver's calls for memory.

#include "machine.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <utility>

namespace simulator {
namespace {

constexpr std::size_t page = std::size_t{2} << 20;
constexpr int most_peers = 8;

char* reserve(std::size_t bytes, int protection, int sharing = MAP_PRIVATE) {
  return static_cast<char*>(mmap(nullptr, bytes, protection, sharing | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
}

char* pointer(CUdeviceptr address) { return reinterpret_cast<char*>(address); }
bool lacks(CUdevice_attribute attribute) { return is_listed("SIMULATED_WITHOUT", std::to_string(attribute)); }

bool are_peers(int a, int b) { return a != b && std::max(a, b) < the_machine().peer_count; }

/// The range that holds an address, or else the end.
auto range_at(char const* address) {
  auto& ranges = the_machine().ranges;
  auto found = ranges.upper_bound(address);
  if (found == ranges.begin()) return ranges.end();
  --found;
  return address < found->first + found->second.memory->bytes ? found : ranges.end();
}

/// Null where it would not fit.
std::shared_ptr<storage> make_storage(std::size_t bytes, int device, char* borrowed) {
  machine& all = the_machine();
  std::size_t& account = device >= 0 ? all.devices.at(static_cast<std::size_t>(device)).used_bytes : all.host_bytes;
  if (account + bytes > (device >= 0 ? all.device_capacity : all.host_capacity)) {
    allow_waits();
    return nullptr;
  }
  return std::make_shared<storage>(bytes, account, borrowed, device < 0);
}

void remove_range(std::map<char const*, range>::iterator leaving) {
  machine& all = the_machine();
  auto* const start = const_cast<char*>(leaving->first);
  std::size_t const bytes = leaving->second.memory->bytes;
  auto const what = leaving->second.what;
  if (!all.by_address.use(start, bytes, nullptr)) fault("memory was released while work still uses it");
  bool const is_on_host = leaving->second.memory->is_on_host;
  all.ranges.erase(leaving);
  all.advice.erase(all.advice.lower_bound({start, 0}), all.advice.lower_bound({start + bytes, 0}));
  if (what == range::kind::registered) return;
  constexpr int afresh = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED;
  if (is_on_host && mmap(start, bytes, PROT_NONE, afresh, -1, 0) == MAP_FAILED) std::abort();
  if (what == range::kind::mapped) return;
  all.freed_addresses.emplace_front(start, bytes);
  if (all.freed_addresses.size() <= 64) return;
  munmap(all.freed_addresses.back().first, all.freed_addresses.back().second);
  all.freed_addresses.pop_back();
}

CUresult may_allocate() {
  if (context_status() != CUDA_SUCCESS) return context_status();
  return allows_unsafe_call() ? CUDA_SUCCESS : CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
}

template <range::kind What, class Address, class... Flags>
CUresult allocate(Address* address, std::size_t bytes, Flags... /*flags*/) {
  void* start = nullptr;
  CUresult const result = allocate_range(&start, bytes, What);
  *address = reinterpret_cast<Address>(start);
  return result;
}

CUresult free_device(CUdeviceptr address) {
  return address == 0 ? may_allocate() : free_range(pointer(address), {range::kind::device, range::kind::managed});
}

template <range::kind What>
CUresult free_host(void* start) {
  return free_range(start, {What});
}

CUresult reserve_addresses(CUdeviceptr* start, std::size_t bytes, std::size_t /*alignment*/, CUdeviceptr /*wanted*/,
                           unsigned long long /*flags*/) {
  if (bytes >= std::size_t{32} << 30 && is_listed("SIMULATED_REFUSES", "large_ranges"))
    return CUDA_ERROR_OUT_OF_MEMORY;
  char* const loose = reserve(bytes + page, PROT_NONE);
  if (loose == MAP_FAILED) return CUDA_ERROR_OUT_OF_MEMORY;
  std::size_t const slack = page - reinterpret_cast<CUdeviceptr>(loose) % page;
  munmap(loose, slack);
  if (slack != page) munmap(loose + slack + bytes, page - slack);
  *start = reinterpret_cast<CUdeviceptr>(loose + slack);
  return CUDA_SUCCESS;
}

CUresult free_addresses(CUdeviceptr start, std::size_t bytes) {
  auto const next = the_machine().ranges.lower_bound(pointer(start));
  if (next != the_machine().ranges.end() && next->first < pointer(start + bytes))
    fault("addresses were freed while mapped");
  munmap(pointer(start), bytes);
  return CUDA_SUCCESS;
}

CUresult granularity(std::size_t* bytes, CUmemAllocationProp const* /*of*/,
                     CUmemAllocationGranularity_flags /*flags*/) {
  *bytes = page;
  return CUDA_SUCCESS;
}

CUresult create(CUmemGenericAllocationHandle* handle, std::size_t bytes, CUmemAllocationProp const* wanted,
                unsigned long long /*flags*/) {
  if (bytes == 0 || bytes % page != 0) return CUDA_ERROR_INVALID_VALUE;
  bool const is_on_host = wanted->location.type != CU_MEM_LOCATION_TYPE_DEVICE;
  if (is_on_host && is_listed("SIMULATED_REFUSES", "host_pages")) return CUDA_ERROR_NOT_SUPPORTED;
  if (is_on_host && wanted->location.id != 0) return CUDA_ERROR_INVALID_VALUE;  // Only NUMA node 0 has CPUs.
  if (wanted->allocFlags.gpuDirectRDMACapable != 0 && is_listed("SIMULATED_REFUSES", "rdma"))
    return CUDA_ERROR_INVALID_DEVICE;
  auto memory = make_storage(bytes, is_on_host ? -1 : wanted->location.id, nullptr);
  if (memory == nullptr) return CUDA_ERROR_OUT_OF_MEMORY;
  memory->is_rdma_capable = wanted->allocFlags.gpuDirectRDMACapable != 0;
  if (wanted->requestedHandleTypes != CU_MEM_HANDLE_TYPE_NONE) memory->keep_in_file(wanted->location.id);
  *handle = ++the_machine().last_id * most_devices + static_cast<unsigned>(wanted->location.id);
  the_machine().handles[*handle] = memory;
  return CUDA_SUCCESS;
}

CUresult export_handle(void* file, CUmemGenericAllocationHandle handle, CUmemAllocationHandleType /*type*/,
                       unsigned long long /*flags*/) {
  auto const found = the_machine().handles.find(handle);
  if (found == the_machine().handles.end() || found->second->file() < 0) return CUDA_ERROR_INVALID_VALUE;
  int const copy = *static_cast<int*>(file) = fcntl(found->second->file(), F_DUPFD_CLOEXEC, 0);
  return copy >= 0 ? CUDA_SUCCESS : CUDA_ERROR_OPERATING_SYSTEM;
}

CUresult import_handle(CUmemGenericAllocationHandle* handle, void* file, CUmemAllocationHandleType /*type*/) {
  int const number = static_cast<int>(reinterpret_cast<std::intptr_t>(file));
  auto const size = lseek(number, 0, SEEK_END);
  if (size < static_cast<off_t>(page)) return CUDA_ERROR_INVALID_VALUE;
  auto const place = static_cast<std::size_t>(size) % page;
  auto memory = std::make_shared<storage>(static_cast<std::size_t>(size) - place, the_machine().imported_bytes,
                                          nullptr, place == most_devices);
  memory->keep_in_file(0, number);
  the_machine().handles[*handle = ++the_machine().last_id * most_devices + place % most_devices] = memory;
  return CUDA_SUCCESS;
}

CUresult device_uuid(CUuuid* uuid, CUdevice device) {
  *uuid = {{static_cast<char>(device + 1)}};
  return CUDA_SUCCESS;
}

CUresult retain(CUmemGenericAllocationHandle* handle, void* address) {
  auto const found = range_at(static_cast<char*>(address));
  if (found == the_machine().ranges.end() || found->second.what != range::kind::mapped)
    return CUDA_ERROR_INVALID_VALUE;
  the_machine().handles[*handle = ++the_machine().last_id * most_devices] = found->second.memory;
  return CUDA_SUCCESS;
}

CUresult release(CUmemGenericAllocationHandle handle) {
  if (the_machine().handles.erase(handle) == 0) fault("a released handle was released again");
  return CUDA_SUCCESS;
}

CUresult map(CUdeviceptr start, std::size_t bytes, std::size_t /*offset*/, CUmemGenericAllocationHandle handle,
             unsigned long long /*flags*/) {
  machine& all = the_machine();
  auto const memory = all.handles.find(handle);
  auto const next = all.ranges.lower_bound(pointer(start));
  bool const is_taken = range_at(pointer(start)) != all.ranges.end() ||
                        (next != all.ranges.end() && next->first < pointer(start + bytes));
  if (memory == all.handles.end() || memory->second->bytes != bytes || start % page != 0 || is_taken) {
    return fault("a mapping is invalid"), CUDA_ERROR_INVALID_VALUE;
  }
  if (memory->second->is_broken) {
    ++all.broken_mapping_count;
    return CUDA_ERROR_UNKNOWN;
  }
  // With an old size of zero, mremap maps the same pages once more. A page that refuses direct I/O stays
  // inaccessible, which is the only way in which a process can make the kernel refuse it.
  if (memory->second->is_on_host && !is_listed("SIMULATED_REFUSES", "direct_io") &&
      mremap(memory->second->data(), 0, bytes, MREMAP_MAYMOVE | MREMAP_FIXED, pointer(start)) == MAP_FAILED) {
    std::abort();
  }
  auto const [before, is_first] = all.last_mapped.try_emplace(pointer(start), memory->second);
  if (!is_first && std::exchange(before->second, memory->second).lock() != memory->second) ++all.replaced_pages;
  all.ranges[pointer(start)] = {range::kind::mapped, static_cast<int>(handle % most_devices), 0, memory->second};
  return CUDA_SUCCESS;
}

CUresult unmap(CUdeviceptr start, std::size_t bytes) {
  auto const found = the_machine().ranges.find(pointer(start));
  if (found == the_machine().ranges.end() || found->second.memory->bytes != bytes) {
    return fault("what was unmapped is not one whole mapping"), CUDA_ERROR_INVALID_VALUE;
  }
  remove_range(found);
  return CUDA_SUCCESS;
}

CUresult set_access(CUdeviceptr start, std::size_t bytes, CUmemAccessDesc const* grants, std::size_t count) {
  for (char const* at = pointer(start); at < pointer(start + bytes);) {
    auto const found = the_machine().ranges.find(at);
    if (found == the_machine().ranges.end()) return fault("access was set on a hole"), CUDA_ERROR_INVALID_VALUE;
    if (found->second.memory->is_rdma_capable && is_listed("SIMULATED_REFUSES", "rdma_access"))
      return CUDA_ERROR_NOT_READY;
    for (auto const* each = grants; each != grants + count; ++each) {
      if (each->location.type != CU_MEM_LOCATION_TYPE_DEVICE) continue;
      int const user = each->location.id;
      unsigned const users = found->second.accessible_from | 1U << user;
      if (!found->second.memory->is_on_host) {
        if (user != found->second.device && !are_peers(user, found->second.device))
          return CUDA_ERROR_INVALID_DEVICE;
        if (count > most_peers + 1 || __builtin_popcount(users) > most_peers + 1) return CUDA_ERROR_TOO_MANY_PEERS;
      }
      found->second.accessible_from = users;
    }
    at += found->second.memory->bytes;
  }
  return CUDA_SUCCESS;
}

/// Two calls that overlap on one physical allocation leave it unable to be mapped again. The machine's lock is
/// released within each call, as the driver's is, so that they can overlap.
template <class Call>
CUresult call_on_page(std::shared_ptr<storage> const& memory, std::unique_lock<std::recursive_mutex>& lock,
                      Call call) {
  if (memory == nullptr) return call();
  if (++memory->mapping_call_count > 1) {
    fault("two threads mapped or unmapped one page at the same time");
    memory->is_broken = true;
  }
  lock.unlock();
  std::this_thread::sleep_for(std::chrono::microseconds{setting("SIMULATED_MAPPING_MICROSECONDS", 0)});
  lock.lock();
  --memory->mapping_call_count;
  return call();
}

CUresult map_concurrently(CUdeviceptr start, std::size_t bytes, std::size_t offset,
                          CUmemGenericAllocationHandle handle, unsigned long long flags) {
  std::unique_lock lock{the_machine().mutex};
  auto const entry = the_machine().handles.find(handle);
  auto const memory = entry != the_machine().handles.end() ? entry->second : nullptr;
  return call_on_page(memory, lock, [&] { return map(start, bytes, offset, handle, flags); });
}

CUresult unmap_concurrently(CUdeviceptr start, std::size_t bytes) {
  std::unique_lock lock{the_machine().mutex};
  auto const entry = range_at(pointer(start));
  auto const memory = entry != the_machine().ranges.end() ? entry->second.memory : nullptr;
  return call_on_page(memory, lock, [&] { return unmap(start, bytes); });
}

CUresult memory_info(std::size_t* free, std::size_t* total) {
  if (context_status() != CUDA_SUCCESS) return context_status();
  allow_waits();  // The caller may now find that memory is short.
  *total = the_machine().device_capacity;
  *free = *total - std::min(*total, this_thread.current()->used_bytes);
  if (setting("SIMULATED_INTEGRATED", 0) != 0) *free /= 64;  // The rest is page cache.
  return CUDA_SUCCESS;
}

CUresult total_memory(std::size_t* bytes, CUdevice /*device*/) {
  *bytes = the_machine().device_capacity;
  return CUDA_SUCCESS;
}

CUresult can_access_peer(int* can, CUdevice from, CUdevice to) {
  if (std::min(from, to) < 0 || std::max(from, to) >= the_machine().device_count) return CUDA_ERROR_INVALID_DEVICE;
  *can = are_peers(from, to) ? 1 : 0;
  return CUDA_SUCCESS;
}

CUresult device_attribute(int* value, CUdevice_attribute which, CUdevice /*device*/) {
  constexpr int host_numa_id = 134;
  *value = which == host_numa_id ? (lacks(which) ? -1 : 0) : lacks(which) ? 0 : 1;
  if (which == CU_DEVICE_ATTRIBUTE_INTEGRATED) *value = setting("SIMULATED_INTEGRATED", 0);
  return CUDA_SUCCESS;
}

CUresult pointer_attributes(unsigned count, CUpointer_attribute* questions, void** answers, CUdeviceptr address) {
  auto const found = range_at(pointer(address));
  for (unsigned i = 0; i < count && found != the_machine().ranges.end(); ++i) {
    auto const what = found->second.what;
    auto const answer = [&](auto value) { std::memcpy(answers[i], &value, sizeof value); };
    bool const on_host = what == range::kind::registered || what == range::kind::driver_pinned ||
                         (what == range::kind::mapped && found->second.memory->is_on_host);
    if (questions[i] == CU_POINTER_ATTRIBUTE_MEMORY_TYPE)
      answer(on_host ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE);
    if (questions[i] == CU_POINTER_ATTRIBUTE_IS_MANAGED) answer(what == range::kind::managed);
    if (questions[i] == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL) answer(found->second.device);
    if (questions[i] == CU_POINTER_ATTRIBUTE_RANGE_START_ADDR) answer(reinterpret_cast<CUdeviceptr>(found->first));
    if (questions[i] == CU_POINTER_ATTRIBUTE_RANGE_SIZE) answer(found->second.memory->bytes);
  }
  return CUDA_SUCCESS;
}

template <class... Rest>
CUresult hint(CUdeviceptr start, std::size_t bytes, Rest... /*rest*/) {
  if (context_status() != CUDA_SUCCESS) return context_status();
  auto const found = range_at(pointer(start + bytes - 1));
  return found != the_machine().ranges.end() && found->second.what == range::kind::managed
             ? CUDA_SUCCESS
             : CUDA_ERROR_INVALID_VALUE;
}

CUresult advise(CUdeviceptr start, std::size_t bytes, CUmem_advise advice, CUdevice /*device*/) {
  if (CUresult const status = hint(start, bytes)) return status;
  auto const host_page = static_cast<std::size_t>(getpagesize());
  bool const sets = advice % 2 == 1;  // Each kind is followed by the one that withdraws it.
  for (CUdeviceptr at = start / host_page * host_page; at < start + bytes; at += host_page) {
    if (sets) the_machine().advice.emplace(pointer(at), advice);
    if (!sets) the_machine().advice.erase({pointer(at), advice - 1});
  }
  return CUDA_SUCCESS;
}

CUresult copy_between_devices(CUdeviceptr to, CUcontext /*to_context*/, CUdeviceptr from,
                              CUcontext /*from_context*/, std::size_t bytes, CUstream handle) {
  return copy(to, from, bytes, handle, operation::kind::copy_between_devices);
}

/// A device is not instrumented, so it may read a block that has been freed and poisoned.
[[gnu::no_sanitize_address]] void move_bytes(char volatile* to, char const volatile* from, std::size_t bytes) {
  std::size_t offset = 0;
  bool const is_aligned = (reinterpret_cast<std::uintptr_t>(to) | reinterpret_cast<std::uintptr_t>(from)) % 8 == 0;
  for (; is_aligned && offset + 8 <= bytes; offset += 8)
    *reinterpret_cast<std::uint64_t volatile*>(to + offset) =
        *reinterpret_cast<std::uint64_t const volatile*>(from + offset);
  for (; offset < bytes; ++offset) to[offset] = from[offset];
}

}  // namespace

storage::storage(std::size_t bytes, std::size_t& account, char* borrowed, bool is_on_host)
    : bytes(bytes), is_on_host(is_on_host), account_(account), data_(borrowed), is_borrowed_(borrowed != nullptr) {
  account_ += bytes > 1 ? bytes : 0;
  if (is_borrowed_) the_machine().host_slab_bytes += bytes;
}

storage::~storage() {
  account_ -= bytes > 1 ? bytes : 0;
  if (is_borrowed_) the_machine().host_slab_bytes -= bytes;
  if (!is_borrowed_ && data_ != nullptr) munmap(data_, bytes);
  if (file_ >= 0) close(file_);
}

void storage::keep_in_file(int device, int given) {
  if (given < 0) {
    given = file_ = memfd_create("page", MFD_CLOEXEC);
    if (ftruncate(file_, static_cast<off_t>(bytes) + (is_on_host ? most_devices : device)) != 0) std::abort();
  }
  data_ = static_cast<char*>(mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, given, 0));
}

char* storage::data() {
  if (data_ == nullptr) data_ = reserve(bytes, PROT_READ | PROT_WRITE, is_on_host ? MAP_SHARED : MAP_PRIVATE);
  return data_;
}

void for_each_piece(char const* start, std::size_t bytes, std::function<void(char*, std::size_t)> const& visit) {
  for (char const* const end = start + bytes; start < end;) {
    auto const found = range_at(start);
    if (found == the_machine().ranges.end())
      return visit(const_cast<char*>(start), static_cast<std::size_t>(end - start));
    char const* const stop = std::min(end, found->first + found->second.memory->bytes);
    visit(found->second.memory->data() + (start - found->first), static_cast<std::size_t>(stop - start));
    start = stop;
  }
}

bool is_accessible(char const* start, std::size_t bytes, int device, operation::kind by) {
  for (char const* at = start; at < start + bytes;) {
    auto const found = range_at(at);
    if (found == the_machine().ranges.end()) return false;
    unsigned const peers = the_machine().devices.at(static_cast<std::size_t>(device)).enabled_peers;
    bool const is_enabled = found->second.what == range::kind::device && (peers >> found->second.device & 1U) != 0;
    // A copy goes through the host if need be, but plain cudaMemcpy cannot do that for mapped memory.
    bool const is_staged = by == operation::kind::copy_between_devices ||
                           (by == operation::kind::copy && found->second.what != range::kind::mapped);
    if (!is_enabled && !is_staged && (found->second.accessible_from >> device & 1U) == 0) return false;
    if (at != start && found->second.what != range::kind::mapped) return false;  // Only mappings may be spanned.
    at = found->first + found->second.memory->bytes;
  }
  return true;
}

void release_memory_of(int device) {
  auto& ranges = the_machine().ranges;
  for (auto each = ranges.begin(); each != ranges.end();) {
    auto const here = each++;
    if (here->second.device == device && here->second.what != range::kind::mapped) remove_range(here);
  }
}

CUresult register_host(void* start, std::size_t bytes, unsigned /*flags*/) {
  if (CUresult const status = may_allocate()) return status;
  if (is_listed("SIMULATED_REFUSES", "registering") || lacks(CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED))
    return CUDA_ERROR_NOT_SUPPORTED;
  if (range_at(static_cast<char*>(start)) != the_machine().ranges.end())
    return CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED;
  auto memory = make_storage(bytes, -1, static_cast<char*>(start));
  if (memory == nullptr) return CUDA_ERROR_OUT_OF_MEMORY;
  the_machine().ranges[static_cast<char*>(start)] = {range::kind::registered, index_of(*this_thread.current()), ~0U,
                                                     memory};
  return CUDA_SUCCESS;
}

CUresult enable_peer_access(CUcontext context, unsigned /*flags*/) {
  if (CUresult const status = may_allocate()) return status;
  device& peer = *this_thread.current();
  int const owner = index_of(*reinterpret_cast<device*>(context));
  if (!are_peers(index_of(peer), owner)) return CUDA_ERROR_PEER_ACCESS_UNSUPPORTED;
  auto const& devices = the_machine().devices;
  auto const is_enabled = [owner](device const& each) { return (each.enabled_peers >> owner & 1U) != 0; };
  if (!is_enabled(peer) && std::count_if(devices.begin(), devices.end(), is_enabled) == most_peers)
    return CUDA_ERROR_TOO_MANY_PEERS;
  unsigned const before = std::exchange(peer.enabled_peers, peer.enabled_peers | 1U << owner);
  return before != peer.enabled_peers ? CUDA_SUCCESS : CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED;
}

CUresult allocate_range(void** start, std::size_t bytes, range::kind what) {
  if (CUresult const status = may_allocate()) return status;
  auto& freed = the_machine().freed_addresses;
  auto const reused =
      std::find_if(freed.begin(), freed.end(), [bytes](auto const& each) { return each.second == bytes; });
  char* const address = reused != freed.end() ? reused->first : reserve(bytes, PROT_NONE);
  if (address == MAP_FAILED) return CUDA_ERROR_OUT_OF_MEMORY;
  if (reused != freed.end()) freed.erase(reused);
  auto const& had_pages = the_machine().last_mapped;
  if (had_pages.lower_bound(address) != had_pages.lower_bound(address + bytes)) ++the_machine().replaced_pages;
  int const home = index_of(*this_thread.current());
  bool const on_device = what == range::kind::device;
  auto memory = make_storage(bytes, on_device ? home : -1, on_device ? nullptr : address);
  if (memory == nullptr) return munmap(address, bytes), CUDA_ERROR_OUT_OF_MEMORY;
  if (!on_device) mprotect(address, bytes, PROT_READ | PROT_WRITE);
  the_machine().ranges[address] = {what, home, on_device ? 1U << home : ~0U, memory};
  *start = address;
  return CUDA_SUCCESS;
}

CUresult free_range(void* start, std::initializer_list<range::kind> kinds) {
  if (CUresult const status = may_allocate()) return status;
  auto const found = the_machine().ranges.find(static_cast<char*>(start));
  if (found == the_machine().ranges.end())
    return fault("what was freed is not an allocation"), CUDA_ERROR_INVALID_VALUE;
  if (std::count(kinds.begin(), kinds.end(), found->second.what) == 0) return CUDA_ERROR_INVALID_VALUE;
  note_wait("a free", true);
  bool const waits =
      kinds.size() > 1 && (found->second.memory->bytes > 1 || !is_listed("SIMULATED_NO_WAIT", "free"));
  if (waits) finish_work(the_machine().devices.at(static_cast<std::size_t>(found->second.device)));
  remove_range(found);
  return CUDA_SUCCESS;
}

CUresult copy_async(CUdeviceptr to, CUdeviceptr from, std::size_t bytes, CUstream handle) {
  return copy(to, from, bytes, handle, operation::kind::copy);
}

CUresult copy(CUdeviceptr to, CUdeviceptr from, std::size_t bytes, CUstream handle, operation::kind what) {
  CUresult status{};
  stream* on = find_stream(handle, status);
  if (on == nullptr) return status;
  operation work{{},
                 [=] {
                   char const* source = pointer(from);
                   for_each_piece(pointer(to), bytes, [&](char* target, std::size_t size) {
                     for_each_piece(std::exchange(source, source + size), size, [&](char* view, std::size_t part) {
                       move_bytes(std::exchange(target, target + part), view, part);
                     });
                   });
                 },
                 what};
  for (char const* end : {pointer(to), pointer(from)}) {
    if (range_at(end) != the_machine().ranges.end()) work.ranges.emplace_back(end, bytes);
  }
  status = submit(*on, work);
  bool const is_pageable = work.ranges.size() < 2 && on->capture == nullptr;
  if (is_pageable) on->line->end().reach();
  return status;
}

void touch_from_host(void const* start, std::size_t bytes) {
  machine& all = the_machine();
  std::lock_guard const lock{all.mutex};
  for_each_piece(static_cast<char const*>(start), bytes, [&](char* view, std::size_t size) {
    if (!all.by_storage.use(view, size, nullptr)) fault("the host uses a block that work is still using");
  });
  auto const found = range_at(static_cast<char const*>(start));
  if (found == all.ranges.end() || found->second.what != range::kind::managed) return;
  auto const& lines = all.devices[0].timelines;
  bool const is_busy =
      std::any_of(lines.begin(), lines.end(), [](auto const& each) { return !each->pending.empty(); });
  if (is_busy && lacks(CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS))
    fault("the host uses managed memory while a kernel runs");
}

bool has_advice(void const* address) {
  std::lock_guard const lock{the_machine().mutex};
  auto const host_page = static_cast<std::size_t>(getpagesize());
  char const* start = pointer(reinterpret_cast<CUdeviceptr>(address) / host_page * host_page);
  auto const found = the_machine().advice.lower_bound({start, 0});
  return found != the_machine().advice.end() && found->first == start;
}

void break_page(void const* address) {
  std::lock_guard const lock{the_machine().mutex};
  range_at(static_cast<char const*>(address))->second.memory->is_broken = true;
}

std::size_t count_broken_mappings() {
  std::lock_guard const lock{the_machine().mutex};
  return the_machine().broken_mapping_count;
}

std::size_t live_mappings() {
  std::lock_guard const lock{the_machine().mutex};
  auto const& ranges = the_machine().ranges;
  return static_cast<std::size_t>(std::count_if(
      ranges.begin(), ranges.end(), [](auto const& each) { return each.second.what == range::kind::mapped; }));
}

std::size_t take_replaced_pages() {
  machine& all = the_machine();
  std::lock_guard const lock{all.mutex};
  for (auto each = all.last_mapped.begin(); each != all.last_mapped.end();)
    each = all.ranges.count(each->first) == 0 ? all.last_mapped.erase(each) : std::next(each);
  return std::exchange(all.replaced_pages, 0);
}

void set_device_capacity(std::size_t bytes) { the_machine().device_capacity = bytes; }
void set_host_capacity(std::size_t bytes) { the_machine().host_capacity = bytes; }

std::size_t held_bytes() {
  std::lock_guard const lock{the_machine().mutex};
  std::size_t total = the_machine().host_bytes;
  for (device const& each : the_machine().devices) total += each.used_bytes;
  return total;
}

void add_memory_calls(entry_points& table) {
  constexpr auto short_of_memory = on_failure::out_of_memory;
  table.insert(
      {{"cuDeviceGetAttribute", locking<device_attribute>()},
       {"cuDeviceTotalMem", locking<total_memory>()},
       {"cuDeviceCanAccessPeer", locking<can_access_peer>()},
       {"cuMemGetInfo", locking<memory_info>()},
       {"cuMemAlloc", locking<allocate<range::kind::device, CUdeviceptr>, short_of_memory>()},
       {"cuMemAllocManaged", locking<allocate<range::kind::managed, CUdeviceptr, unsigned>, short_of_memory>()},
       {"cuMemHostAlloc", locking<allocate<range::kind::driver_pinned, void*, unsigned>, short_of_memory>()},
       {"cuMemFree", locking<free_device>()},
       {"cuMemFreeHost", locking<free_host<range::kind::driver_pinned>>()},
       {"cuMemHostRegister", locking<register_host>()},
       {"cuMemHostUnregister", locking<free_host<range::kind::registered>>()},
       {"cuPointerGetAttributes", locking<pointer_attributes>()},
       {"cuMemcpyAsync", locking<copy_async>()},
       {"cuMemPrefetchAsync", locking<hint<CUdevice, CUstream>>()},
       {"cuMemAdvise", locking<advise>()},
       {"cuMemcpyPeerAsync", locking<copy_between_devices>()},
       {"cuMemRetainAllocationHandle", locking<retain>()},
       {"cuMemGetAllocationGranularity", locking<granularity>()},
       {"cuMemAddressReserve", locking<reserve_addresses, short_of_memory>()},
       {"cuMemAddressFree", locking<free_addresses>()},
       {"cuMemCreate", locking<create, short_of_memory>()},
       {"cuMemExportToShareableHandle", locking<export_handle>()},
       {"cuMemImportFromShareableHandle", locking<import_handle>()},
       {"cuDeviceGetUuid", locking<device_uuid>()},
       {"cuMemRelease", locking<release>()},
       {"cuMemMap", lock_free<map_concurrently>()},
       {"cuMemUnmap", lock_free<unmap_concurrently>()},
       {"cuCtxEnablePeerAccess", locking<enable_peer_access>()},
       {"cuMemSetAccess", locking<set_access>()}});
}

}  // namespace simulator
