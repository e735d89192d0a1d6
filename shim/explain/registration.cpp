#include "shim/explain/registration.hpp"

#include <fcntl.h>
#include <sys/uio.h>
#include <unistd.h>

#include <numeric>

#include "compat/cgroup.hpp"
#include "compat/files.hpp"
#include "compat/newer_verbs.hpp"

namespace rdmashim {
namespace {

using Region = rdmashim_region;

constexpr unsigned kRemoteWrites = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;
// A window can be given write access later, so the kernel pins for writing.
constexpr unsigned kWrites = IBV_ACCESS_LOCAL_WRITE | kRemoteWrites | IBV_ACCESS_MW_BIND;
constexpr unsigned kKnownFlags = ((newer::kAccessFlushPersistent << 1) - 1) | IBV_ACCESS_OPTIONAL_RANGE;

std::uint64_t start_of(const Region& region) { return reinterpret_cast<std::uintptr_t>(region.address); }
bool pins(const Region& region) { return (region.access & IBV_ACCESS_ON_DEMAND) == 0; }

std::uint64_t bytes_pinned_by(const Region& region) {
  const std::uint64_t page = page_size();
  return (start_of(region) % page + region.length + page - 1) / page * page;
}

Fault check_access(unsigned access) {
  if ((access & kRemoteWrites) != 0 && (access & IBV_ACCESS_LOCAL_WRITE) == 0) {
    const char* remote = (access & IBV_ACCESS_REMOTE_WRITE) != 0 ? "REMOTE_WRITE" : "REMOTE_ATOMIC";
    return Error("bad_access_flags", text("IBV_ACCESS_{} needs IBV_ACCESS_LOCAL_WRITE", remote))
        .in("access", access, access | IBV_ACCESS_LOCAL_WRITE)
        .fix("add IBV_ACCESS_LOCAL_WRITE");
  }
  if ((access & ~kKnownFlags) == 0) return std::nullopt;
  return Error("bad_access_flags", text("access has the unknown bits {:#x}", access & ~kKnownFlags))
      .in("access", access, access & kKnownFlags);
}

Fault check_offsets(std::uint64_t start, std::uint64_t iova) {
  if (start % page_size() == iova % page_size()) return std::nullopt;
  return Error("bad_range",
               text("the iova {:#x} and the start {:#x} must have the same offset in a page", iova, start))
      .in("iova", iova);
}

Fault check_shape(const Region& region) {
  if (region.length == 0) return Error("bad_range", "length is 0").in("length", 0, 1);
  if (pins(region) && region.length > UINT64_MAX - page_size() - start_of(region)) {
    return Error("bad_range", text("{} bytes from {:#x} pass the end of the address space", region.length,
                                   start_of(region)))
        .in("length", region.length);
  }
  return region.has_iova ? check_offsets(start_of(region), region.iova) : std::nullopt;
}

Fault check_mapped(const Region& region, const AddressSpace& space) {
  std::uint64_t reached = start_of(region);
  for (const MappedRange& range : space.overlapping) {
    if (range.start > reached) break;
    reached = range.end;
  }
  const std::uint64_t mapped = reached - start_of(region);
  if (space.mapping_count == 0 || mapped >= region.length) return std::nullopt;
  return Error("range_unmapped", text("nothing is mapped at {:#x}, {} bytes into the range of {}", reached,
                                      mapped, region.length))
      .in("length", region.length, mapped)
      .fix(
          "check the address and the length. GPU memory needs a dma-buf, or the vendor's peer-memory module");
}

Fault check_protection(const Region& region, const AddressSpace& space) {
  const bool writes = (region.access & kWrites) != 0;
  for (const MappedRange& range : space.overlapping) {
    const std::string where =
        text("{:#x}-{:#x}{}{}", range.start, range.end, range.file.empty() ? "" : " ", range.file);
    if (!range.readable && !range.writable) {
      return Error("range_protected", text("the mapping {} allows no access", where))
          .in("address", std::max(range.start, start_of(region)))
          .fix("make the memory accessible. GPU memory needs a dma-buf, or the vendor's peer-memory module");
    }
    if (writes && !range.writable) {
      return Error("range_protected",
                   text("the mapping {} is read-only, and the access flags ask to write", where))
          .in("access", region.access, region.access & ~kWrites);
    }
  }
  return std::nullopt;
}

bool is_memory(std::string_view file) {
  return file.empty() || file.starts_with("/dev/shm/") || file.starts_with("/dev/zero") ||
         file.starts_with("/dev/hugepages") || file.starts_with("/memfd:") || file.starts_with("/SYSV") ||
         file.starts_with("/anon_hugepage");
}

bool is_device(std::string_view file) {
  return !is_memory(file) && (file.starts_with("/dev/") || file.starts_with("/sys/"));
}

// A huge page that cannot be had, or an I/O error, looks the same.
Fault check_file_end(const Region& region, const MemoryFacts& facts) {
  for (const MappedRange& range : facts.space.overlapping) {
    if (!facts.past_file || *facts.past_file >= range.end) continue;
    const std::uint64_t backed = *facts.past_file - start_of(region);
    return Error("range_unmapped",
                 text("the mapping of {} passes the file's end, {} bytes into the range of {}", range.file,
                      backed, region.length))
        .in("length", region.length, backed)
        .fix("extend the file with ftruncate(), or register less")
        .inferred();
  }
  return std::nullopt;
}

// Device memory has no pages to pin, and from 6.5 nor may a file be pinned that tracks its dirty pages.
Fault check_pinnable(const Region& region, const AddressSpace& space) {
  for (const MappedRange& range : space.overlapping) {
    const std::string_view file = range.file;
    if (is_memory(file) || !(is_device(file) || (range.shared && (region.access & kWrites) != 0))) continue;
    return Error("range_not_pinnable", text("the range maps {}, whose pages may not be pinned", file))
        .in("address", range.start)
        .inferred();
  }
  return std::nullopt;
}

Fault check_memlock(const Region& region, const MemoryFacts& facts) {
  const Memlock& memlock = facts.memlock;
  const std::uint64_t needed = bytes_pinned_by(region);
  const bool spared = memlock.exempt && !facts.limits_everyone;
  if (spared || !memlock.soft || facts.pinned + needed <= *memlock.soft) return std::nullopt;
  std::string message = text("the region needs {} pinned, {} is pinned already, and the memlock limit is {}",
                             byte_count(needed), byte_count(facts.pinned), byte_count(*memlock.soft));
  if (memlock.has_capability) {
    message += memlock.exempt ? "; on older kernels siw makes no exception for CAP_IPC_LOCK"
                              : "; CAP_IPC_LOCK does not count inside a user namespace";
  }
  Error error = Error("memlock_exceeded", message)
                    .inferred(memlock.exempt)
                    .in("length", needed, *memlock.soft - std::min(*memlock.soft, facts.pinned));
  if (memlock.hard && *memlock.hard < facts.pinned + needed)
    error.remedy += "; for logins, `* - memlock unlimited` in /etc/security/limits.conf";
  return error;
}

Fault check_memory(const Region& region, const MemoryFacts& facts) {
  const std::uint64_t most = std::min(facts.physical_memory, facts.memory_limit.value_or(UINT64_MAX));
  if (region.length <= most) return std::nullopt;
  return Error("memory_exhausted",
               text("the region is {}, and {} {}", byte_count(region.length),
                    most == facts.physical_memory ? "the host has" : "the cgroup allows", byte_count(most)))
      .in("length", region.length, most);
}

// Marking a range as not inherited splits up to two mappings.
Fault check_mapping_count(const MemoryFacts& facts) {
  if (facts.fork_protection == false || facts.space.mapping_count + 2 < facts.max_map_count)
    return std::nullopt;
  return Error("too_many_mappings",
               text("the process has {} mappings, vm.max_map_count is {}, and fork protection needs two more",
                    facts.space.mapping_count, facts.max_map_count))
      .in("vm.max_map_count", facts.space.mapping_count + 2, facts.max_map_count)
      .inferred(!facts.fork_protection.has_value());
}

Fault check_size(const Region& region, const MemoryFacts& facts) {
  if (facts.max_mr_size == 0 || region.length <= facts.max_mr_size) return std::nullopt;
  return Error("over_device_limit",
               text("length is {}, the device allows {} in one region", region.length, facts.max_mr_size))
      .in("length", region.length, facts.max_mr_size)
      .fix("register it in chunks, with rdmashim_reg_chunks()");
}

// Other processes share the table, so what is left of it cannot be seen.
Fault check_table(const Region& region, const MemoryFacts& facts) {
  const std::uint64_t needed = bytes_pinned_by(region);
  if (!facts.table || (needed < facts.table->largest_region && facts.pinned + needed < facts.table->bytes))
    return std::nullopt;
  const TranslationTable& table = *facts.table;
  return Error("translation_table_full", text("the adapter's translation table covers {} ({} is {}), one "
                                              "region can take less than {} of it, and this "
                                              "one is {}; memlock is not the cause",
                                              byte_count(table.bytes), table.parameter, table.parameter_value,
                                              byte_count(table.largest_region), byte_count(needed)))
      .in("length", region.length, table.largest_region)
      .fix(
          text("raise the module parameter {} and reload the driver, or register in chunks", table.parameter))
      .inferred();
}

// Releases before 35 do not say. Up to 50, "unneeded" hides that protection was asked for and is applied.
std::optional<bool> fork_protection_is_on() {
  const auto ask = verbs().is_fork_initialized.raw();
  if (ask == nullptr || ask() == IBV_FORK_UNNEEDED) return std::nullopt;
  return ask() == IBV_FORK_ENABLED;
}

// The kernel answers EFAULT where the process itself would get SIGBUS.
bool has_no_page(std::uint64_t address) {
  char byte = 0;
  const iovec into{&byte, 1};
  const iovec from{reinterpret_cast<void*>(address), 1};
  return process_vm_readv(getpid(), &into, 1, &from, 1, 0) < 0 && errno == EFAULT;
}

std::optional<std::uint64_t> find_file_end(const AddressSpace& space, std::uint64_t start,
                                           std::uint64_t end) {
  const std::uint64_t page = page_size();
  for (const MappedRange& range : space.overlapping) {
    if (!range.readable || !range.file.starts_with('/') || is_device(range.file)) continue;
    std::uint64_t first = std::max(range.start, start) / page;
    std::uint64_t last = (std::min(range.end, end) - 1) / page;
    if (!has_no_page(last * page)) continue;
    while (first < last) {
      const std::uint64_t middle = std::midpoint(first, last);
      if (has_no_page(middle * page)) {
        last = middle;
      } else {
        first = middle + 1;
      }
    }
    return std::max(last * page, start);
  }
  return std::nullopt;
}

MemoryFacts gather(Device& device, const Region& region, const Refusal& refusal) {
  const std::uint64_t end =
      start_of(region) + std::min<std::uint64_t>(region.length, UINT64_MAX - start_of(region));
  const AddressSpace space = parse_maps(read_file("/proc/self/maps").value_or(""), start_of(region), end);
  return {.space = space,
          .memlock = read_memlock(),
          .pinned = pinned_bytes(),
          .memory_limit = cgroup_memory_limit(),
          .physical_memory = physical_memory(),
          .fork_protection = fork_protection_is_on(),
          .max_map_count = read_number("/proc/sys/vm/max_map_count").value_or(UINT64_MAX),
          .max_mr_size = device.attrs().orig_attr.max_mr_size,
          .table = translation_table(device.driver()),
          .past_file = refusal.code == EFAULT ? find_file_end(space, start_of(region), end) : std::nullopt,
          .limits_everyone = device.driver().memlock_binds_root};
}

Fault check_unsupported(Device& device, const Region& region, const Refusal& refusal) {
  if (refusal.by.has(Layer::host)) return explain_lack(device, "mr.basic", refusal);
  if (!refusal.says_unsupported()) return std::nullopt;
  if (device.has_flags(newer::kDeviceBounceBuffers)) return Error("needs_bounce_buffers");
  return check_access(region.access);
}

}  // namespace

Fault check_registration(const Region& region, const Refusal& refusal, const MemoryFacts& facts) {
  const int code = refusal.code;
  // Fork protection sees the range before the kernel does, and fails in its own ways.
  if (Fault fault = code == EINVAL || code == ENOMEM ? check_shape(region) : std::nullopt) return fault;
  if (Fault fault =
          code == EINVAL ? first_of({check_access(region.access), check_size(region, facts)}) : std::nullopt)
    return fault;
  if (!pins(region)) return std::nullopt;
  const Fault unmapped = check_mapped(region, facts.space);
  const Fault memlock = check_memlock(region, facts);
  switch (code) {
    case EFAULT:
      return first_of({unmapped, check_protection(region, facts.space), check_file_end(region, facts),
                       check_pinnable(region, facts.space)});
    case EOPNOTSUPP:
      return check_pinnable(region, facts.space);
    case EPERM:
      return facts.memlock.soft == 0 ? memlock : std::nullopt;
    case EAGAIN:
      return check_mapping_count(facts);
    case ENOMEM:
      return first_of({memlock, unmapped, check_mapping_count(facts), check_size(region, facts),
                       check_memory(region, facts), check_table(region, facts)});
    case EINVAL:
      // Old rxe gives this for every failure to pin.
      return only_likely(first_of({memlock, unmapped, check_protection(region, facts.space)}));
    default:
      return std::nullopt;
  }
}

Error explain_registration(Device& device, const Region& region, const Refusal& refusal) {
  Fault fault = check_unsupported(device, region, refusal);
  if (!fault) fault = check_registration(region, refusal, gather(device, region, refusal));
  if (fault && !fault->likely) return std::move(*fault).from(refusal);
  Error common = explain_common(
      device, refusal,
      "the range and its mappings, the access flags, memlock, the cgroups and fork protection");
  return fault && common.reason != "rdma_cgroup_limit" ? std::move(*fault).from(refusal) : std::move(common);
}

Error explain_dmabuf(Device& device, const DmabufRequest& request, const Refusal& refusal) {
  if (refusal.says_unsupported()) return explain_lack(device, "mr.dmabuf", refusal);
  if (fcntl(request.fd, F_GETFD) < 0)
    return Error("bad_request", text("fd {} is not open", request.fd)).from(refusal).in("fd");
  const std::string description = read_file(text("/proc/self/fdinfo/{}", request.fd)).value_or("");
  Fault fault = first_of({check_access(request.access), check_offsets(request.offset, request.iova),
                          check_range("length", request.length, 1, SIZE_MAX)});
  // Every kernel that can register a dma-buf names its exporter there.
  if (!fault && !description.empty() && description.find("exp_name:") == std::string::npos) {
    fault = Error("bad_request", text("fd {} is not a dma-buf", request.fd)).in("fd");
  }
  if (fault && refusal.code == EINVAL) return std::move(*fault).from(refusal);
  return explain_common(device, refusal, "the descriptor, the access flags and the iova");
}

}  // namespace rdmashim
