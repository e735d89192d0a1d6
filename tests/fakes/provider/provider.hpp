// What the fake libibverbs and its provider know of each other.
#pragma once

#include <cerrno>
#include <deque>

#include "tests/fakes/kernel/kernel.hpp"

namespace rdmashim::fake::provider {

// The operations behind the exported verbs. As in the real library, an application cannot replace them.
struct PrivateOps {
  int (*query_device)(ibv_context*, ibv_device_attr*);
  int (*query_port)(ibv_context*, std::uint8_t, ibv_port_attr*);
  ibv_pd* (*alloc_pd)(ibv_context*);
  int (*dealloc_pd)(ibv_pd*);
  ibv_mr* (*reg_mr)(ibv_pd*, void*, std::size_t, std::uint64_t, unsigned);
  ibv_mr* (*reg_dmabuf_mr)(ibv_pd*, std::uint64_t, std::size_t, std::uint64_t, int, int);
  int (*rereg_mr)(ibv_mr*, int, ibv_pd*, void*, std::size_t, int);
  int (*dereg_mr)(ibv_mr*);
  ibv_cq* (*create_cq)(ibv_context*, int, void*, ibv_comp_channel*, int);
  ibv_cq_ex* (*create_cq_ex)(ibv_context*, ibv_cq_init_attr_ex*);
  int (*resize_cq)(ibv_cq*, int);
  int (*destroy_cq)(ibv_cq*);
  ibv_srq* (*create_srq)(ibv_pd*, ibv_srq_init_attr*);
  int (*modify_srq)(ibv_srq*, ibv_srq_attr*, int);
  int (*query_srq)(ibv_srq*, ibv_srq_attr*);
  int (*destroy_srq)(ibv_srq*);
  ibv_qp* (*create_qp)(ibv_pd*, ibv_qp_init_attr*);
  int (*query_qp)(ibv_qp*, ibv_qp_attr*, int, ibv_qp_init_attr*);
  int (*modify_qp)(ibv_qp*, ibv_qp_attr*, int);
  int (*destroy_qp)(ibv_qp*);
  ibv_ah* (*create_ah)(ibv_pd*, ibv_ah_attr*);
  int (*destroy_ah)(ibv_ah*);
  int (*attach_mcast)(ibv_qp*, const ibv_gid*, std::uint16_t);
  int (*detach_mcast)(ibv_qp*, const ibv_gid*, std::uint16_t);
  int (*query_ece)(ibv_qp*, ibv_ece*);
  int (*set_ece)(ibv_qp*, ibv_ece*);
};

struct Ops {
  PrivateOps hidden;
  verbs_context slots;
};

// Follows the slots of verbs_context in memory.
struct Context : ibv_context {
  Adapter* adapter;
  kernel::File* file;
  PrivateOps hidden;
  std::deque<ibv_async_event> events;
};

inline Context& context_of(ibv_context* context) { return *static_cast<Context*>(context); }

// Each replaces the stubs for the operations of its kind that the device's provider has.
void install_device(const Device& device, Ops& ops);
void install_memory(const Device& device, Ops& ops);
void install_cq(const Device& device, Ops& ops);
void install_srq(const Device& device, Ops& ops);
void install_qp(const Device& device, Ops& ops);
void install_posting(const Device& device, Ops& ops);

// The common code that the real library keeps for providers.
ibv_comp_channel* create_channel(ibv_context* context);
int destroy_channel(ibv_comp_channel* channel);
int next_cq_event(ibv_comp_channel* channel, ibv_cq** cq);
void ack_cq_events(ibv_cq* cq, unsigned count);
ibv_qp_ex* extended_qp(ibv_qp* qp);
// Takes the QPs left on a context off the wire; with null, those of every context.
void abandon_objects(ibv_context* context);

// Queues an asynchronous event on a context.
void raise_event(ibv_context* context, const ibv_async_event& event);

// A refusal by the kernel sets errno as well as being returned. One made in user space is only returned.
inline int from_kernel(int error) {
  if (error != 0) errno = error;
  return error;
}

inline int enter(ibv_context* context, Verb verb, Op needs = Op::basic) {
  return from_kernel(kernel::enter(context->cmd_fd, verb, needs));
}

// How a verb that returns an object fails.
inline std::nullptr_t refuse(int error) {
  errno = error;
  return nullptr;
}

// The errno for an operation that the provider lacks.
inline int unsupported() { return kernel::release() < 28 ? ENOSYS : EOPNOTSUPP; }

inline bool provider_has(const Device& device, Op op) {
  return kernel::release() >= device.driver.offer(op).release;
}

}  // namespace rdmashim::fake::provider
