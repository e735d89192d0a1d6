// libibverbs: the device list, contexts and their asynchronous events.
#include <endian.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <new>

#include "tests/fakes/verbs/stubs.hpp"

#undef ibv_query_port

using namespace rdmashim::fake;
using provider::Context;
using provider::context_of;
using provider::refuse;

namespace {

constexpr std::size_t kSlotsEnd = offsetof(verbs_context, context);

// The real library also keeps a device for as long as anything refers to it.
std::array<ibv_device, kMaxDevices> devices;

[[gnu::constructor]] void note_load() {
  if (kernel::attached()) ++kernel::world().library_loads;
}

Adapter& adapter_of(const ibv_device* device) { return kernel::world().devices.at(device - devices.data()); }

ibv_device* describe(int index) {
  const World& world = kernel::world();
  const Device& source = world.devices.at(index);
  ibv_device device{.node_type = source.driver.node_type, .transport_type = IBV_TRANSPORT_IB};
  if (device.node_type == IBV_NODE_RNIC) device.transport_type = IBV_TRANSPORT_IWARP;
  if (device.node_type == IBV_NODE_UNSPECIFIED) device.transport_type = IBV_TRANSPORT_UNSPECIFIED;
  const std::string node = "uverbs" + std::to_string(index);
  const std::string classes = std::string(world.sysfs.data()) + "/class/";
  source.name.view().copy(device.name, sizeof device.name - 1);
  node.copy(device.dev_name, sizeof device.dev_name - 1);
  (classes + "infiniband_verbs/" + node).copy(device.dev_path, sizeof device.dev_path - 1);
  (classes + "infiniband/" + source.name.c_str()).copy(device.ibdev_path, sizeof device.ibdev_path - 1);
  // Another thread may be reading the entry, so it is written only when the host has changed.
  ibv_device& entry = devices.at(index);
  if (std::strcmp(entry.ibdev_path, device.ibdev_path) != 0) entry = device;
  return &entry;
}

// These two slots always point into libibverbs, whatever the provider has.
int query_port_slot(ibv_context* context, std::uint8_t port, ibv_port_attr* out, std::size_t size) {
  ibv_port_attr attr{};
  if (const int error = context_of(context).hidden.query_port(context, port, &attr)) return error;
  std::memset(out, 0, size);
  std::memcpy(out, &attr, std::min(size, sizeof attr));
  return 0;
}

ibv_cq_ex* create_cq_ex_slot(ibv_context* context, ibv_cq_init_attr_ex* attr) {
  return context_of(context).hidden.create_cq_ex(context, attr);
}

// The retired slots still show the private operations, although nothing calls through them.
void mirror(const provider::PrivateOps& from, ibv_context_ops& to) {
  const auto show = [](auto*& slot, auto* function) { std::memcpy(&slot, &function, sizeof function); };
  to._compat_query_device = ibv_query_device;
  to._compat_query_port = ibv_query_port;
  show(to._compat_alloc_pd, from.alloc_pd);
  show(to._compat_dealloc_pd, from.dealloc_pd);
  show(to._compat_reg_mr, from.reg_mr);
  show(to._compat_rereg_mr, from.rereg_mr);
  show(to._compat_dereg_mr, from.dereg_mr);
  show(to._compat_create_cq, from.create_cq);
  show(to._compat_resize_cq, from.resize_cq);
  show(to._compat_destroy_cq, from.destroy_cq);
  show(to._compat_create_srq, from.create_srq);
  show(to._compat_modify_srq, from.modify_srq);
  show(to._compat_query_srq, from.query_srq);
  show(to._compat_destroy_srq, from.destroy_srq);
  show(to._compat_create_qp, from.create_qp);
  show(to._compat_query_qp, from.query_qp);
  show(to._compat_modify_qp, from.modify_qp);
  show(to._compat_destroy_qp, from.destroy_qp);
  show(to._compat_create_ah, from.create_ah);
  show(to._compat_destroy_ah, from.destroy_ah);
  show(to._compat_attach_mcast, from.attach_mcast);
  show(to._compat_detach_mcast, from.detach_mcast);
}

provider::Ops operations(const Device& device) {
  provider::Ops ops = verbs::stubs();
  for (const auto install : {provider::install_device, provider::install_memory, provider::install_cq,
                             provider::install_srq, provider::install_qp, provider::install_posting}) {
    install(device, ops);
  }
  ops.slots.query_port = query_port_slot;
  ops.slots.create_cq_ex = create_cq_ex_slot;
  mirror(ops.hidden, ops.slots.context.ops);
  return ops;
}

// The bytes of verbs_context that lie before the ibv_context in this release.
std::size_t slots_size() {
  if (kernel::release() < 22) return kSlotsEnd - offsetof(verbs_context, alloc_parent_domain);
  const std::size_t in_44 = kSlotsEnd - offsetof(verbs_context, query_port);
  return kernel::release() < 59 ? in_44 : in_44 + sizeof(verbs::newest_slots());
}

// The block holds exactly this release's slots, so that the address sanitizer sees a read of a newer one.
Context* allocate(provider::Ops ops) {
  const std::size_t size = slots_size();
  ops.slots.sz = size + sizeof(ibv_context);
  const std::size_t known = std::min(size, kSlotsEnd - offsetof(verbs_context, query_port));
  char* block = new char[size + sizeof(Context)];
  std::memcpy(block, verbs::newest_slots().data(), size - known);
  std::memcpy(block + size - known, reinterpret_cast<char*>(&ops.slots) + kSlotsEnd - known, known);
  return new (block + size) Context{ops.slots.context, nullptr, nullptr, ops.hidden, {}};
}

}  // namespace

