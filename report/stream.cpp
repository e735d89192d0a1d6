#include "report/stream.hpp"

#include <sys/stat.h>

#include <map>

#include "compat/files.hpp"
#include "report/input.hpp"
#include "report/reader.hpp"

namespace rdmashim {
namespace {

using Take = std::function<void(Result<Report>)>;

constexpr std::string_view kSpace = " \t\r";

// Puts lines together into reports. One that is cut short must not swallow the next, so a brace at the start
// of a line always opens or closes a report.
class Assembler {
 public:
  Assembler(std::string_view file, const Take& take) : file_(file), take_(take) {}

  void add(std::string_view line) {
    ++line_number_;
    // `cat` leaves a mark before each file.
    if (line.starts_with(kByteOrderMark)) line.remove_prefix(kByteOrderMark.size());
    line = line.substr(0, line.find_last_not_of(kSpace) + 1);
    const std::string_view host = host_prefix(line);
    const std::string_view body = host.empty() ? line : line.substr(std::min(line.size(), host.size() + 2));
    if (body.starts_with('{')) close(host);
    const auto found = open_.find(host);
    if (found == open_.end()) return start(host, line, body);
    append(found->second, body);
    if (body == "}") close(host);
  }

  void refuse_line() { emit(fail(too_large(text("{}:{}", file_, ++line_number_), kLargestReport))); }

  void finish() {
    while (!open_.empty()) close(std::string(open_.begin()->first));
    if (!emitted_) emit(parse_report("", file_, 1));
  }

  void emit(Result<Report> report) {
    emitted_ = true;
    take_(std::move(report));
  }

 private:
  struct Open {
    std::size_t first_line;
    std::string content;
    bool too_large = false;
  };

  void start(std::string_view host, std::string_view line, std::string_view body) {
    if (body.empty()) return;
    const bool json = body[body.find_first_not_of(kSpace)] == '{';
    // Each of pdsh's other lines is one host's failure. Lines of plain text count as one fault together.
    if (json ? body.ends_with('}') : !host.empty()) return emit(parse_report(line, file_, line_number_));
    append(open_.emplace(host, Open{line_number_}).first->second, line);
  }

  void append(Open& report, std::string_view line) {
    // pdsh mixes the lines of many hosts, so the bound is on all that are open.
    report.too_large = report.too_large || held_ + line.size() > kLargestReport;
    if (report.too_large) return;
    report.content.append(line) += '\n';
    held_ += line.size() + 1;
  }

  void close(std::string_view host) {
    const auto found = open_.find(host);
    if (found == open_.end()) return;
    const Open& report = found->second;
    emit(report.too_large ? fail(too_large(text("{}:{}", file_, report.first_line), kLargestReport))
                          : parse_report(report.content, file_, report.first_line));
    held_ -= report.content.size();
    open_.erase(found);
  }

  std::string_view file_;
  const Take& take_;
  std::size_t line_number_ = 0;
  std::map<std::string, Open, std::less<>> open_;  // by pdsh's prefix
  std::size_t held_ = 0;
  bool emitted_ = false;
};

// Drops the rest of a line that is too long. One with no end in sight ends the input.
Result<bool> skip_line(Input& input, std::string& buffer) {
  for (std::size_t skipped = 0; skipped < 4 * kLargestReport; skipped += buffer.size()) {
    buffer.clear();
    RDMASHIM_TRY(more, input.read_more(buffer));
    const std::size_t end = buffer.find('\n');
    if (more && end == std::string::npos) continue;
    buffer.erase(0, end + 1);
    return more;
  }
  buffer.clear();
  return false;
}

Result<> read_lines(Input& input, Assembler& assembler) {
  std::string buffer;
  std::size_t searched = 0;
  for (bool more = true; more;) {
    const bool too_long = searched > kLargestReport;
    if (too_long) assembler.refuse_line();
    RDMASHIM_TRY(got, too_long ? skip_line(input, buffer) : input.read_more(buffer));
    more = got;
    std::size_t start = 0;
    for (std::size_t end = buffer.find('\n', too_long ? 0 : searched); end != std::string::npos;
         end = buffer.find('\n', start)) {
      assembler.add(std::string_view(buffer).substr(start, end - start));
      start = end + 1;
    }
    searched = buffer.erase(0, start).size();
  }
  assembler.add(buffer);
  return {};
}

void read_stream(const std::string& path, const Take& take) {
  auto input = Input::open(path);
  if (!input) return take(fail(input.error()));
  Assembler assembler(input->name(), take);
  if (const auto read = read_lines(*input, assembler); !read) assembler.emit(fail(read.error()));
  assembler.finish();
}

mode_t type_of(const std::string& path, int (*look)(const char*, struct stat*)) {
  struct stat status {};
  return look(path.c_str(), &status) == 0 ? status.st_mode & S_IFMT : 0;
}

void read_folder(const std::string& folder, const Take& take) {
  const auto names = list_folder(folder);
  if (!names) return take(fail(unreadable(folder, names.error())));
  for (const std::string& name : *names) {
    if (name.starts_with('.')) continue;
    const std::string path = text("{}{}{}", folder, folder.ends_with('/') ? "" : "/", name);
    // A link to a folder could lead round in a circle, and a pipe could wait for ever. A dead link is a
    // fault.
    if (type_of(path, lstat) == S_IFDIR) {
      read_folder(path, take);
    } else if (const mode_t type = type_of(path, stat); type == S_IFREG || type == 0) {
      read_stream(path, take);
    }
  }
}

}  // namespace

void read_reports(const std::string& path, const Take& take) {
  path != "-" && type_of(path, stat) == S_IFDIR ? read_folder(path, take) : read_stream(path, take);
}

}  // namespace rdmashim
