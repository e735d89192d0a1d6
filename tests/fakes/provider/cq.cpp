// Completion queues, plain and extended, and their channels.
#include <sys/eventfd.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>

#include "tests/fakes/provider/objects.hpp"

namespace rdmashim::fake::provider {
namespace {

constexpr unsigned kCreateCq = 18;
constexpr std::uint64_t kTimestamps =
    IBV_WC_EX_WITH_COMPLETION_TIMESTAMP | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK;

bool fits(ibv_context* context, std::int64_t entries) {
  return entries >= 1 && entries <= driver_of(context).attr.orig_attr.max_cqe;
}

Cq* create(ibv_context* context, const ibv_cq_init_attr_ex& attr) {
  if (enter(context, Verb::create_cq) != 0) return nullptr;
  if ((attr.wc_flags & kTimestamps) != 0) {
    if (const int error = kernel::extended_refusal(*context_of(context).file, kCreateCq))
      return refuse(error);
  }
  if (!fits(context, attr.cqe) || attr.comp_vector != 0) return refuse(EINVAL);
  const auto guard = kernel::lock();
  Cq* cq = make<Cq>(context);
  cq->context = context;
  cq->channel = attr.channel;
  cq->cq_context = attr.cq_context;
  cq->cqe = static_cast<int>(attr.cqe);
  cq->handle = context_of(context).file->next_handle++;
  if (attr.channel != nullptr) ++own<Channel>(attr.channel).refcnt;
  return cq;
}

ibv_cq* create_cq(ibv_context* context, int entries, void* user, ibv_comp_channel* channel, int vector) {
  return ibv_cq_ex_to_cq(create(
      context, {static_cast<std::uint32_t>(entries), user, channel, static_cast<std::uint32_t>(vector)}));
}

// Moves the oldest entry to `current`.
bool take(Cq& cq) {
  const auto guard = kernel::lock();
  if (cq.entries.empty()) return false;
  cq.current = cq.entries.front();
  cq.entries.pop_front();
  const auto sender = queue_pairs().find(cq.current.wc.qp_num);
  if (sender != queue_pairs().end()) {
    sender->second->retired = std::max(sender->second->retired, cq.current.sequence);
  }
  return true;
}

int poll_cq(ibv_cq* cq, int wanted, ibv_wc* out) {
  Cq& mine = own<Cq>(cq);
  if (const int error = kernel::account(adapter_of(cq->context), Verb::poll_cq)) return -error;
  const auto guard = kernel::lock();
  int count = 0;
  while (count < wanted && take(mine)) out[count++] = mine.current.wc;
  return count;
}

int next_poll(ibv_cq_ex* cq) {
  Cq& mine = own<Cq>(cq);
  if (!take(mine)) return ENOENT;
  cq->status = mine.current.wc.status;
  cq->wr_id = mine.current.wc.wr_id;
  return 0;
}

int start_poll(ibv_cq_ex* cq, ibv_poll_cq_attr* /*attr*/) {
  const int error = kernel::account(adapter_of(cq->context), Verb::poll_cq);
  return error != 0 ? error : next_poll(cq);
}

template <class Result, auto Field>
Result read_field(ibv_cq_ex* cq) {
  return own<Cq>(cq).current.wc.*Field;
}

// Readers that were not asked for stay null.
void install_readers(Cq& cq, std::uint64_t flags) {
  const auto with = [&](std::uint64_t flag) { return (flags & flag) != 0; };
  cq.start_poll = start_poll;
  cq.next_poll = next_poll;
  cq.end_poll = [](ibv_cq_ex* current) { own<Cq>(current); };
  cq.read_opcode = read_field<ibv_wc_opcode, &ibv_wc::opcode>;
  cq.read_vendor_err = read_field<std::uint32_t, &ibv_wc::vendor_err>;
  cq.read_wc_flags = read_field<unsigned, &ibv_wc::wc_flags>;
  if (with(IBV_WC_EX_WITH_BYTE_LEN)) cq.read_byte_len = read_field<std::uint32_t, &ibv_wc::byte_len>;
  if (with(IBV_WC_EX_WITH_QP_NUM)) cq.read_qp_num = read_field<std::uint32_t, &ibv_wc::qp_num>;
  if (with(IBV_WC_EX_WITH_SRC_QP)) cq.read_src_qp = read_field<std::uint32_t, &ibv_wc::src_qp>;
  if (with(IBV_WC_EX_WITH_SLID)) cq.read_slid = read_field<std::uint32_t, &ibv_wc::slid>;
  if (with(IBV_WC_EX_WITH_SL)) cq.read_sl = read_field<std::uint8_t, &ibv_wc::sl>;
  if (with(IBV_WC_EX_WITH_DLID_PATH_BITS)) {
    cq.read_dlid_path_bits = read_field<std::uint8_t, &ibv_wc::dlid_path_bits>;
  }
  if (with(IBV_WC_EX_WITH_IMM)) {
    cq.read_imm_data = [](ibv_cq_ex* current) { return own<Cq>(current).current.wc.imm_data; };
  }
  if (with(kTimestamps)) {
    cq.read_completion_ts = [](ibv_cq_ex* current) { return own<Cq>(current).current.time; };
    cq.read_completion_wallclock_ns = cq.read_completion_ts;
  }
}

ibv_cq_ex* create_cq_ex(ibv_context* context, ibv_cq_init_attr_ex* attr) {
  const bool has_clock = driver_of(context).attr.completion_timestamp_mask != 0;
  const std::uint64_t known = IBV_WC_STANDARD_FLAGS | (has_clock ? kTimestamps : 0);
  if ((attr->wc_flags & ~known) != 0) return refuse(EOPNOTSUPP);
  Cq* cq = create(context, *attr);
  if (cq != nullptr) install_readers(*cq, attr->wc_flags);
  return cq;
}

int req_notify_cq(ibv_cq* cq, int solicited_only) {
  Cq& mine = own<Cq>(cq);
  if (const int error = kernel::account(adapter_of(cq->context), Verb::req_notify_cq)) return error;
  const auto guard = kernel::lock();
  mine.armed = true;
  mine.solicited_only = solicited_only != 0;
  return 0;
}

int resize_cq(ibv_cq* cq, int entries) {
  Cq& mine = own<Cq>(cq);
  if (const int error = enter(cq->context, Verb::resize_cq, Op::resize_cq)) return error;
  const auto guard = kernel::lock();
  if (!fits(cq->context, entries) || static_cast<std::size_t>(entries) < mine.entries.size()) {
    return from_kernel(EINVAL);
  }
  mine.cqe = entries;
  return 0;
}

int modify_cq(ibv_cq* cq, ibv_modify_cq_attr* attr) {
  own<Cq>(cq);
  if (attr->attr_mask != IBV_CQ_ATTR_MODERATE) return EINVAL;
  if (const int error = enter(cq->context, Verb::modify_cq, Op::modify_cq)) return error;
  const ibv_cq_moderation_caps& caps = driver_of(cq->context).attr.cq_mod_caps;
  return from_kernel(attr->moderate.cq_period > caps.max_cq_period ? EINVAL : 0);
}

int destroy_cq(ibv_cq* cq) {
  Cq& mine = own<Cq>(cq);
  if (const int error = enter(cq->context, Verb::destroy_cq)) return error;
  const auto guard = kernel::lock();
  if (mine.users != 0) return from_kernel(EBUSY);
  if (mine.events_delivered != mine.comp_events_completed) {
    kernel::violation("ibv_destroy_cq would wait for ever for an event to be acknowledged");
  }
  if (mine.channel != nullptr) {
    Channel& channel = own<Channel>(mine.channel);
    --channel.refcnt;
    eventfd_t unread = 0;
    for (auto count = std::erase(channel.events, cq); count != 0; --count) eventfd_read(channel.fd, &unread);
  }
  return dispose(cq->context, mine);
}

}  // namespace

void complete(ibv_cq* cq, Completion completion, bool solicited) {
  Cq& mine = own<Cq>(cq);
  if (mine.entries.size() >= static_cast<std::size_t>(mine.cqe)) {
    if (!mine.overrun) raise_event(cq->context, {.element = {.cq = cq}, .event_type = IBV_EVENT_CQ_ERR});
    mine.overrun = true;
    return;
  }
  completion.time = std::chrono::steady_clock::now().time_since_epoch().count();
  mine.entries.push_back(completion);
  const bool wanted = !mine.solicited_only || solicited || completion.wc.status != IBV_WC_SUCCESS;
  if (!mine.armed || !wanted || mine.channel == nullptr) return;
  mine.armed = false;
  own<Channel>(mine.channel).events.push_back(cq);
  eventfd_write(mine.channel->fd, 1);
}

ibv_comp_channel* create_channel(ibv_context* context) {
  if (enter(context, Verb::create_comp_channel) != 0) return nullptr;
  auto* channel = make<Channel>(context);
  channel->context = context;
  channel->fd = eventfd(0, EFD_CLOEXEC | EFD_SEMAPHORE);
  return channel;
}

int destroy_channel(ibv_comp_channel* channel) {
  const auto guard = kernel::lock();
  Channel& mine = own<Channel>(channel);
  if (mine.refcnt != 0) return EBUSY;
  close(mine.fd);
  return dispose(channel->context, mine);
}

int next_cq_event(ibv_comp_channel* channel, ibv_cq** cq) {
  Channel& mine = own<Channel>(channel);
  eventfd_t one = 0;
  if (eventfd_read(mine.fd, &one) != 0) return -1;
  const auto guard = kernel::lock();
  *cq = mine.events.front();
  mine.events.pop_front();
  ++own<Cq>(*cq).events_delivered;
  return 0;
}

void ack_cq_events(ibv_cq* cq, unsigned count) {
  const auto guard = kernel::lock();
  own<Cq>(cq).comp_events_completed += count;
}

void install_cq(const Device& device, Ops& ops) {
  ops.hidden.create_cq = create_cq;
  ops.hidden.destroy_cq = destroy_cq;
  ops.slots.context.ops.poll_cq = poll_cq;
  ops.slots.context.ops.req_notify_cq = req_notify_cq;
  if (provider_has(device, Op::cq_ex)) ops.hidden.create_cq_ex = create_cq_ex;
  if (provider_has(device, Op::resize_cq)) ops.hidden.resize_cq = resize_cq;
  if (provider_has(device, Op::modify_cq)) ops.slots.modify_cq = modify_cq;
}

}  // namespace rdmashim::fake::provider
