// Writing JSON. RapidJSON stays behind this interface, which keeps its users light.
#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace rdmashim {

// Replaces invalid UTF-8 with U+FFFD. Host and device names can hold any bytes.
std::string as_utf8(std::string_view bytes);

class JsonWriter {
 public:
  JsonWriter();
  ~JsonWriter();

  JsonWriter& key(std::string_view name);
  JsonWriter& value(std::string_view words);

  template <std::integral T>
  JsonWriter& value(T number) {
    if constexpr (std::same_as<T, bool>) return flag(number);
    return std::signed_integral<T> ? integer(static_cast<std::int64_t>(number))
                                   : natural(static_cast<std::uint64_t>(number));
  }

  template <class T>
  JsonWriter& add(std::string_view name, const T& content) {
    return key(name).value(content);
  }
  // These two leave out what is empty.
  JsonWriter& add_text(std::string_view name, std::string_view words) {
    return words.empty() ? *this : add(name, words);
  }
  template <class T>
  JsonWriter& add_known(std::string_view name, const std::optional<T>& content) {
    return content ? add(name, *content) : *this;
  }

  JsonWriter& open_object();
  JsonWriter& close_object();
  JsonWriter& open_array();
  JsonWriter& close_array();

  // Adds an array, calling `write` for each item.
  template <class Range, class Write>
  JsonWriter& add_list(std::string_view name, const Range& items, Write write) {
    key(name).open_array();
    for (const auto& item : items) write(*this, item);
    return close_array();
  }
  template <class Range>
  JsonWriter& add_list(std::string_view name, const Range& items) {
    return add_list(name, items, [](JsonWriter& json, const auto& item) { json.value(item); });
  }

  // The text, with a final newline: one line, or indented for a person.
  std::string done(bool indented) const;

 private:
  JsonWriter& flag(bool truth);
  JsonWriter& integer(std::int64_t number);
  JsonWriter& natural(std::uint64_t number);

  struct Output;
  std::unique_ptr<Output> output_;
};

}  // namespace rdmashim
