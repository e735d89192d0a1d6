// From a verb to the dispatch, and from its status back to the verb's own convention.
#pragma once

#include "compat/stand_in.hpp"
#include "shim/entry.hpp"
#include "shim/preload/contexts.hpp"

namespace rdmashim::preload {

inline const ibv_context* context_of(const ibv_context* context) { return context; }

template <class Object>
const ibv_context* context_of(const Object* object) {
  return object != nullptr ? object->context : nullptr;
}

template <class First, class... Rest>
First first(First argument, Rest...) {
  return argument;
}

// Leaves errno as the native call left it, and returns what that returned.
int as_native(rdmashim_status status, int callers_errno);

// Calls `shimmed` with the context's record, and with a place for the object if the verb returns one. Calls
// that the shim or libibverbs itself makes, and calls on other contexts, go to `native`.
template <class Native, class Shimmed>
auto intercept(const ibv_context* context, Native native, Shimmed shimmed) -> decltype(native()) {
  using Returned = decltype(native());
  Attached* record = Inside::now() ? nullptr : attached(context);
  if (record == nullptr) return native();
  const int callers_errno = errno;
  if constexpr (std::is_pointer_v<Returned>) {
    Returned made = nullptr;
    as_native(shimmed(*record, &made), callers_errno);
    return made;
  } else {
    return as_native(shimmed(*record), callers_errno);
  }
}

// For a verb whose call in the C ABI takes the same arguments, between the device and any output.
template <class Signature, class Call, class... Args>
auto forward(const NativeCall<Signature>& verb, Call call, Args... args) {
  return intercept(
      context_of(first(args...)), [&] { return verb.raw()(real(args)...); },
      [&](Attached& record, auto... output) { return call(&record.device, real(args)..., output...); });
}

// A verb that makes nothing has no output.
template <class Outcome, class... Output>
void deliver([[maybe_unused]] const Outcome& outcome, Output*... output) {
  ((*output = *outcome), ...);
}

// For a verb with no fallback: a failure is only explained.
template <class Signature, class... Args>
auto observe(const NativeCall<Signature>& verb, std::optional<Feature> feature, Args... args) {
  return intercept(
      context_of(first(args...)), [&] { return verb.raw()(real(args)...); },
      [&](Attached& record, auto... output) {
        Device& device = record.device;
        return entry(&device, {}, [&]() -> Result<> {
          const auto outcome = feature ? device.attempt(*feature, verb, args...) : verb(args...);
          if (!outcome)
            return fail(feature ? explain_feature(device, *feature, outcome.error())
                                : explain_common(device, outcome.error()));
          deliver(outcome, output...);
          return {};
        });
      });
}

// A member of a request that may hold a stand-in. It holds the real CQ for as long as this lives.
class RealCq {
 public:
  explicit RealCq(ibv_cq*& member) : member_(member), given_(std::exchange(member, real(member))) {}
  RealCq(const RealCq&) = delete;
  RealCq& operator=(const RealCq&) = delete;
  ~RealCq() { member_ = given_; }

 private:
  ibv_cq*& member_;
  ibv_cq* given_;
};

// Until a program is first given a stand-in, no object has one to be looked up.
inline constinit std::atomic<bool> stand_ins_exist = false;

// The emulation behind one of the provider's objects, if it has one of this kind.
template <class Emulation, class Object>
Emulation* emulation_of(Object* object) {
  if (!stand_ins_exist || object == nullptr || Inside::now()) return nullptr;
  Attached* record = attached(object->context);
  return record != nullptr ? dynamic_cast<Emulation*>(record->device.state_of(object)) : nullptr;
}

// The object as the program knows it.
ibv_cq* as_known(ibv_cq* cq);

}  // namespace rdmashim::preload
