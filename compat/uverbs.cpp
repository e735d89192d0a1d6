#include "compat/uverbs.hpp"

#include <algorithm>
#include <cstring>

#include "compat/uverbs_wire.hpp"

namespace rdmashim {
namespace {

constexpr std::uint32_t kNoHandle = 0xFFFFFFFF;

int send(int fd, const void* request, std::size_t size) { return write(fd, request, size) < 0 ? errno : 0; }

wire::ExtendedHeaders extended_headers(std::uint32_t command, std::size_t body_size, void* response,
                                       std::size_t response_size) {
  return {.header = {wire::kExtended | command, static_cast<std::uint16_t>(body_size / 8),
                     static_cast<std::uint16_t>(response_size / 8)},
          .response = reinterpret_cast<std::uintptr_t>(response)};
}

int send_extended_modify(int fd, const wire::ExtendedModifyQp& body) {
  std::uint64_t response = 0;
  const struct {
    wire::ExtendedHeaders headers;
    wire::ExtendedModifyQp body;
  } request{extended_headers(wire::kModifyQp, sizeof body, &response, sizeof response), body};
  return send(fd, &request, sizeof request);
}

}  // namespace

Native<GuardedRequests> GuardedRequests::create() {
  auto pages = map_memory(2 * page_size());
  if (!pages) return tl::unexpected(pages.error());
  if (mprotect(pages->get() + page_size(), page_size(), PROT_NONE) != 0) {
    return tl::unexpected(refused_by_system("mprotect"));
  }
  return GuardedRequests(std::move(*pages));
}

template <class Headers>
void* GuardedRequests::before_guard(const Headers& headers) {
  std::byte* guard = pages_.get() + pages_.get_deleter().length / 2;
  return std::memcpy(guard - sizeof headers, &headers, sizeof headers);
}

int GuardedRequests::header_only(int fd, std::uint32_t command) {
  const wire::Header header{command, sizeof(wire::Header) / 4, 0};
  return send(fd, before_guard(header), sizeof header);
}

int GuardedRequests::extended(int fd, std::uint32_t command, std::uint16_t in_words) {
  constexpr std::size_t kResponseSize = 512;
  const std::size_t body_size = in_words * std::size_t{8};
  const auto headers = extended_headers(command, body_size, pages_.get(), kResponseSize);
  return send(fd, before_guard(headers), sizeof headers + body_size);
}

int GuardedRequests::method(int fd, std::uint32_t driver_id, std::uint16_t object, std::uint16_t method) {
  const wire::IoctlHeader header{.length = sizeof(wire::IoctlHeader) + wire::kIoctlAttributeSize,
                                 .object = object,
                                 .method = method,
                                 .attribute_count = 1,
                                 .driver_id = driver_id};
  return ioctl(fd, wire::kIoctlRequest, before_guard(header)) < 0 ? errno : 0;
}

// The kernel checks the id before it looks the method up. So this is the negative control for methods too.
Native<std::optional<int>> GuardedRequests::driver_id(int fd) {
  constexpr std::uint16_t kNoSuchObject = 0xFFF;
  int code = EINVAL;
  for (int id = 0; id < 256 && code == EINVAL; ++id) {
    code = method(fd, id, kNoSuchObject, 0);
    if (code == EPROTONOSUPPORT) return id;
    if (code == ENOTTY) return std::nullopt;
  }
  return tl::unexpected(Refusal{"an ioctl for no object", code, {}});
}

Native<std::vector<std::byte>> raw_query_device(int fd) {
  // The kernel caps response_length at the buffer, so offer far more than is known.
  std::vector<std::byte> reply(1024);
  const struct {
    wire::ExtendedHeaders headers;
    std::uint64_t body;
  } request{extended_headers(wire::kQueryDevice, sizeof(std::uint64_t), reply.data(), reply.size()), 0};
  if (const int code = send(fd, &request, sizeof request)) {
    return tl::unexpected(Refusal{"extended QUERY_DEVICE", code, {}});
  }
  std::uint32_t length = 0;
  std::memcpy(&length, &reply[wire::kResponseLengthOffset], sizeof length);
  reply.resize(std::min<std::size_t>(length, reply.size()));
  return reply;
}

int raw_modify_no_qp(int fd, bool extended, std::uint32_t attr_mask) {
  const wire::ModifyQp body{.qp_handle = kNoHandle, .attr_mask = attr_mask};
  if (extended) return send_extended_modify(fd, {.base = body});
  const struct {
    wire::Header header;
    wire::ModifyQp body;
  } request{{wire::kModifyQp, (sizeof(wire::Header) + sizeof body) / 4, 0}, body};
  return send(fd, &request, sizeof request);
}

int raw_set_rate_limit(const ibv_qp& qp, std::optional<ibv_qp_state> state, std::uint32_t kbps) {
  const wire::ModifyQp base{.qp_handle = qp.handle,
                            .attr_mask = IBV_QP_RATE_LIMIT | (state ? std::uint32_t{IBV_QP_STATE} : 0),
                            .qp_state = static_cast<std::uint8_t>(state.value_or(IBV_QPS_RESET))};
  return send_extended_modify(qp.context->cmd_fd, {.base = base, .rate_limit = kbps});
}

}  // namespace rdmashim