ibv_device** ibv_get_device_list(int* num_devices) {
  if (num_devices != nullptr) *num_devices = 0;
  if (!kernel::attached() || !kernel::world().rdma_modules) return refuse(ENOSYS);
  const auto guard = kernel::lock();
  auto** list = new ibv_device* [kMaxDevices + 1] {};
  int count = 0;
  for (int i = 0; i < kernel::world().device_count; ++i) {
    const Device& device = kernel::world().devices.at(i);
    if (device.has_provider && device.node != Node::missing) list[count++] = describe(i);
  }
  if (num_devices != nullptr) *num_devices = count;
  return list;
}

void ibv_free_device_list(ibv_device** list) { delete[] list; }

const char* ibv_get_device_name(ibv_device* device) { return device->name; }

__be64 ibv_get_device_guid(ibv_device* device) {
  return htobe64(kernel::world().guid_of(adapter_of(device)));
}

int ibv_get_device_index(ibv_device* device) { return kernel::world().index_of(adapter_of(device)); }

ibv_context* ibv_open_device(ibv_device* device) {
  Adapter& adapter = adapter_of(device);
  const int fd = kernel::open_node(adapter);
  // After a failed open the library tries a second path, whose errno is the one that remains.
  if (fd < 0) return refuse(ENOENT);
  if (const int error = kernel::enter(fd, Verb::open_device)) {
    close(fd);
    return refuse(error);
  }
  Context* context = allocate(operations(adapter));
  context->device = device;
  context->cmd_fd = fd;
  context->async_fd = eventfd(0, EFD_CLOEXEC | EFD_SEMAPHORE);
  context->num_comp_vectors = 1;
  context->abi_compat = __VERBS_ABI_IS_EXTENDED;
  context->adapter = &adapter;
  context->file = kernel::file_of(fd);
  context->file->has_context = true;
  kernel::note_created(adapter, Object::context);
  return context;
}

int ibv_close_device(ibv_context* context) {
  Context& mine = context_of(context);
  provider::abandon_objects(context);
  kernel::note_destroyed(*mine.adapter, Object::context);
  close(mine.cmd_fd);
  close(mine.async_fd);
  char* block = reinterpret_cast<char*>(context) - slots_size();
  mine.~Context();
  delete[] block;
  return 0;
}

int ibv_query_device(ibv_context* context, ibv_device_attr* device_attr) {
  return context_of(context).hidden.query_device(context, device_attr);
}

// The exported verb fills only the fields that the structure had when its symbol was made.
int ibv_query_port(ibv_context* context, std::uint8_t port_num, _compat_ibv_port_attr* port_attr) {
  return query_port_slot(context, port_num, reinterpret_cast<ibv_port_attr*>(port_attr),
                         offsetof(ibv_port_attr, port_cap_flags2));
}

int ibv_get_async_event(ibv_context* context, ibv_async_event* event) {
  eventfd_t one = 0;
  if (eventfd_read(context->async_fd, &one) != 0) return -1;
  const auto guard = kernel::lock();
  *event = context_of(context).events.front();
  context_of(context).events.pop_front();
  return 0;
}

void ibv_ack_async_event(ibv_async_event* /*event*/) {}
