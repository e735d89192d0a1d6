// The owners of the C++ interface. Include <rdmashim/rdmashim.hpp> rather than this file.
#pragma once

#include <rdmashim/data_path.hpp>

namespace rdmashim {
inline namespace v1 {

using DeviceHandle = std::shared_ptr<rdmashim_device>;

// A move-only owner of one of the provider's objects. It keeps the device open. As with the verbs, an object
// must be destroyed before those that it refers to, which is the order of local variables.
template <class Object, rdmashim_status (*kDestroy)(rdmashim_device*, Object*)>
class Owner {
 public:
  Owner() = default;
  Owner(DeviceHandle device, Object* object) : device_(std::move(device)), object_(object) {}
  Owner(Owner&& other) noexcept : device_(std::move(other.device_)), object_(other.release()) {}
  Owner& operator=(Owner&& other) noexcept {
    Owner taken(std::move(other));
    std::swap(device_, taken.device_);
    std::swap(object_, taken.object_);
    return *this;
  }
  ~Owner() {
    if (object_ != nullptr) kDestroy(device(), object_);
  }

  Object* get() const { return object_; }
  Object* operator->() const { return object_; }
  explicit operator bool() const { return object_ != nullptr; }
  Object* release() { return std::exchange(object_, nullptr); }

  // Destroys it now, and says why if that fails. The destructor can only log.
  Expected<> destroy() {
    Expected<> destroyed(object_ != nullptr ? kDestroy(device(), object_) : RDMASHIM_OK);
    if (destroyed) object_ = nullptr;
    return destroyed;
  }

 protected:
  rdmashim_device* device() const { return device_.get(); }

  DeviceHandle device_;
  Object* object_ = nullptr;
};

namespace detail {

// Makes a C call whose last argument is the new object.
template <class Made, class Call, class... Args>
Expected<Made> make(const DeviceHandle& device, Call call, Args... args) {
  decltype(std::declval<Made>().get()) object = nullptr;
  return {call(device.get(), args..., &object), [&] { return Made(device, object); }};
}

// Makes a C call whose last argument is its answer.
template <class Value, class Call, class... Args>
Expected<Value> ask(Call call, Args... args) {
  Value value{};
  return {call(args..., &value), [&] { return value; }};
}

// The same for a wait, which can come back empty.
template <class Value, class Call, class... Args>
Expected<std::optional<Value>> wait(Call call, Args... args) {
  Value value{};
  const rdmashim_status status = call(args..., &value);
  return {status, [&] { return status == RDMASHIM_OK ? std::optional<Value>(value) : std::nullopt; }};
}

}  // namespace detail

using Ah = Owner<ibv_ah, rdmashim_destroy_ah>;
using Mw = Owner<ibv_mw, rdmashim_dealloc_mw>;

class Mr : public Owner<ibv_mr, rdmashim_dereg_mr> {
 public:
  using Owner::Owner;

  // For a region whose iova is its address.
  ibv_sge sge(const void* address, std::uint32_t length) const {
    return {reinterpret_cast<std::uintptr_t>(address), length, object_->lkey};
  }
  Remote remote(const void* address) const {
    return {reinterpret_cast<std::uintptr_t>(address), object_->rkey};
  }

  Expected<> rereg(int flags, const rdmashim_region& region) {
    return Expected<>(rdmashim_rereg_mr(device(), &object_, flags, &region));
  }
};

class Chunks : public Owner<rdmashim_chunks, rdmashim_dereg_chunks> {
 public:
  using Owner::Owner;

  ibv_mr* const* begin() const { return object_->mrs; }
  ibv_mr* const* end() const { return object_->mrs + object_->count; }
  ibv_mr* find(const void* address) const { return rdmashim_find_chunk(object_, address); }
};

class Channel : public Owner<ibv_comp_channel, rdmashim_destroy_comp_channel> {
 public:
  using Owner::Owner;

  // The CQ that has an event, already acknowledged; or nothing when the time ran out. -1 waits for ever.
  Expected<std::optional<ibv_cq*>> wait(int timeout_ms = -1) const {
    auto event = detail::wait<ibv_cq*>(rdmashim_get_cq_event, device(), object_, timeout_ms);
    if (event && *event) rdmashim_ack_cq_events(**event, 1);
    return event;
  }
};

class Cq : public Owner<ibv_cq, rdmashim_destroy_cq> {
 public:
  Cq() = default;
  Cq(DeviceHandle device, ibv_cq* cq, rdmashim_poller poller)
      : Owner(std::move(device), cq), poller_(poller) {}

  // Calls `visit` with each of up to `most` Completions, and gives their number.
  template <class Visit>
  Expected<std::size_t> poll(std::size_t most, Visit&& visit) const {
    return rdmashim::poll(poller_, most, visit);
  }
  Expected<int> poll(ibv_wc* completions, int capacity) const {
    return detail::ask<int>(rdmashim_poll_cq, device(), object_, capacity, completions);
  }

  Expected<> arm(bool solicited_only = false) const {
    return Expected<>(rdmashim_req_notify_cq(device(), object_, solicited_only));
  }
  Expected<> resize(int entries) { return Expected<>(rdmashim_resize_cq(device(), object_, entries)); }
  Expected<> moderate(std::uint16_t count, std::uint16_t period_us) {
    return Expected<>(rdmashim_moderate_cq(device(), object_, count, period_us));
  }
  rdmashim_poller poller() const { return poller_; }

 private:
  rdmashim_poller poller_{};
};

class Srq : public Owner<ibv_srq, rdmashim_destroy_srq> {
 public:
  using Owner::Owner;

  Expected<> post_recv(ibv_recv_wr* chain, ibv_recv_wr** bad) const {
    const int code = ibv_post_srq_recv(object_, chain, bad);
    if (code == 0) return {};
    return Expected<>(
        rdmashim_as_failure(rdmashim_recv_failed(device(), nullptr, object_, chain, *bad, code)));
  }
  Expected<> receive(std::uint64_t id, ibv_sge buffer) const {
    ibv_recv_wr request{id, nullptr, &buffer, 1};
    ibv_recv_wr* bad = nullptr;
    return post_recv(&request, &bad);
  }
  Expected<> modify(ibv_srq_attr attr, int mask) {
    return Expected<>(rdmashim_modify_srq(device(), object_, &attr, mask));
  }
  Expected<ibv_srq_attr> query() const {
    return detail::ask<ibv_srq_attr>(rdmashim_query_srq, device(), object_);
  }
};

class Qp : public Owner<ibv_qp, rdmashim_destroy_qp> {
 public:
  Qp() = default;
  Qp(DeviceHandle device, ibv_qp* qp, rdmashim_sq sq, const ibv_qp_cap& granted)
      : Owner(std::move(device), qp), sq_(sq), granted_(granted) {}

  const ibv_qp_cap& granted() const { return granted_; }
  const rdmashim_sq& sq() const { return sq_; }

  Batch batch() const { return Batch(sq_); }
  Expected<> post_send(ibv_send_wr* chain, ibv_send_wr** bad) const {
    return Expected<>(rdmashim_send_outcome(&sq_, chain, bad, ibv_post_send(sq_.private_post, chain, bad)));
  }
  Expected<> post_recv(ibv_recv_wr* chain, ibv_recv_wr** bad) const {
    const int code = ibv_post_recv(object_, chain, bad);
    if (code == 0) return {};
    return Expected<>(
        rdmashim_as_failure(rdmashim_recv_failed(device(), object_, nullptr, chain, *bad, code)));
  }
  Expected<> receive(std::uint64_t id, ibv_sge buffer) const {
    ibv_recv_wr request{id, nullptr, &buffer, 1};
    ibv_recv_wr* bad = nullptr;
    return post_recv(&request, &bad);
  }

  Expected<> modify(const ibv_qp_attr& attr, int mask) {
    return Expected<>(rdmashim_modify_qp(device(), object_, &attr, mask));
  }
  Expected<ibv_qp_attr> query(int mask) const {
    ibv_qp_attr attr{};
    return {rdmashim_query_qp(device(), object_, &attr, mask, nullptr), [&] { return attr; }};
  }

  // See rdmashim_prepare_qp() and rdmashim_connect_qp().
  Expected<rdmashim_endpoint> prepare(const rdmashim_port* port = nullptr,
                                      const rdmashim_connect_options& options = RDMASHIM_CONNECT_DEFAULTS) {
    options_ = options;
    return {rdmashim_prepare_qp(device(), object_, port, &options_, &local_), [&] { return local_; }};
  }
  Expected<> connect(const void* remote, std::size_t length) {
    return Expected<>(rdmashim_connect_qp(device(), object_, &local_, remote, length, &options_));
  }
  Expected<> connect(const rdmashim_endpoint& remote) { return connect(remote.bytes, sizeof remote.bytes); }

  Expected<> query_ece(ibv_ece& ece) const { return Expected<>(rdmashim_query_ece(device(), object_, &ece)); }
  Expected<> set_ece(ibv_ece& ece) { return Expected<>(rdmashim_set_ece(device(), object_, &ece)); }
  Expected<> attach(const ibv_gid& group, std::uint16_t lid) {
    return Expected<>(rdmashim_attach_mcast(device(), object_, &group, lid));
  }
  Expected<> detach(const ibv_gid& group, std::uint16_t lid) {
    return Expected<>(rdmashim_detach_mcast(device(), object_, &group, lid));
  }
  Expected<> bind(const Mw& window, ibv_mw_bind binding) const {
    return Expected<>(rdmashim_bind_mw(device(), object_, window.get(), &binding));
  }

 private:
  rdmashim_sq sq_{};
  ibv_qp_cap granted_{};
  rdmashim_endpoint local_{};
  rdmashim_connect_options options_ = RDMASHIM_CONNECT_DEFAULTS;
};

class Pd : public Owner<ibv_pd, rdmashim_dealloc_pd> {
 public:
  using Owner::Owner;

  Expected<Mr> reg_mr(void* address, std::size_t length, unsigned access) const {
    return detail::make<Mr>(device_, rdmashim_reg_mr, object_, address, length, access);
  }
  Expected<Mr> reg_mr_iova(void* address, std::size_t length, std::uint64_t iova, unsigned access) const {
    return detail::make<Mr>(device_, rdmashim_reg_mr_iova, object_, address, length, iova, access);
  }
  Expected<Mr> reg_dmabuf_mr(std::uint64_t offset, std::size_t length, std::uint64_t iova, int fd,
                             unsigned access) const {
    return detail::make<Mr>(device_, rdmashim_reg_dmabuf_mr, object_, offset, length, iova, fd, access);
  }
  Expected<Chunks> reg_chunks(void* address, std::size_t length, unsigned access,
                              std::size_t chunk_size = 0) const {
    return detail::make<Chunks>(device_, rdmashim_reg_chunks, object_, address, length, access, chunk_size);
  }
  Expected<> advise(int advice, std::uint32_t flags, ibv_sge range) const {
    return Expected<>(rdmashim_advise_mr(device(), object_, advice, flags, &range, 1));
  }

  Expected<Mw> alloc_mw(ibv_mw_type type) const {
    return detail::make<Mw>(device_, rdmashim_alloc_mw, object_, type);
  }
  Expected<Ah> create_ah(const ibv_ah_attr& attr) const {
    return detail::make<Ah>(device_, rdmashim_create_ah, object_, &attr);
  }
  Expected<Ah> create_ah(ibv_wc& received, ibv_grh& grh, std::uint8_t port) const {
    return detail::make<Ah>(device_, rdmashim_create_ah_from_wc, object_, &received, &grh, port);
  }
  // attr.attr becomes what was granted.
  Expected<Srq> create_srq(ibv_srq_init_attr& attr) const {
    return detail::make<Srq>(device_, rdmashim_create_srq, object_, &attr);
  }

  // The PD is filled in, and so is the comp_mask bit for send_ops_flags when it has any.
  Expected<Qp> create_qp(ibv_qp_init_attr_ex attr) const {
    attr.pd = object_;
    attr.comp_mask |= IBV_QP_INIT_ATTR_PD;
    if (attr.send_ops_flags != 0) attr.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
    ibv_qp* qp = nullptr;
    rdmashim_sq sq{};
    return {rdmashim_create_qp_ex(device(), &attr, &qp, &sq), [&] { return Qp(device_, qp, sq, attr.cap); }};
  }
};

}  // namespace v1
}  // namespace rdmashim
