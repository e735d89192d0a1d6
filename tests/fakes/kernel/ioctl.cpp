// ioctl() on a uverbs node, as far as the point where a method's handler would run.
#include <rdma/rdma_user_ioctl_cmds.h>

#include <cerrno>
#include <vector>

#include "tests/fakes/kernel/commands.hpp"
#include "tests/fakes/kernel/kernel.hpp"

namespace rdmashim::fake::kernel {
namespace {

// A run of methods that arrived together.
struct Methods {
  unsigned object;
  unsigned first;
  unsigned last;
  int since;
  Op needs = Op::basic;
};

constexpr Methods kMethods[] = {
    {0, 0, 2, 500},                      // DEVICE: INVOKE_WRITE, INFO_HANDLES, QUERY_PORT
    {0, 3, 6, 510},                      // DEVICE: GET_CONTEXT to QUERY_GID_ENTRY
    {0, 7, 8, 703},                      // DEVICE: QUERY_PORT_SPEED, QUERY_COMP_CNTR_CAPS
    {1, 0, 0, 500},                      // PD
    {3, 0, 1, 510},                      // CQ, which was behind a build option before
    {4, 0, 1, 510},                      // QP
    {4, 2, 2, 703, Op::comp_counters},   // QP: ATTACH_COMP_CNTR
    {5, 0, 1, 510, Op::srq},             // SRQ
    {6, 0, 0, 500, Op::ah},              // AH
    {7, 0, 0, 418, Op::dm},              // MR: DM_MR_REG
    {7, 1, 2, 500},                      // MR: DESTROY, ADVISE
    {7, 3, 3, 510},                      // MR: QUERY
    {7, 4, 4, 515},                      // MR: REG_DMABUF
    {7, 5, 5, 618},                      // MR: REG
    {8, 0, 0, 500, Op::mw},              // MW
    {9, 0, 0, 500, Op::flow},            // FLOW
    {10, 0, 0, 500, Op::xrc},            // XRCD
    {11, 0, 0, 500, Op::flow},           // RWQ_IND_TBL
    {12, 0, 1, 510, Op::flow},           // WQ
    {13, 0, 2, 418, Op::flow_action},    // FLOW_ACTION
    {14, 0, 1, 418, Op::dm},             // DM
    {15, 0, 2, 418, Op::counters},       // COUNTERS
    {16, 0, 0, 510},                     // ASYNC_EVENT
    {17, 0, 1, 703, Op::dma_handles},    // DMAH
    {18, 0, 0, 703, Op::dma_handles},    // DMABUF
    {19, 0, 3, 703, Op::comp_counters},  // COMP_CNTR
    {0, 12, 12, kFuture},
    {21, 0, 0, kFuture},
};

// Methods' own attribute lists are not modelled: each is taken to know the low ids and no others.
constexpr unsigned kKnownAttributes = 16;
constexpr unsigned kWriteCommandAttribute = 2;

bool has_method(const Device& device, const ib_uverbs_ioctl_hdr& header) {
  for (const Methods& row : kMethods) {
    if (row.object != header.object_id || header.method_id < row.first || header.method_id > row.last)
      continue;
    // Before 5.0 every device lists every method.
    return tree() >= row.since && (tree() < 500 || driver_has(device, row.needs));
  }
  return false;
}

int check_attribute(const ib_uverbs_attr& attribute) {
  if (attribute.attr_id < kKnownAttributes) return attribute.attr_data.reserved != 0 ? EINVAL : 0;
  if ((attribute.flags & UVERBS_ATTR_F_MANDATORY) == 0) return 0;
  return tree() == 418 ? EINVAL : EPROTONOSUPPORT;
}

// INVOKE_WRITE with nothing but the command number.
int invoke_empty_write(const Device& device, std::uint64_t number) {
  const bool extended = (number & kExtendedFlag) != 0;
  const Command* command = find_for_device(device, extended, number & 0xff);
  if (command == nullptr) return EOPNOTSUPP;
  if (!extended) return ENOSPC;
  violation(std::string("an empty INVOKE_WRITE executed ") + command->name);
  return 0;
}

int run(const File& file, const ib_uverbs_ioctl_hdr& header, const std::vector<ib_uverbs_attr>& attributes) {
  for (const ib_uverbs_attr& attribute : attributes) {
    if (const int error = check_attribute(attribute)) return error;
  }
  const bool invoke_write = header.object_id == 0 && header.method_id == 0;
  if (invoke_write && attributes.size() == 1 && attributes[0].attr_id == kWriteCommandAttribute) {
    return invoke_empty_write(file.device, attributes[0].data);
  }
  violation("a raw ioctl reached method " + std::to_string(header.method_id) + " of object " +
            std::to_string(header.object_id));
  return 0;
}

}  // namespace

int raw_ioctl(File& file, unsigned long request, std::uintptr_t argument) {
  if (const int error = account(file.device, Verb::raw_ioctl)) return error;
  if (tree() < 418 || static_cast<unsigned>(request) != RDMA_VERBS_IOCTL) return ENOTTY;
  ib_uverbs_ioctl_hdr header{};
  if (!copy_from_user(&header, argument, sizeof header)) return EFAULT;
  const std::size_t size = header.num_attrs * sizeof(ib_uverbs_attr);
  if (header.length > 4096 || header.length != sizeof header + size) return EINVAL;
  if (header.reserved1 != 0 || header.reserved2 != 0) return EPROTONOSUPPORT;
  if (header.driver_id != file.device.driver.id) return EINVAL;
  if (!has_method(file.device, header)) return EPROTONOSUPPORT;
  if (tree() == 418 && !file.has_context) return EINVAL;
  std::vector<ib_uverbs_attr> attributes(header.num_attrs);
  if (!copy_from_user(attributes.data(), argument + sizeof header, size)) return EFAULT;
  return run(file, header, attributes);
}

}  // namespace rdmashim::fake::kernel
