// Device and port queries, address handles and asynchronous events.
#include <sys/eventfd.h>

#include <algorithm>
#include <cstring>

#include "tests/fakes/kernel/commands.hpp"
#include "tests/fakes/provider/objects.hpp"

namespace rdmashim::fake::provider {
namespace {

int query_device(ibv_context* context, ibv_device_attr* attr) {
  if (const int error = enter(context, Verb::query_device)) return error;
  *attr = kernel::device_attr(adapter_of(context), 0).orig_attr;
  return 0;
}

// How much of ibv_device_attr_ex this release knows.
std::size_t known_size() {
  if (kernel::release() < 18) return offsetof(ibv_device_attr_ex, max_dm_size);
  if (kernel::release() < 23) return offsetof(ibv_device_attr_ex, pci_atomic_caps);
  return kernel::release() < 35 ? offsetof(ibv_device_attr_ex, phys_port_cnt_ex) : sizeof(ibv_device_attr_ex);
}

int query_device_ex(ibv_context* context, const ibv_query_device_ex_input* input, ibv_device_attr_ex* out,
                    std::size_t size) {
  if ((input != nullptr && input->comp_mask != 0) || size < sizeof(ibv_device_attr)) return EINVAL;
  if (const int error = enter(context, Verb::query_device)) return error;
  const Adapter& device = adapter_of(context);
  const int refusal = kernel::extended_refusal(*context_of(context).file, kernel::kQueryDevice);
  if (refusal != 0 && kernel::release() < 33) return from_kernel(refusal);
  ibv_device_attr_ex attr = kernel::device_attr(device, refusal == 0 ? kernel::device_attr_length() : 0);
  // These come in the driver's private part of the reply.
  if (refusal == 0 && kernel::tree() >= 408) attr.tso_caps = device.driver.attr.tso_caps;
  if (refusal == 0 && kernel::tree() >= 410) attr.packet_pacing_caps = device.driver.attr.packet_pacing_caps;
  if (refusal == 0 && kernel::tree() >= 500) attr.pci_atomic_caps = device.driver.attr.pci_atomic_caps;
  attr.phys_port_cnt_ex = device.port_count;
  std::memset(out, 0, size);
  std::memcpy(out, &attr, std::min(size, known_size()));
  return 0;
}

int query_port(ibv_context* context, std::uint8_t number, ibv_port_attr* attr) {
  if (const int error = enter(context, Verb::query_port)) return error;
  const Device& device = adapter_of(context);
  if (!device.has_port(number)) return from_kernel(EINVAL);
  const Port& port = device.port(number);
  *attr = {.state = port.state,
           .max_mtu = IBV_MTU_4096,
           .active_mtu = port.mtu,
           .gid_tbl_len = port.gid_slots,
           .max_msg_sz = 1U << 30,
           .pkey_tbl_len = device.driver.attr.orig_attr.max_pkeys,
           .lid = port.lid,
           .sm_lid = port.sm_lid,
           .active_width = static_cast<std::uint8_t>(port.lanes == 1 ? 1 : port.lanes / 2),
           .active_speed = 32,
           .phys_state = static_cast<std::uint8_t>(port.state == IBV_PORT_DOWN ? 2 : 5),
           .link_layer = device.driver.link_layer};
  return 0;
}

ibv_ah* create_ah(ibv_pd* pd, ibv_ah_attr* attr) {
  Pd& domain = own<Pd>(pd);
  if (enter(pd->context, Verb::create_ah, Op::ah) != 0) return nullptr;
  if (const int error = kernel::check_address(adapter_of(pd->context), *attr, true)) return refuse(error);
  const auto guard = kernel::lock();
  Ah* ah = make<Ah>(pd->context);
  ah->context = pd->context;
  ah->pd = pd;
  ++domain.users;
  return ah;
}

int destroy_ah(ibv_ah* ah) {
  Ah& mine = own<Ah>(ah);
  if (const int error = enter(ah->context, Verb::destroy_ah)) return error;
  const auto guard = kernel::lock();
  --own<Pd>(ah->pd).users;
  return dispose(ah->context, mine);
}

}  // namespace

void install_device(const Device& device, Ops& ops) {
  ops.hidden.query_device = query_device;
  ops.hidden.query_port = query_port;
  if (provider_has(device, Op::query_device_ex)) ops.slots.query_device_ex = query_device_ex;
  if (!provider_has(device, Op::ah)) return;
  ops.hidden.create_ah = create_ah;
  ops.hidden.destroy_ah = destroy_ah;
}

void raise_event(ibv_context* context, const ibv_async_event& event) {
  const auto guard = kernel::lock();
  context_of(context).events.push_back(event);
  eventfd_write(context->async_fd, 1);
}

}  // namespace rdmashim::fake::provider
