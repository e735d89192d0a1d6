// The provider's objects. As with a hardware provider, each is larger than the public structure that it
// starts with, and every verb casts the pointer that it is given and writes beyond that structure.
#pragma once

#include <cstdlib>
#include <deque>
#include <map>
#include <vector>

#include "tests/fakes/provider/provider.hpp"

namespace rdmashim::fake::provider {

template <class Public, Object Kind>
struct Private : Public {
  static constexpr Object kKind = Kind;
  static constexpr std::uint64_t kMark = 0x70726f7669646572 + static_cast<std::uint64_t>(Kind);

  Private() : Public{} {}

  std::array<void*, 2> newer_slots{};  // where a later release's public structure goes on
  std::uint64_t mark = kMark;
  std::atomic<unsigned> touches{};
  int users = 0;  // objects that depend on this one
};

template <class T, class Public>
T& own(Public* object) {
  T& mine = *reinterpret_cast<T*>(object);
  if (mine.mark != T::kMark) {
    kernel::violation("the provider was handed an object that is not its own");
    std::abort();
  }
  ++mine.touches;
  return mine;
}

inline Adapter& adapter_of(ibv_context* context) { return *context_of(context).adapter; }
inline const Driver& driver_of(ibv_context* context) { return adapter_of(context).driver; }

template <class T>
T* make(ibv_context* context) {
  kernel::note_created(adapter_of(context), T::kKind);
  return new T;
}

template <class T>
int dispose(ibv_context* context, T& object) {
  kernel::note_destroyed(adapter_of(context), T::kKind);
  delete &object;
  return 0;
}

struct Pd : Private<ibv_pd, Object::pd> {};
struct Mr : Private<ibv_mr, Object::mr> {};
struct Mw : Private<ibv_mw, Object::mw> {};
struct Xrcd : Private<ibv_xrcd, Object::xrcd> {};
struct Ah : Private<ibv_ah, Object::ah> {};

struct Dm : Private<ibv_dm, Object::dm> {
  std::vector<char> bytes;
};

// What a memory key opens.
struct Region {
  ibv_pd* pd;
  char* memory;
  std::uint64_t iova;
  std::uint64_t length;
  unsigned access;
};

std::map<std::uint32_t, Region>& regions();

struct Channel : Private<ibv_comp_channel, Object::channel> {
  std::deque<ibv_cq*> events;
};

struct Completion {
  ibv_wc wc;
  std::uint64_t sequence = 0;  // of a send: polling it frees the queue's slots up to this one
  std::uint64_t time = 0;
};

struct Cq : Private<ibv_cq_ex, Object::cq> {
  std::deque<Completion> entries;
  Completion current{};
  bool armed = false;
  bool solicited_only = false;
  bool overrun = false;
  std::uint32_t events_delivered = 0;
};

void complete(ibv_cq* cq, Completion completion, bool solicited = false);

struct Receive {
  std::uint64_t id;
  std::vector<ibv_sge> sges;
};

struct Srq : Private<ibv_srq, Object::srq> {
  ibv_srq_attr attr{};
  ibv_xrcd* xrcd = nullptr;
  std::deque<Receive> receives;
};

// Opcodes and send_ops_flags that are newer than some verbs headers.
inline constexpr std::uint64_t kWithFlush = bit(11);
inline constexpr std::uint64_t kWithAtomicWrite = bit(12);
inline constexpr auto kFlush = static_cast<ibv_wr_opcode>(14);
inline constexpr auto kAtomicWrite = static_cast<ibv_wr_opcode>(15);

struct Send {
  ibv_send_wr wr{};  // without its pointers to the caller's lists
  std::vector<ibv_sge> sges;
  std::vector<char> inline_data;
  std::uint64_t sequence = 0;
};

struct Qp : Private<ibv_qp_ex, Object::qp> {
  kernel::QueuePair* in_kernel = nullptr;
  ibv_xrcd* xrcd = nullptr;
  bool signal_all = false;
  bool extended = false;
  std::uint32_t ece = 0;
  int groups = 0;
  std::deque<Receive> receives;
  std::deque<Send> sends;   // posted, and not carried out yet
  std::vector<Send> batch;  // built by ibv_wr_*, and not posted yet
  std::uint64_t posted = 0;
  std::uint64_t retired = 0;
};

// By QP number.
std::map<std::uint32_t, Qp*>& queue_pairs();

void install_builders(Qp& qp, std::uint64_t send_ops);
// Carries out every request in the process that can be carried out now.
void progress();

}  // namespace rdmashim::fake::provider
