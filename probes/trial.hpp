// Decides whether a feature works: checks its prerequisites in each layer, and then tries it once.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "probes/session.hpp"

namespace rdmashim {

class Trial {
 public:
  explicit Trial(Session& session) : session_(session) {}

  // Adds a prerequisite: a kernel command, or another feature.
  Trial& needs(Feature feature);

  template <class Signature>
  Trial& needs(const NativeCall<Signature>& call) {
    return lacks(call.lacking(), call.name());
  }

  // Records whether the device advertises the feature. If no object may be created, an advertised feature
  // that no layer lacks is "likely" supported.
  Trial& advertised(bool claimed, std::string_view capability);
  // The same for an extended attribute, which the kernel may not report at all.
  Trial& advertised(bool claimed, std::string_view capability, Feature attribute);

  // Tries the feature. `attempt` takes the value of `subject` and returns a Native. It may be called twice.
  template <class Subject, class Call>
  Result<Verdict> run(const Result<Subject>& subject, Call attempt) {
    if (!subject) return without_attempt(subject.error());
    return judge([&]() -> Native<> {
      const auto outcome = attempt(*subject);
      if (!outcome) return tl::unexpected(outcome.error());
      return {};
    });
  }

  // Returns `unsupported` if some layer is known to lack the feature.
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
