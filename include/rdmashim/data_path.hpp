// Batches and completions of the C++ interface. Include <rdmashim/rdmashim.hpp> rather than this file.
#pragma once

#include <rdmashim/expected.hpp>

namespace rdmashim {
inline namespace v2 {

// The current WR of a Batch. Its members set the data and the destination; Batch::post() reports their
// errors.
class Request {
 public:
  explicit Request(rdmashim_sq sq) : sq_(sq) {}

  // Sets the WR's data to one SGE. The memory must stay valid until the WR completes.
  Request sge(const ibv_sge& data) const {
    rdmashim_wr_set_sge(sq_, data.lkey, data.addr, data.length);
    return *this;
  }
  // Sets the WR's data to a list of SGEs. The list itself is copied.
  Request sges(const ibv_sge* data, std::size_t count) const {
    rdmashim_wr_set_sge_list(sq_, count, data);
    return *this;
  }
  // Copies data into the WR, up to max_inline_data bytes. It needs no MR.
  Request inline_data(const void* data, std::size_t length) const {
    rdmashim_wr_set_inline_data(sq_, data, length);
    return *this;
  }
  // Copies several buffers into the WR.
  Request inline_data_list(const rdmashim_buffer* data, std::size_t count) const {
    rdmashim_wr_set_inline_data_list(sq_, count, data);
    return *this;
  }
  // Sets the destination on a UD QP. The AH must stay valid until the WR completes.
  Request to(ibv_ah* ah, std::uint32_t qp_number, std::uint32_t qkey) const {
    rdmashim_wr_set_ud_addr(sq_, ah, qp_number, qkey);
    return *this;
  }
  // Sets the destination SRQ on an XRC QP.
  Request to_srq(std::uint32_t srq_number) const {
    rdmashim_wr_set_xrc_srqn(sq_, srq_number);
    return *this;
  }

 private:
  rdmashim_sq sq_;
};

// An address in one of the peer's MRs or MWs.
struct Remote {
  std::uint64_t address;
  std::uint32_t rkey;
};

// A batch of send WRs; see rdmashim_wr_start(). It holds the SQ's lock until post() or abort(), and must end
// before its QP is destroyed. The destructor discards a batch that was not posted.
class Batch {
 public:
  explicit Batch(rdmashim_sq sq) : sq_(sq) { rdmashim_wr_start(sq_); }
  Batch(const Batch&) = delete;
  Batch& operator=(const Batch&) = delete;
  ~Batch() { abort(); }

  // Sets the wr_id and the enum ibv_send_flags of the next WR. One of the operations below must follow.
  Batch& add(std::uint64_t id, unsigned flags = IBV_SEND_SIGNALED) {
    rdmashim_wr_next(sq_, id, flags);
    return *this;
  }

  // Adds a SEND WR.
  Request send() {
    rdmashim_wr_send(sq_);
    return Request(sq_);
  }
  // Adds a SEND WR with immediate data, in network byte order.
  Request send_imm(std::uint32_t immediate) {
    rdmashim_wr_send_imm(sq_, immediate);
    return Request(sq_);
  }
  // Adds a SEND WR that invalidates the peer's `rkey`.
  Request send_inv(std::uint32_t rkey) {
    rdmashim_wr_send_inv(sq_, rkey);
    return Request(sq_);
  }
  // Adds a TCP segmentation offload WR.
  Request send_tso(const void* header, std::uint16_t size, std::uint16_t mss) {
    rdmashim_wr_send_tso(sq_, header, size, mss);
    return Request(sq_);
  }
  // Adds an RDMA WRITE WR.
  Request write(Remote at) {
    rdmashim_wr_rdma_write(sq_, at.rkey, at.address);
    return Request(sq_);
  }
  // Adds an RDMA WRITE WR with immediate data, in network byte order.
  Request write_imm(Remote at, std::uint32_t immediate) {
    rdmashim_wr_rdma_write_imm(sq_, at.rkey, at.address, immediate);
    return Request(sq_);
  }
  // Adds an RDMA READ WR.
  Request read(Remote at) {
    rdmashim_wr_rdma_read(sq_, at.rkey, at.address);
    return Request(sq_);
  }
  // Adds a fetch-and-add WR. Its SGE receives the old value.
  Request fetch_add(Remote at, std::uint64_t add) {
    rdmashim_wr_atomic_fetch_add(sq_, at.rkey, at.address, add);
    return Request(sq_);
  }
  // Adds a compare-and-swap WR. Its SGE receives the old value.
  Request cmp_swap(Remote at, std::uint64_t compare, std::uint64_t swap) {
    rdmashim_wr_atomic_cmp_swp(sq_, at.rkey, at.address, compare, swap);
    return Request(sq_);
  }
  // Adds an ATOMIC WRITE WR of 8 bytes.
  void atomic_write(Remote at, const std::uint64_t& value) {
    rdmashim_wr_atomic_write(sq_, at.rkey, at.address, &value);
  }
  // Adds a FLUSH WR; see rdmashim_wr_flush().
  void flush(Remote at, std::size_t length, std::uint8_t type, std::uint8_t level) {
    rdmashim_wr_flush(sq_, at.rkey, at.address, length, type, level);
  }
  // Adds a WR that binds a type 2 MW, with `rkey` as its new key.
  void bind_mw(ibv_mw* mw, std::uint32_t rkey, const ibv_mw_bind_info& info) {
    rdmashim_wr_bind_mw(sq_, mw, rkey, &info);
  }
  // Adds a WR that invalidates a local `rkey`.
  void local_inv(std::uint32_t rkey) { rdmashim_wr_local_inv(sq_, rkey); }

  // Posts all of the WRs or none, and ends the batch either way. For the errors, see rdmashim_wr_complete().
  Expected<> post() {
    open_ = false;
    return Expected<>(rdmashim_wr_complete(sq_));
  }
  // Ends the batch and discards its WRs. It does nothing if the batch has ended.
  void abort() {
    if (std::exchange(open_, false)) rdmashim_wr_abort(sq_);
  }

 private:
  rdmashim_sq sq_;
  bool open_ = true;
};

// The current CQE of a poll. It is valid only until the visitor returns.
class Completion {
 public:
  explicit Completion(rdmashim_poller poller) : poller_(poller) {}

  // These read the CQE's fields, like the rdmashim_wc_* calls. A field that has an IBV_WC_EX_WITH_* flag may
  // be read only if the CQ's wc_flags had it.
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
  std::uint32_t slid() const { return rdmashim_wc_slid(poller_); }
  std::uint8_t sl() const { return rdmashim_wc_sl(poller_); }
  std::uint8_t dlid_path_bits() const { return rdmashim_wc_dlid_path_bits(poller_); }
  std::uint16_t cvlan() const { return rdmashim_wc_cvlan(poller_); }
  std::uint32_t flow_tag() const { return rdmashim_wc_flow_tag(poller_); }
  std::uint64_t timestamp() const { return rdmashim_wc_completion_ts(poller_); }
  std::uint64_t wallclock_ns() const { return rdmashim_wc_completion_wallclock_ns(poller_); }
  // Returns the handle for the C calls.
  rdmashim_poller poller() const { return poller_; }

  // Succeeds for IBV_WC_SUCCESS, and otherwise explains the status. `opcode` is that of the WR.
  Expected<> check(ibv_qp* qp = nullptr, int opcode = RDMASHIM_OPCODE_UNKNOWN) const {
    if (status() == IBV_WC_SUCCESS) return {};
    return Expected<>(rdmashim_check_completion(poller_.private_device, status(), qp, opcode));
  }

 private:
  rdmashim_poller poller_;
};

// Polls up to `most` CQEs, calls visit(Completion) for each, and returns their number. `visit` runs under the
// CQ's lock, so it must not poll this CQ.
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
  return {rdmashim_private_poll_status(poller, code), [&] { return most - left; }};
}

}  // namespace v2
}  // namespace rdmashim
