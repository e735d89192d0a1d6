// Lays out text for a terminal: columns, wrapping and colour. The text cannot inject terminal escapes.
#pragma once

#include <string>
#include <string_view>

namespace rdmashim::cli {

enum class Style : char { plain, bold, faint, good, bad, doubtful };

class Page {
 public:
  Page(std::size_t width, bool colour) : width_(width), colour_(colour) {}

  Page& put(std::string_view words, Style style = Style::plain);
  // Moves to a column, or one space on when the line is already past it.
  Page& tab(std::size_t column);
  // Puts words, and breaks lines between them. Further lines start at `indent`.
  Page& flow(std::string_view words, std::size_t indent, Style style = Style::plain);
  Page& end_line();

  std::string done() { return std::move(text_); }

 private:
  std::size_t width_;
  bool colour_;
  std::size_t column_ = 0;
  std::string text_;
};

}  // namespace rdmashim::cli
