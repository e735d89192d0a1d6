#include "shim/fallbacks/held_chain.hpp"

#include <csignal>
#include <mutex>
#include <thread>

#include "shim/inside.hpp"
#include "shim/observer.hpp"
#include "shim/trampolines.hpp"

namespace rdmashim {
namespace {

// The QPs that have WRs held. Any thread's post looks here, so there is no lock.
constinit std::array<std::atomic<const ibv_qp*>, 256> holding_qps{};
constinit std::atomic<int> holding_count = 0;
thread_local constinit bool posts_held_wrs = false;

// A context gets this hook only when one of its batches first overflows.
struct KeepOrder {
  static int call(PostSend post, ibv_qp* qp, ibv_send_wr* chain, ibv_send_wr** bad) {
    if (holding_count.load(std::memory_order_acquire) == 0 || posts_held_wrs ||
        std::ranges::none_of(holding_qps,
                             [&](const auto& holding) { return holding == native_object(qp); })) {
      return post(native_object(qp), chain, bad);
    }
    *bad = chain;
    return ENOMEM;
  }
};

}  // namespace

bool is_order_hook(PostSend function) {
  return Trampolines<KeepOrder, std::remove_pointer_t<PostSend>>::is_copy(function);
}

struct HeldChain::Rest {
  // False when there is no room to note the QP.
  bool block_others() {
    if (!wrap_slot<KeepOrder>(qp->context->ops.post_send)) return false;
    for (auto& place : holding_qps) {
      const ibv_qp* none = nullptr;
      if (!place.compare_exchange_strong(none, qp)) continue;
      noted = &place;
      ++holding_count;
      return true;
    }
    return false;
  }

  // Whether any WR is still held. Any other refusal than a full SQ means that the QP has failed.
  bool push() {
    const Inside inside;
    const std::scoped_lock lock(mutex);
    if (next == nullptr) return false;
    ibv_send_wr* bad = nullptr;
    posts_held_wrs = true;
    const bool was_reset = std::atomic_ref(qp->state).load(std::memory_order_relaxed) == IBV_QPS_RESET;
    const int code = was_reset ? 0 : post_checked(post, qp, next, &bad);
    posts_held_wrs = false;
    move_to(std::abs(code) == ENOMEM || code == -1 ? bad : nullptr);
    return next != nullptr;
  }

  void push_all() {
    using namespace std::chrono_literals;
    for (auto pause = 20us; push(); pause = std::min(2 * pause, 1000us)) std::this_thread::sleep_for(pause);
  }

  void move_to(ibv_send_wr* request) {
    next = request;
    if (next != nullptr || noted == nullptr) return;
    std::exchange(noted, nullptr)->store(nullptr);
    --holding_count;
  }

  PostSend post;
  ibv_qp* qp;
  ibv_send_wr* next;
  std::atomic<const ibv_qp*>* noted = nullptr;
  std::mutex mutex;
};

void HeldChain::hold(PostSend post, ibv_qp* qp, ibv_send_wr* rest) noexcept {
  const Inside inside;
  // The program's signal handlers must not run on a thread that it does not know of.
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  bool started = false;
  try {
    rest_.reset(new Rest{post, qp, rest});
    if (observer().may_start_thread() && rest_->block_others()) {
      std::thread([shared = rest_] { shared->push_all(); }).detach();
      started = true;
    }
  } catch (const std::exception&) {
    started = false;
  }
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  if (started) return;
  if (rest_ != nullptr) return rest_->push_all();
  Rest{post, qp, rest}.push_all();
}

bool HeldChain::is_still_held() {
  if (!rest_->push()) rest_.reset();
  return rest_ != nullptr;
}

void HeldChain::drop() {
  if (rest_ == nullptr) return;
  const std::shared_ptr<Rest> dropped = std::move(rest_);
  const std::scoped_lock lock(dropped->mutex);
  dropped->move_to(nullptr);
}

}  // namespace rdmashim
