#include "shim/fallbacks/held_chain.hpp"

#include <pthread.h>

#include <mutex>
#include <thread>

#include "compat/thread.hpp"
#include "shim/inside.hpp"
#include "shim/observer.hpp"
#include "shim/trampolines.hpp"

namespace rdmashim {
namespace {

using namespace std::chrono_literals;

// Each try makes system calls, so a stalled SQ is tried less and less often.
constexpr auto kFirstPause = 100us;
constexpr auto kLongestPause = 10ms;

thread_local constinit bool posts_held_wrs = false;

bool says_full(int code) { return std::abs(code) == ENOMEM || code == -1; }

// With no IBV_QP_STATE in the mask, the query leaves the program's ibv_qp as it is. 0 if it fails.
std::uint32_t peer_of(ibv_qp* qp) {
  ibv_qp_attr attr{};
  ibv_qp_init_attr unused{};
  return verbs().query_qp(qp, &attr, IBV_QP_DEST_QPN, &unused) ? attr.dest_qp_num : 0;
}

// A connected iWARP QP shows INIT or RTR here, since the kernel takes it on from there.
ibv_qp_state state_of(ibv_qp& qp) {
  return std::min(std::atomic_ref(qp.state).load(std::memory_order_relaxed), IBV_QPS_RTS);
}

}  // namespace

// Every held chain of the process, and the thread that posts them while there are any.
struct HeldChain::Holder {
  // A context gets this hook only when one of its batches first overflows.
  static int call(PostSend post, ibv_qp* qp, ibv_send_wr* chain, ibv_send_wr** bad) {
    if (posts_held_wrs || !holds_for(native_object(qp))) return post(native_object(qp), chain, bad);
    *bad = chain;
    return ENOMEM;
  }

  static bool holds_for(const ibv_qp* qp) {
    if (count.load(std::memory_order_acquire) == 0) return false;
    const std::scoped_lock lock(mutex);
    const HeldChain* chain = first;
    while (chain != nullptr && chain->qp_ != qp) chain = chain->next_held_;
    return chain != nullptr;
  }

  static void add(HeldChain& chain) {
    if (!running) start();
    chain.next_held_ = std::exchange(first, &chain);
    chain.held_ = true;
    ++count;
  }

  static void remove(HeldChain& chain) {
    HeldChain** link = &first;
    while (*link != nullptr && *link != &chain) link = &(*link)->next_held_;
    if (*link != nullptr) {
      *link = chain.next_held_;
      --count;
    }
    chain.held_ = false;
  }

  static void start() {
    [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, start_afresh);
    start_quiet_thread(run).detach();
    running = true;
  }

  // A child has no such thread, and must not post to its parent's QPs.
  static void start_afresh() {
    std::construct_at(&mutex);
    first = nullptr;
    count = 0;
    running = false;
  }

  // It wakes more often than it posts, to see a QP that the program resets with the plain verb.
  static void run() {
    const Inside inside;
    for (bool more = true; more;) {
      std::this_thread::sleep_for(kFirstPause);
      const std::scoped_lock lock(mutex);
      const Clock::time_point now = Clock::now();
      for (HeldChain *chain = first, *next = nullptr; chain != nullptr; chain = next) {
        next = chain->next_held_;
        if (chain->was_reset() || (chain->due_ <= now && !chain->push())) remove(*chain);
      }
      more = running = first != nullptr;
    }
  }

  static inline constinit std::mutex mutex;
  static inline constinit HeldChain* first = nullptr;
  static inline constinit std::atomic<std::size_t> count = 0;
  static inline constinit bool running = false;
};

bool is_order_hook(PostSend function) {
  return Trampolines<HeldChain::Holder, std::remove_pointer_t<PostSend>>::is_copy(function);
}

bool HeldChain::hold(PostSend post, ibv_qp* qp, ibv_send_wr* rest) noexcept try {
  const Inside inside;
  if (!observer().may_start_thread() || !wrap_slot<Holder>(qp->context->ops.post_send)) return false;
  const std::scoped_lock lock(Holder::mutex);
  post_ = post;
  qp_ = qp;
  state_ = state_of(*qp);
  peer_ = peer_of(qp);
  rest_ = rest;
  pause_ = kFirstPause;
  due_ = {};
  Holder::add(*this);
  return true;
} catch (const std::exception&) {
  return false;
}

// Only a reset leads back to an earlier state.
bool HeldChain::was_reset() const { return state_of(*qp_) < state_; }

// Whether any WR is still held. Any other refusal than a full SQ means that the QP has failed.
bool HeldChain::push() {
  // A query that failed, then or now, is no sign of another peer.
  const std::uint32_t peer = peer_of(qp_);
  if (was_reset() || (peer != 0 && peer_ != 0 && peer != peer_)) return false;
  ibv_send_wr* bad = nullptr;
  posts_held_wrs = true;
  const int code = post_checked(post_, qp_, rest_, &bad);
  posts_held_wrs = false;
  pause_ = bad != rest_ ? kFirstPause : std::min<Clock::duration>(2 * pause_, kLongestPause);
  due_ = Clock::now() + pause_;
  rest_ = says_full(code) ? bad : nullptr;
  return rest_ != nullptr;
}

bool HeldChain::is_still_held() {
  const Inside inside;
  const std::scoped_lock lock(Holder::mutex);
  if (held_ && !push()) Holder::remove(*this);
  return held_;
}

void HeldChain::drop() {
  if (!held_) return;
  const std::scoped_lock lock(Holder::mutex);
  Holder::remove(*this);
}

int post_when_there_is_room(PostSend post, ibv_qp* qp, ibv_send_wr** bad,
                            std::chrono::milliseconds patience) {
  const Inside inside;
  std::chrono::microseconds waited{};
  for (std::chrono::microseconds pause = kFirstPause; waited < patience;) {
    std::this_thread::sleep_for(pause);
    ibv_send_wr* const rest = *bad;
    const int code = post_checked(post, qp, rest, bad);
    if (!says_full(code) || *bad == nullptr) return code;
    waited = *bad != rest ? 0us : waited + pause;
    pause = std::clamp<std::chrono::microseconds>(waited, kFirstPause, kLongestPause);
  }
  return ETIMEDOUT;
}

}  // namespace rdmashim
