// Batches and completions of the C++ interface. Include <rdmashim/rdmashim.hpp> rather than this file.
#pragma once

#include <rdmashim/expected.hpp>

namespace rdmashim {
inline namespace v1 {

// One request of a batch, waiting for its data.
class Request {
 public:
  explicit Request(rdmashim_sq sq) : sq_(sq) {}

  Request sge(const ibv_sge& data) const {
    return rdmashim_wr_set_sge(sq_, data.lkey, data.addr, data.length), *this;
  }
  Request sges(const ibv_sge* data, std::size_t count) const {
    return rdmashim_wr_set_sge_list(sq_, count, data), *this;
  }
  // The data is copied before these two return.
  Request inline_data(const void* data, std::size_t length) const {
    return rdmashim_wr_set_inline_data(sq_, data, length), *this;
  }
  Request inline_data_list(const rdmashim_buffer* data, std::size_t count) const {
    return rdmashim_wr_set_inline_data_list(sq_, count, data), *this;
  }
  Request to(ibv_ah* ah, std::uint32_t qp_number, std::uint32_t qkey) const {
    return rdmashim_wr_set_ud_addr(sq_, ah, qp_number, qkey), *this;
  }
  Request to_srq(std::uint32_t srq_number) const { return rdmashim_wr_set_xrc_srqn(sq_, srq_number), *this; }

 private:
  rdmashim_sq sq_;
};

// Memory of the peer's.
struct Remote {
  std::uint64_t address;
  std::uint32_t rkey;
};

// It holds the queue's lock until post(). Destroyed before that, it posts nothing.
class Batch {
 public:
  explicit Batch(rdmashim_sq sq) : sq_(sq) { rdmashim_wr_start(sq_); }
  Batch(const Batch&) = delete;
  Batch& operator=(const Batch&) = delete;
  ~Batch() {
    if (open_) rdmashim_wr_abort(sq_);
  }

  // Begins a request; one of the operations below must follow.
  Batch& add(std::uint64_t id, unsigned flags = IBV_SEND_SIGNALED) {
    return rdmashim_wr_next(sq_, id, flags), *this;
  }

  Request send() { return rdmashim_wr_send(sq_), Request(sq_); }
  Request send_imm(std::uint32_t immediate) { return rdmashim_wr_send_imm(sq_, immediate), Request(sq_); }
  Request send_inv(std::uint32_t rkey) { return rdmashim_wr_send_inv(sq_, rkey), Request(sq_); }
  Request send_tso(const void* header, std::uint16_t size, std::uint16_t mss) {
    return rdmashim_wr_send_tso(sq_, header, size, mss), Request(sq_);
  }
  Request write(Remote at) { return rdmashim_wr_rdma_write(sq_, at.rkey, at.address), Request(sq_); }
  Request write_imm(Remote at, std::uint32_t immediate) {
    return rdmashim_wr_rdma_write_imm(sq_, at.rkey, at.address, immediate), Request(sq_);
  }
  Request read(Remote at) { return rdmashim_wr_rdma_read(sq_, at.rkey, at.address), Request(sq_); }
  Request fetch_add(Remote at, std::uint64_t add) {
    return rdmashim_wr_atomic_fetch_add(sq_, at.rkey, at.address, add), Request(sq_);
  }
  Request cmp_swap(Remote at, std::uint64_t compare, std::uint64_t swap) {
    return rdmashim_wr_atomic_cmp_swp(sq_, at.rkey, at.address, compare, swap), Request(sq_);
  }
  void atomic_write(Remote at, const std::uint64_t& value) {
    rdmashim_wr_atomic_write(sq_, at.rkey, at.address, &value);
  }
  void flush(Remote at, std::size_t length, std::uint8_t type, std::uint8_t level) {
    rdmashim_wr_flush(sq_, at.rkey, at.address, length, type, level);
  }
  void bind_mw(ibv_mw* mw, std::uint32_t rkey, const ibv_mw_bind_info& info) {
    rdmashim_wr_bind_mw(sq_, mw, rkey, &info);
  }
  void local_inv(std::uint32_t rkey) { rdmashim_wr_local_inv(sq_, rkey); }

  // Ends the batch, whatever the result. See rdmashim_wr_complete().
  Expected<> post() {
    open_ = false;
    return Expected<>(rdmashim_wr_complete(sq_));
  }

 private:
  rdmashim_sq sq_;
  bool open_ = true;
};

// The completion that a poll is at. A field with a flag in wc_flags may be read only if that flag was given.
class Completion {
 public:
  explicit Completion(rdmashim_poller poller) : poller_(poller) {}

  std::uint64_t id() const { return rdmashim_wc_wr_id(poller_); }
  ibv_wc_status status() const { return rdmashim_wc_status(poller_); }
  ibv_wc_opcode opcode() const { return rdmashim_wc_opcode(poller_); }
  std::uint32_t vendor_err() const { return rdmashim_wc_vendor_err(poller_); }
  std::uint32_t byte_len() const { return rdmashim_wc_byte_len(poller_); }
  std::uint32_t imm_data() const { return rdmashim_wc_imm_data(poller_); }
  std::uint32_t invalidated_rkey() const { return rdmashim_wc_invalidated_rkey(poller_); }
  std::uint32_t qp_num() const { return rdmashim_wc_qp_num(poller_); }
  std::uint32_t src_qp() const { return rdmashim_wc_src_qp(poller_); }
  unsigned flags() const { return rdmashim_wc_flags(poller_); }
  std::uint64_t timestamp() const { return rdmashim_wc_completion_ts(poller_); }
  std::uint64_t wallclock_ns() const { return rdmashim_wc_completion_wallclock_ns(poller_); }
  // For the remaining rdmashim_wc_* calls.
  rdmashim_poller poller() const { return poller_; }

  // See rdmashim_check_completion().
  Expected<> check(ibv_qp* qp = nullptr, int opcode = RDMASHIM_OPCODE_UNKNOWN) const {
    if (status() == IBV_WC_SUCCESS) return {};
    return Expected<>(rdmashim_check_completion(poller_.private_device, status(), qp, opcode));
  }

 private:
  rdmashim_poller poller_;
};

// Calls `visit` with each of up to `most` completions, and gives their number. `visit` must not poll this CQ.
template <class Visit>
Expected<std::size_t> poll(const rdmashim_poller& poller, std::size_t most, Visit&& visit) {
  if (most == 0) return std::size_t{0};
  ibv_cq_ex* const cq = poller.private_cq;
  std::size_t left = most;
  ibv_poll_cq_attr attr{};
  int code = ibv_start_poll(cq, &attr);
  if (code == 0) {
    const struct End {
      ibv_cq_ex* cq;
      ~End() { ibv_end_poll(cq); }
    } end{cq};
    do {
      visit(Completion({cq, poller.private_device}));
    } while (--left != 0 && (code = ibv_next_poll(cq)) == 0);
  }
  return {rdmashim_poll_outcome(poller, code), [&] { return most - left; }};
}

}  // namespace v1
}  // namespace rdmashim
