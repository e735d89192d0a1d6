// rdmashim for C++17: move-only owners and expected-style results over the C interface, whose headers
// describe each call. Header-only, and it throws only from Expected::value().
#pragma once

#include <rdmashim/check.hpp>
#include <rdmashim/mad.hpp>
#include <rdmashim/objects.hpp>
#include <vector>

namespace rdmashim {
inline namespace v1 {

struct DeviceAttributes : ibv_device_attr_ex {
  std::uint64_t reported;  // enum rdmashim_device_attr
};

// An asynchronous event. Destroying it acknowledges it.
class Event {
 public:
  Event(DeviceHandle device, const ibv_async_event& event) : device_(std::move(device)), event_(event) {}
  Event(Event&&) = default;
  Event& operator=(Event&&) = delete;
  ~Event() {
    if (device_) rdmashim_ack_async_event(&event_);
  }

  const ibv_async_event* operator->() const { return &event_; }
  // See rdmashim_check_event().
  Expected<> check() const { return Expected<>(rdmashim_check_event(device_.get(), &event_)); }

 private:
  DeviceHandle device_;
  ibv_async_event event_;
};

// The device closes when it and all its objects have gone.
class Device {
 public:
  // With no name, the best device. See rdmashim_open().
  static Expected<Device> open(const char* name = nullptr, const rdmashim_options& options = {}) {
    rdmashim_device* device = nullptr;
    return {rdmashim_open(name, &options, &device), [&] { return Device(device); }};
  }
  // See rdmashim_open_matching().
  static Expected<Device> open_matching(const rdmashim_wish& wish, const rdmashim_options& options = {},
                                        const char* name = nullptr) {
    rdmashim_device* device = nullptr;
    return {rdmashim_open_matching(name, &wish, &options, &device), [&] { return Device(device); }};
  }
  static Expected<Device> adopt(ibv_context* context, const rdmashim_options& options = {}) {
    rdmashim_device* device = nullptr;
    return {rdmashim_adopt(context, &options, &device), [&] { return Device(device); }};
  }
  static Expected<std::vector<rdmashim_device_name>> list() {
    return collect<rdmashim_device_name>(rdmashim_list_devices);
  }

  Device(Device&&) = default;
  Device& operator=(Device&&) = default;

  rdmashim_device* get() const { return handle_.get(); }
  ibv_context* context() const { return rdmashim_context(get()); }
  const char* name() const { return context()->device->name; }

  Expected<rdmashim_feature> feature(const char* id) const {
    return detail::ask<rdmashim_feature>(rdmashim_get_feature, get(), id);
  }

  std::vector<rdmashim_fallback> fallbacks_taken() const {
    std::vector<rdmashim_fallback> taken(rdmashim_fallbacks_taken(get(), nullptr, 0));
    rdmashim_fallbacks_taken(get(), taken.data(), taken.size());
    return taken;
  }

  Expected<DeviceAttributes> query() const {
    DeviceAttributes attr{};
    return {rdmashim_query_device_ex(get(), &attr, &attr.reported), [&] { return attr; }};
  }
  Expected<ibv_port_attr> query_port(std::uint8_t port) const {
    return detail::ask<ibv_port_attr>(rdmashim_query_port, get(), port);
  }
  Expected<std::vector<rdmashim_gid>> gids(std::uint8_t port) const {
    return collect<rdmashim_gid>(rdmashim_query_gids, get(), port);
  }
  Expected<std::uint16_t> pkey(std::uint8_t port, int index) const {
    return detail::ask<std::uint16_t>(rdmashim_query_pkey, get(), port, index);
  }
  Expected<rdmashim_port> choose_port(const rdmashim_wish& wish = {}) const {
    return detail::ask<rdmashim_port>(rdmashim_choose_port, get(), &wish);
  }
  Expected<rdmashim_registrable> registrable() const {
    return detail::ask<rdmashim_registrable>(rdmashim_get_registrable, get());
  }

  Expected<Pd> alloc_pd() const { return detail::make<Pd>(handle_, rdmashim_alloc_pd); }
  Expected<Channel> create_channel() const {
    return detail::make<Channel>(handle_, rdmashim_create_comp_channel);
  }

  Expected<Cq> create_cq(const ibv_cq_init_attr_ex& attr) const {
    ibv_cq* cq = nullptr;
    rdmashim_poller poller{};
    return {rdmashim_create_cq_ex(get(), &attr, &cq, &poller), [&] { return Cq(handle_, cq, poller); }};
  }
  // With the length, the immediate data and the QP's number in each completion.
  Expected<Cq> create_cq(std::uint32_t entries, ibv_comp_channel* channel = nullptr) const {
    ibv_cq_init_attr_ex attr{};
    attr.cqe = entries;
    attr.channel = channel;
    attr.wc_flags = IBV_WC_EX_WITH_BYTE_LEN | IBV_WC_EX_WITH_IMM | IBV_WC_EX_WITH_QP_NUM;
    return create_cq(attr);
  }

  // See rdmashim_check_completion().
  Expected<> check(const ibv_wc& completion, ibv_qp* qp = nullptr,
                   int opcode = RDMASHIM_OPCODE_UNKNOWN) const {
    return Expected<>(rdmashim_check_completion(get(), completion.status, qp, opcode));
  }

  // Nothing, when the time ran out. -1 waits for ever.
  Expected<std::optional<Event>> next_event(int timeout_ms = -1) const {
    ibv_async_event event{};
    const rdmashim_status status = rdmashim_get_async_event(get(), timeout_ms, &event);
    return {status,
            [&] { return status == RDMASHIM_OK ? std::make_optional<Event>(handle_, event) : std::nullopt; }};
  }

 private:
  explicit Device(rdmashim_device* device) : handle_(device, rdmashim_close) {}

  // Makes a C call that fills an array, with more room if that was too short.
  template <class Item, class Call, class... Args>
  static Expected<std::vector<Item>> collect(Call call, Args... args) {
    std::vector<Item> items;
    std::size_t count = 32;
    rdmashim_status status = RDMASHIM_OK;
    while (status == RDMASHIM_OK && count > items.size()) {
      items.resize(count);
      status = call(args..., items.data(), items.size(), &count);
    }
    items.resize(count);
    return {status, [&] { return std::move(items); }};
  }

  DeviceHandle handle_;
};

// Whether protection was needed. See rdmashim_protect_fork().
inline Expected<bool> protect_fork() { return detail::ask<bool>(rdmashim_protect_fork); }

}  // namespace v1
}  // namespace rdmashim
