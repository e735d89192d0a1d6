#include "shim/preload/reporter.hpp"

#include <pthread.h>

#include <bitset>
#include <cstdlib>
#include <map>
#include <mutex>

#include "probes/report_json.hpp"
#include "shim/log.hpp"

namespace rdmashim::preload {
namespace {

// Two failures are the same whichever request of a chain they name, and whatever their numbers.
std::string identity_of(const Error& error) {
  const std::string_view field = std::string_view(error.field).substr(error.field.find(']') + 1);
  return text("{} {} {} {} {}", error.reason->id, error.call, error.device, field, error.code);
}

bool is_from_data_path(const Error& error) {
  return error.call.starts_with("ibv_post_") || error.call.starts_with("ibv_wr_") ||
         error.call.starts_with("completion");
}

// librdmacm, NCCL and UCX ask this of every QP, and go on without it.
bool is_only_a_question(const Error& error) {
  return error.call.ends_with("_ece") && error.error_class() == ErrorClass::unsupported;
}

class Reporter {
 public:
  // Never destroyed: other threads and other libraries' destructors can make verbs calls during exit.
  static Reporter& get() {
    static Reporter* const reporter = new Reporter;
    return *reporter;
  }

  Repeats* add(const Error& error, std::string_view fallback, bool from_hook) {
    // Requests are flushed whenever a connection is closed. Where a failure caused it, that one has been
    // told.
    if (error.reason == "request_flushed" || (fallback.empty() && is_only_a_question(error))) return nullptr;
    const std::scoped_lock lock(mutex_);
    if (!fallback.empty()) return sinks_.to_file(error, fallback), nullptr;
    if (from_hook) hooked_.set(error.reason.index());
    if (!from_hook && hooked_[error.reason.index()] && is_from_data_path(error)) return nullptr;
    Repeats& repeats = seen_.try_emplace(identity_of(error), error, 0).first->second.second;
    if (repeats++ != 0) return &repeats;
    sinks_.to_file(error, "");
    if (!quiet_) write_to_stderr(error.describe());
    return &repeats;
  }

 private:
  Reporter() {
    if (auto chosen = LogTargets::from_environment()) sinks_ = std::move(*chosen);
    const char* quiet = secure_getenv("RDMASHIM_QUIET");
    quiet_ = quiet != nullptr && std::string_view(quiet) == "1";
    pthread_atfork([] { get().mutex_.lock(); }, [] { get().mutex_.unlock(); },
                   [] {
                     for (auto& [identity, repeats] : get().seen_)
                       repeats.second = 0;  // They were the parent's.
                     get().mutex_.unlock();
                   });
    std::atexit([] { get().summarise(); });
  }

  void summarise() {
    const std::scoped_lock lock(mutex_);
    for (const auto& [identity, repeats] : seen_) {
      const auto& [error, count] = repeats;
      if (count <= 1) continue;
      sinks_.to_file(error, "", count);
      if (!quiet_)
        write_to_stderr(printable(text("{} times in all: {} on {} [{}]", count.load(), error.call,
                                       error.device, error.reason->id)));
    }
  }

  std::mutex mutex_;
  LogTargets sinks_;
  bool quiet_;
  std::bitset<Reason::kCount> hooked_;
  std::map<std::string, std::pair<Error, Repeats>> seen_;
};

}  // namespace

void report(const Error& error, std::string_view fallback) { Reporter::get().add(error, fallback, false); }

Repeats* report_from_data_path(const Error& error) { return Reporter::get().add(error, "", true); }

}  // namespace rdmashim::preload
