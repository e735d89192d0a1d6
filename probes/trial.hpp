// The verdict on a usable feature: what each layer shows of it without any object, and then one real attempt.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "probes/session.hpp"

namespace rdmashim {

class Trial {
 public:
  explicit Trial(Session& session) : session_(session) {}

  // A kernel command, or another feature, that it cannot work without.
  Trial& needs(Feature feature);

  template <class Signature>
  Trial& needs(const NativeCall<Signature>& call) {
    return lacks(call.lacking(), call.name());
  }

  // The device's own claim. Where no object may be created, a claim that no layer contradicts is taken as
  // likely.
  Trial& advertised(bool claimed, std::string_view capability);
  // The same for an extended attribute, which the kernel may not report at all.
  Trial& advertised(bool claimed, std::string_view capability, Feature attribute);

  // `attempt` takes the value of `subject` and returns a Native. It may be called twice.
  template <class Subject, class Call>
  Result<Verdict> run(const Result<Subject>& subject, Call attempt) {
    if (!subject) return without_attempt(subject.error());
    return judge([&]() -> Native<> {
      const auto outcome = attempt(*subject);
      if (!outcome) return tl::unexpected(outcome.error());
      return {};
    });
  }

  // Unsupported, if some layer was seen to lack it.
  std::optional<Verdict> refuted() const;

 private:
  Trial& lacks(Layers layers, std::string_view call);
  Trial& against(Layers layers, std::string evidence);
  Result<Verdict> without_attempt(const Error& obstacle) const;
  Result<Verdict> judge(const std::function<Native<>()>& attempt);
  bool refused_in_user_space(const std::function<Native<>()>& attempt, const Refusal& refusal);

  Session& session_;
  Layers refusers_;
  std::vector<std::string> evidence_;
  std::string_view claim_;
};

}  // namespace rdmashim
