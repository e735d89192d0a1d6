#include "shim/log.hpp"

#include <fcntl.h>

#include <cstring>

#include "compat/files.hpp"
#include "compat/handles.hpp"
#include "probes/report_json.hpp"
#include "shim/last_error.hpp"

namespace rdmashim {
namespace {

// Opened for each line: programs close descriptors that they do not know, and logs are rotated.
Descriptor open_for_append(const std::string& path) {
  return Descriptor(open(path.c_str(), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0666));
}

// One write, so that the lines of several threads and processes do not mix.
void put(int fd, const std::string& line) {
  [[maybe_unused]] const ssize_t written = write(fd, line.data(), line.size());
}

}  // namespace

Result<Log> Log::open(const rdmashim_options& options) {
  Log log;
  log.callback_ = options.log;
  log.context_ = options.log_context;
  const char* setting = secure_getenv("RDMASHIM_LOG");
  const std::string target = setting != nullptr ? setting : "";
  log.to_stderr_ = target == "1" || lower_case(target) == "stderr";
  if (log.to_stderr_ || target.empty() || target == "0") return log;

  const char* remedy =
      "set it to stderr, or to the path of a file that can be written, such as ./rdmashim.jsonl";
  if (target.find('/') == std::string::npos) {
    return fail(Error("bad_argument", text("RDMASHIM_LOG is \"{}\"", target)).fix(remedy));
  }
  if (!open_for_append(target)) {
    return fail(Error("bad_argument", text("RDMASHIM_LOG: cannot write {}: {}", target, std::strerror(errno)))
                    .fix(remedy));
  }
  log.path_ = target.starts_with('/') ? target : real_path(target);
  return log;
}

void Log::write(const Error& error, std::string_view fallback) const {
  if (!path_.empty()) put(open_for_append(path_).get(), to_json_line(error, fallback));
  if (callback_ == nullptr && !to_stderr_) return;
  const std::string line =
      fallback.empty() ? error.describe() : text("took {}, after {}", fallback, error.headline());
  if (to_stderr_) put(STDERR_FILENO, text("rdmashim: {}\n", line));
  if (callback_ == nullptr) return;
  CError view;
  view.assign(error);
  const rdmashim_log_entry entry{fallback.data(), view.get(), line.c_str()};
  callback_(context_, &entry);
}

}  // namespace rdmashim
