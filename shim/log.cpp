#include "shim/log.hpp"

#include <fcntl.h>

#include <csignal>
#include <cstring>

#include "compat/files.hpp"
#include "compat/handles.hpp"
#include "compat/native_call.hpp"
#include "probes/report_json.hpp"
#include "shim/last_error.hpp"
#include "shim/preload/reporter.hpp"

namespace rdmashim {
namespace {

// Opened for each line: programs close descriptors that they do not know, and logs are rotated.
Descriptor open_for_append(const std::string& path) {
  return Descriptor(open(path.c_str(), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0666));
}

// One write, so that the lines of several threads and processes do not mix.
void put(int fd, const std::string& line) {
  sigset_t pipe;
  sigset_t before;
  sigemptyset(&pipe);
  sigaddset(&pipe, SIGPIPE);
  pthread_sigmask(SIG_BLOCK, &pipe, &before);
  const timespec at_once{};
  if (write(fd, line.data(), line.size()) < 0 && errno == EPIPE) sigtimedwait(&pipe, nullptr, &at_once);
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

}  // namespace

void write_to_stderr(std::string_view words) { put(STDERR_FILENO, text("rdmashim: {}\n", words)); }

Result<LogTargets> LogTargets::from_environment() {
  const char* setting = secure_getenv("RDMASHIM_LOG");
  const std::string target = setting != nullptr ? setting : "";
  if (target == "1" || lower_case(target) == "stderr") return LogTargets{.standard_error = true};
  if (target.empty() || target == "0") return LogTargets{};

  const char* remedy = "give stderr, or the path of a file that can be written, such as ./rdmashim.jsonl";
  if (target.find('/') == std::string::npos)
    return fail(Error("bad_argument", text("RDMASHIM_LOG is \"{}\"", target)).fix(remedy));
  if (!open_for_append(target)) {
    return fail(Error("bad_argument", text("RDMASHIM_LOG: cannot write {}: {}", target, std::strerror(errno)))
                    .fix(remedy));
  }
  return LogTargets{.path = target.starts_with('/') ? target : real_path(target)};
}

void LogTargets::to_file(const Error& error, std::string_view fallback, std::uint64_t count) const {
  if (!path.empty()) put(open_for_append(path).get(), to_json_line(error, fallback, count));
}

Result<Log> Log::open(const rdmashim_options& options) {
  RDMASHIM_TRY(targets, LogTargets::from_environment());
  Log log;
  log.callback_ = options.log;
  log.context_ = options.log_context;
  log.targets_ = std::move(targets);
  return log;
}

void Log::write(const Error& error, std::string_view fallback) const {
  if (under_preload()) {
    preload::report(error, fallback);
  } else {
    targets_.to_file(error, fallback);
  }
  // The preload has told of the failure there already.
  const bool to_stderr = targets_.standard_error && (!under_preload() || !fallback.empty());
  if (callback_ == nullptr && !to_stderr) return;
  const std::string line =
      fallback.empty() ? error.describe() : text("took {}, after {}", fallback, error.headline());
  if (to_stderr) write_to_stderr(line);
  if (callback_ == nullptr) return;
  CError view;
  view.assign(error);
  const rdmashim_log_entry entry{fallback.data(), view.get(), line.c_str()};
  callback_(context_, &entry);
}

}  // namespace rdmashim
