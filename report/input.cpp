#include "report/input.hpp"

#include <fcntl.h>

#include <cstring>

namespace rdmashim {

Result<Input> Input::open(const std::string& path) {
  const bool standard = path == "-";
  std::string name = standard ? "standard input" : path;
  Descriptor file(standard ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
                           : ::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) return fail(unreadable(name, refused_by_system("open")));
  return Input(std::move(file), std::move(name));
}

Result<bool> Input::read_more(std::string& content) {
  constexpr std::size_t kBlock = std::size_t{64} << 10;
  const std::size_t had = content.size();
  content.resize(had + kBlock);
  const ssize_t got = TEMP_FAILURE_RETRY(read(file_.get(), content.data() + had, kBlock));
  content.resize(had + static_cast<std::size_t>(std::max<ssize_t>(got, 0)));
  if (got < 0) return fail(unreadable(name_, refused_by_system("read")));
  return got > 0;
}

Result<std::string> Input::read_all(std::size_t most) {
  std::string content;
  while (content.size() <= most) {
    RDMASHIM_TRY(more, read_more(content));
    if (!more) return content;
  }
  return fail(too_large(name_, most));
}

Error unreadable(std::string_view name, const Refusal& refusal) {
  return Error("input_unreadable", text("cannot read {}: {}", name, std::strerror(refusal.code)))
      .from(refusal);
}

Error too_large(std::string_view place, std::size_t most) {
  return Error("input_too_large", text("{}: it is larger than the limit of {}", place, byte_count(most)))
      .in("size", {}, most);
}

}  // namespace rdmashim
