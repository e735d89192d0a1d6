#include "cli/page.hpp"

#include "compat/text.hpp"

namespace rdmashim::cli {

Page& Page::put(std::string_view words, Style style) {
  constexpr std::string_view kEscapes[] = {"", "\033[1m", "\033[2m", "\033[32m", "\033[31m", "\033[33m"};
  const bool styled = colour_ && style != Style::plain && !words.empty();
  if (styled) text_ += kEscapes[static_cast<std::size_t>(style)];
  text_ += printable(words);
  if (styled) text_ += "\033[0m";
  column_ += words.size();
  return *this;
}

Page& Page::tab(std::size_t column) {
  const std::size_t gap = column > column_ ? column - column_ : 1;
  text_.append(gap, ' ');
  column_ += gap;
  return *this;
}

Page& Page::flow(std::string_view words, std::size_t indent, Style style) {
  while (column_ + words.size() > width_) {
    std::size_t cut = column_ < width_ ? words.rfind(' ', width_ - column_) : std::string_view::npos;
    if (cut == std::string_view::npos) cut = words.find(' ');
    if (cut == std::string_view::npos) break;
    put(words.substr(0, cut), style).end_line().tab(indent);
    words.remove_prefix(std::min(words.size(), words.find_first_not_of(' ', cut)));
  }
  return put(words, style);
}

Page& Page::end_line() {
  while (text_.ends_with(' ')) text_.pop_back();
  text_ += '\n';
  column_ = 0;
  return *this;
}

}  // namespace rdmashim::cli
