// Reads typed values from JSON; errors give the path. Only for reader.cpp: RapidJSON's
// headers are heavy.
#pragma once

#include <rapidjson/document.h>
#include <rapidjson/error/en.h>

#include <charconv>
#include <limits>
#include <optional>
#include <string>

#include "compat/text.hpp"

namespace rdmashim {

// A JSON tree with limits on depth and size, since the parser recurses and each value takes memory.
class JsonDocument : public rapidjson::Document {
 public:
  static constexpr unsigned kDeepest = 64;
  static constexpr std::size_t kMostValues = 2'000'000;

  // The tree's strings point into `content`, which is overwritten.
  rapidjson::ParseResult parse(std::string& content) {
    rapidjson::InsituStringStream stream(content.data());
    rapidjson::ParseResult outcome;
    auto generate = [&](rapidjson::Document&) {
      outcome =
          rapidjson::Reader().Parse<rapidjson::kParseInsituFlag | rapidjson::kParseNumbersAsStringsFlag>(
              stream, *this);
      return !outcome.IsError();
    };
    Populate(generate);
    // The parser takes a NUL byte for the end.
    if (!outcome.IsError() && stream.Tell() != content.size())
      outcome.Set(rapidjson::kParseErrorDocumentRootNotSingular, stream.Tell());
    return outcome;
  }

  bool Null() { return count() && GenericDocument::Null(); }
  bool Bool(bool value) { return count() && GenericDocument::Bool(value); }
  // RapidJSON 1.1's own conversion overflows on an extreme exponent.
  bool RawNumber(const char* start, rapidjson::SizeType size, bool) {
    const auto is_all = [&](auto& value) {
      const auto [end, fault] = std::from_chars(start, start + size, value);
      return fault == std::errc{} && end == start + size;
    };
    if (std::uint64_t natural = 0; is_all(natural)) return count() && Uint64(natural);
    if (std::int64_t negative = 0; is_all(negative)) return count() && Int64(negative);
    double real = 0;
    return count() && Double(is_all(real) ? real : std::numeric_limits<double>::max());
  }
  bool String(const char* start, rapidjson::SizeType size, bool copy) {
    return count() && GenericDocument::String(start, size, copy);
  }
  bool StartObject() { return enter() && GenericDocument::StartObject(); }
  bool StartArray() { return enter() && GenericDocument::StartArray(); }
  bool EndObject(rapidjson::SizeType size) { return --depth_, GenericDocument::EndObject(size); }
  bool EndArray(rapidjson::SizeType size) { return --depth_, GenericDocument::EndArray(size); }

 private:
  bool count() { return ++values_ <= kMostValues; }
  bool enter() { return count() && ++depth_ <= kDeepest; }

  unsigned depth_ = 0;
  std::size_t values_ = 0;
};

// A JSON value and its path. A value of the wrong type reads as empty, and the first such error is kept, so a
// reader can list its fields and check once at the end. A node must not outlive its parent.
class JsonNode {
 public:
  JsonNode(const rapidjson::Value& root, std::string& fault) : value_(&root), fault_(fault) {}

  explicit operator bool() const { return value_ != nullptr; }
  bool is_object() const { return value_ != nullptr && value_->IsObject(); }
  std::string_view key() const { return key_; }

  // Absent, when the member is missing or null.
  JsonNode operator[](std::string_view key) const {
    if (!expect(&rapidjson::Value::IsObject, "an object")) return {nullptr, *this, key, 0};
    for (const auto& member : value_->GetObject()) {
      if (view(member.name) == key && !member.value.IsNull()) return {&member.value, *this, key, 0};
    }
    return {nullptr, *this, key, 0};
  }

  JsonNode required(std::string_view key) const {
    const JsonNode member = (*this)[key];
    if (*this && !member) member.complain("is missing");
    return member;
  }

  std::string_view string() const {
    return expect(&rapidjson::Value::IsString, "a string") ? view(*value_) : "";
  }
  bool flag() const { return expect(&rapidjson::Value::IsBool, "true or false") && value_->GetBool(); }
  int integer() const { return expect(&rapidjson::Value::IsInt, "a whole number") ? value_->GetInt() : 0; }

  template <class T = std::uint64_t>
  std::optional<T> number() const {
    if (value_ == nullptr) return std::nullopt;
    constexpr T kMost = std::numeric_limits<T>::max();
    const auto whole = natural();
    if (whole && *whole <= kMost) return static_cast<T>(*whole);
    complain(text("should be a whole number from 0 to {}", kMost));
    return std::nullopt;
  }

  // Maps `read` over the items of an array.
  template <class Read>
  auto items(Read read) const {
    std::vector<decltype(read(*this))> made;
    if (!expect(&rapidjson::Value::IsArray, "an array") || !fits(value_->Size())) return made;
    made.reserve(value_->Size());
    for (const auto& item : value_->GetArray()) made.push_back(read({&item, *this, {}, made.size()}));
    return made;
  }

  // The same for each member of an object.
  template <class Read>
  auto members(Read read) const {
    std::vector<decltype(read(*this))> made;
    if (!expect(&rapidjson::Value::IsObject, "an object") || !fits(value_->MemberCount())) return made;
    made.reserve(value_->MemberCount());
    for (const auto& member : value_->GetObject())
      made.push_back(read({&member.value, *this, view(member.name), 0}));
    return made;
  }

  void complain(std::string_view what) const {
    if (fault_.empty()) fault_ = text("{} {}", parent_ != nullptr ? path() : "the text", what);
  }

 private:
  JsonNode(const rapidjson::Value* value, const JsonNode& parent, std::string_view key, std::size_t index)
      : value_(value), fault_(parent.fault_), parent_(&parent), key_(key), index_(index) {}

  static std::string_view view(const rapidjson::Value& string) {
    return {string.GetString(), string.GetStringLength()};
  }

  bool expect(bool (rapidjson::Value::*is_right)() const, const char* kind) const {
    if (value_ == nullptr || !fault_.empty()) return false;
    if ((value_->*is_right)()) return true;
    complain(text("should be {}", kind));
    return false;
  }

  bool fits(std::size_t size) const {
    constexpr std::size_t kLongestList = 4096;
    if (size > kLongestList) complain(text("has more entries than the limit of {}", kLongestList));
    return size <= kLongestList;
  }

  // jq and JavaScript hold numbers as doubles, so a 64-bit mask comes back from them
  // as 1.8446744073709552e19.
  std::optional<std::uint64_t> natural() const {
    if (value_->IsUint64()) return value_->GetUint64();
    const double real = value_->IsDouble() ? value_->GetDouble() : -1;
    if (real < 0 || real > 0x1.00001p64) return std::nullopt;
    if (real >= 0x1p64) return UINT64_MAX;
    const auto whole = static_cast<std::uint64_t>(real);
    return static_cast<double>(whole) == real ? std::optional(whole) : std::nullopt;
  }

  // As jq writes it: .devices[0].features["mr.odp"]
  std::string path() const {
    if (parent_ == nullptr) return "";
    if (key_.data() == nullptr) return text("{}[{}]", parent_->path(), index_);
    const std::string_view shown = key_.substr(0, 128);
    return parent_->path() +
           (key_.find('.') == std::string_view::npos ? text(".{}", shown) : text("[\"{}\"]", shown));
  }

  const rapidjson::Value* value_;
  std::string& fault_;
  const JsonNode* parent_ = nullptr;
  std::string_view key_;
  std::size_t index_ = 0;
};

}  // namespace rdmashim
