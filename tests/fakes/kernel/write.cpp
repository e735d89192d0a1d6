// write() on a uverbs node: each era's dispatcher, and each handler as far as its first copy from user
// memory.
#include <rdma/ib_user_verbs.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <vector>

#include "tests/fakes/kernel/commands.hpp"
#include "tests/fakes/kernel/kernel.hpp"

namespace rdmashim::fake::kernel {
namespace {

constexpr std::size_t kHeader = sizeof(ib_uverbs_cmd_hdr);
constexpr std::size_t kBothHeaders = kHeader + sizeof(ib_uverbs_ex_cmd_hdr);
constexpr std::uint32_t kNoHandle = 0xffffffff;

struct Request {
  std::uintptr_t buffer;
  std::size_t count;
  ib_uverbs_cmd_hdr header;
  ib_uverbs_ex_cmd_hdr second;

  bool extended() const { return (header.command & kExtendedFlag) != 0; }
  unsigned number() const { return header.command & 0xff; }
  bool has_stray_bits() const { return (header.command & ~(kExtendedFlag | 0xff)) != 0; }
  bool legacy_length_matches() const { return header.in_words * std::size_t{4} == count; }
  std::size_t body_size() const { return extended() ? header.in_words * std::size_t{8} : count - kHeader; }
  std::size_t room() const { return header.out_words * std::size_t{extended() ? 8U : 4U}; }
};

Era era() { return world().kernel.era(); }

bool lacks_context(const File& file, bool extended, unsigned number) {
  return !file.has_context && (extended || number != IB_USER_VERBS_CMD_GET_CONTEXT);
}

int executed(const Command& command) {
  violation(std::string("a raw write executed ") + command.name);
  return 0;
}

// Eras A and B.
int look_up_early(const File& file, bool extended, unsigned number) {
  if (find_command(extended, number) == nullptr) return extended && era() == Era::b ? ENOSYS : EINVAL;
  if (lacks_context(file, extended, number)) return EINVAL;
  return in_driver_mask(file.device, extended, number) ? 0 : ENOSYS;
}

int look_up_era_c(const File& file, bool extended, unsigned number) {
  const bool tests_bounds = tree() == 409 || tree() >= 414;
  if (tests_bounds && number >= table_size(extended)) return EINVAL;
  // The mask is chosen by the number alone, whatever the extended flag says.
  if (!in_driver_mask(file.device, number > kLastLegacy, number)) return EOPNOTSUPP;
  if (lacks_context(file, extended, number)) return EINVAL;
  if (find_command(extended, number) == nullptr) return extended ? ENOSYS : EINVAL;
  return 0;
}

int check_lengths(Request& request) {
  if (!request.extended()) return request.legacy_length_matches() ? 0 : EINVAL;
  if (request.count < kBothHeaders) return EINVAL;
  ib_uverbs_ex_cmd_hdr& second = request.second;
  if (!copy_from_user(&second, request.buffer + kHeader, sizeof second)) return EFAULT;
  if (request.body_size() + second.provider_in_words * std::size_t{8} != request.count - kBothHeaders) {
    return EINVAL;
  }
  if (second.cmd_hdr_reserved != 0) return EINVAL;
  const bool has_room = request.header.out_words != 0 || second.provider_out_words != 0;
  return has_room == (second.response != 0) ? 0 : EINVAL;
}

int dispatch_era_d(const File& file, Request& request) {
  if (find_command(request.extended(), request.number()) == nullptr) return EOPNOTSUPP;
  if (const int error = check_lengths(request)) return error;
  if (tree() == 418 && lacks_context(file, request.extended(), request.number())) return EINVAL;
  return in_driver_mask(file.device, request.extended(), request.number()) ? 0 : EOPNOTSUPP;
}

int dispatch_era_e(const File& file, Request& request) {
  if (request.number() >= table_size(request.extended(), &file.device)) return EOPNOTSUPP;
  const Command* command = find_for_device(file.device, request.extended(), request.number());
  // An empty slot holds a stub that is taken for a legacy command.
  if (command == nullptr) return request.legacy_length_matches() ? EOPNOTSUPP : EINVAL;
  if (const int error = check_lengths(request)) return error;
  if (request.extended()) return 0;
  if (request.number() == IB_USER_VERBS_CMD_DESTROY_CQ && request.count == 16) return 0;
  return request.body_size() < command->request || request.room() < command->response ? ENOSPC : 0;
}

int dispatch(const File& file, Request& request) {
  if (era() == Era::a && !request.legacy_length_matches()) return EINVAL;
  if (request.has_stray_bits()) return EINVAL;
  if (era() == Era::e) return dispatch_era_e(file, request);
  if (era() == Era::d) return dispatch_era_d(file, request);
  const auto look_up = era() == Era::c ? look_up_era_c : look_up_early;
  if (const int error = look_up(file, request.extended(), request.number())) return error;
  return check_lengths(request);
}

ibv_ah_attr decode(const ib_uverbs_qp_dest& dest) {
  ibv_ah_attr address{.grh = {.flow_label = dest.flow_label,
                              .sgid_index = dest.sgid_index,
                              .hop_limit = dest.hop_limit,
                              .traffic_class = dest.traffic_class},
                      .dlid = dest.dlid,
                      .sl = dest.sl,
                      .src_path_bits = dest.src_path_bits,
                      .static_rate = dest.static_rate,
                      .is_global = dest.is_global,
                      .port_num = dest.port_num};
  std::memcpy(address.grh.dgid.raw, dest.dgid, sizeof dest.dgid);
  return address;
}

ibv_qp_attr decode(const ib_uverbs_ex_modify_qp& wire) {
  const ib_uverbs_modify_qp& base = wire.base;
  return {.qp_state = static_cast<ibv_qp_state>(base.qp_state),
          .cur_qp_state = static_cast<ibv_qp_state>(base.cur_qp_state),
          .path_mtu = static_cast<ibv_mtu>(base.path_mtu),
          .path_mig_state = static_cast<ibv_mig_state>(base.path_mig_state),
          .qkey = base.qkey,
          .rq_psn = base.rq_psn,
          .sq_psn = base.sq_psn,
          .dest_qp_num = base.dest_qp_num,
          .qp_access_flags = base.qp_access_flags,
          .ah_attr = decode(base.dest),
          .alt_ah_attr = decode(base.alt_dest),
          .pkey_index = base.pkey_index,
          .alt_pkey_index = base.alt_pkey_index,
          .en_sqd_async_notify = base.en_sqd_async_notify,
          .max_rd_atomic = base.max_rd_atomic,
          .max_dest_rd_atomic = base.max_dest_rd_atomic,
          .min_rnr_timer = base.min_rnr_timer,
          .port_num = base.port_num,
          .timeout = base.timeout,
          .retry_cnt = base.retry_cnt,
          .rnr_retry = base.rnr_retry,
          .alt_port_num = base.alt_port_num,
          .alt_timeout = base.alt_timeout,
          .rate_limit = wire.rate_limit};
}

int run_modify_qp(File& file, const Request& request, const Command& command, const std::vector<char>& body) {
  ib_uverbs_ex_modify_qp wire{};
  std::memcpy(&wire, body.data(), std::min(body.size(), sizeof wire));
  const std::uint32_t handle = wire.base.qp_handle;
  const auto guard = lock();
  const bool own_qp = request.extended() && file.qps.contains(handle);
  if (request.body_size() < command.request || (handle != kNoHandle && !own_qp)) return executed(command);
  return modify_qp(file, handle, decode(wire), wire.base.attr_mask, request.extended());
}

int run_query_device(const File& file, const Request& request, const std::vector<char>& body) {
  if (std::ranges::any_of(body, [](char byte) { return byte != 0; })) return EINVAL;
  if (era() != Era::e && request.room() < 184) return ENOSPC;
  const bool provider_words = request.second.provider_in_words != 0 || request.second.provider_out_words != 0;
  if (provider_words && (file.device.driver.is("rxe") || tree() == 404)) return EINVAL;
  return write_device_attr(file.device, request.second.response, request.room());
}

// Before 5.0 only some of the handlers that answer look at the room for the answer.
bool tests_room(unsigned number) {
  constexpr unsigned kUnchecked[] = {19, 20, 21, 25, 27, 28, 29, 35, 36};
  return std::ranges::find(kUnchecked, number) == std::end(kUnchecked);
}

bool excess_is_clear(const Request& request, const Command& command) {
  std::vector<char> excess(request.body_size() - command.request);
  return copy_from_user(excess.data(), request.buffer + kBothHeaders + command.request, excess.size()) &&
         std::ranges::all_of(excess, [](char byte) { return byte == 0; });
}

int check_before_copy(const File& file, const Request& request, const Command& command) {
  const bool query = command.number == kQueryDevice || command.number == IB_USER_VERBS_CMD_QUERY_PORT;
  if (query && !file.has_context) return EINVAL;
  if (era() == Era::e) return 0;
  if (!request.extended())
    return tests_room(command.number) && request.room() < command.response ? ENOSPC : 0;
  if (request.body_size() < command.request) return EINVAL;
  const bool inspects_excess = command.number >= IB_USER_VERBS_EX_CMD_CREATE_WQ;
  return inspects_excess && !excess_is_clear(request, command) ? EOPNOTSUPP : 0;
}

int handle(File& file, const Request& request, const Command& command) {
  if (const int error = check_before_copy(file, request, command)) return error;
  // Old handlers copy their whole structure whatever was written. New ones pad what was written with zeros.
  std::vector<char> body(command.request);
  const std::size_t size = era() == Era::e ? std::min(body.size(), request.body_size()) : body.size();
  const std::uintptr_t start = request.buffer + (request.extended() ? kBothHeaders : kHeader);
  if (!copy_from_user(body.data(), start, size)) return EFAULT;
  if (command.number == kModifyQp) return run_modify_qp(file, request, command, body);
  if (request.extended() && command.number == kQueryDevice) return run_query_device(file, request, body);
  return executed(command);
}

}  // namespace

int raw_write(File& file, std::uintptr_t buffer, std::size_t count) {
  if (const int error = check_credentials(file)) return error;
  if (const int error = account(file.device, Verb::raw_write)) return error;
  if (count < kHeader) return EINVAL;
  Request request{buffer, count};
  if (!copy_from_user(&request.header, buffer, kHeader)) return EFAULT;
  if (const int error = dispatch(file, request)) return error;
  return handle(file, request, *find_command(request.extended(), request.number()));
}

int extended_refusal(const File& file, unsigned number) {
  if (era() <= Era::b) return look_up_early(file, true, number);
  if (era() == Era::c) return look_up_era_c(file, true, number);
  if (find_for_device(file.device, true, number) != nullptr) return 0;
  const bool hits_stub = era() == Era::e && release() < 22 && number < table_size(true, &file.device);
  return hits_stub ? EINVAL : EOPNOTSUPP;
}

}  // namespace rdmashim::fake::kernel
