#include "shim/fallbacks/pace.hpp"

#include <algorithm>
#include <mutex>
#include <span>

#include "shim/inside.hpp"

namespace rdmashim {
namespace {

// A sender that comes late may catch up by this much. With less, a time slice lost to another process would
// lower the average; with more, an idle QP would save up a long burst.
constexpr std::chrono::milliseconds kCredit(20);

// A read sends next to nothing: its data is the peer's to pace.
std::uint64_t payload(const ibv_send_wr* first, const ibv_send_wr* end) {
  std::uint64_t bytes = 0;
  for (const ibv_send_wr* request = first; request != end && request != nullptr; request = request->next) {
    if (request->opcode == IBV_WR_RDMA_READ) continue;
    for (const ibv_sge& piece : std::span(request->sg_list, static_cast<std::size_t>(request->num_sge)))
      bytes += piece.length;
  }
  return bytes;
}

}  // namespace

void Pacer::set_rate(std::uint32_t kbps) {
  const std::scoped_lock lock(lock_);
  if (kbps_.exchange(kbps) != kbps) paid_until_ = {};
}

int Pacer::post_paced(ibv_send_wr* chain, ibv_send_wr** bad, const std::function<int()>& send) {
  const std::uint32_t kbps = rate();
  if (kbps == 0) return send();
  const Uncancellable whole;  // rxe and siw ring their doorbell with write().
  const std::scoped_lock lock(lock_);
  const Clock::time_point now = Clock::now();
  if (now < paid_until_) {
    *bad = chain;
    return kHeldBack;
  }
  const int code = send();
  const std::chrono::duration<double, std::milli> cost(
      8.0 * static_cast<double>(payload(chain, code == 0 ? nullptr : *bad)) / kbps);
  const Clock::time_point from =
      paid_until_ == Clock::time_point() ? now : std::max(paid_until_, now - kCredit);
  paid_until_ = from + std::chrono::duration_cast<Clock::duration>(cost);
  return code;
}

Pacer::Clock::duration Pacer::wait() {
  const std::scoped_lock lock(lock_);
  return std::max(paid_until_ - Clock::now(), Clock::duration::zero());
}

}  // namespace rdmashim
