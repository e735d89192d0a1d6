#include "report/json_writer.hpp"

#include <rapidjson/memorystream.h>
#include <rapidjson/prettywriter.h>
#include <rapidjson/reader.h>

#include <algorithm>

namespace rdmashim {
namespace {

bool is_ascii(std::string_view bytes) {
  return std::ranges::all_of(bytes, [](char byte) { return static_cast<unsigned char>(byte) < 0x80; });
}

}  // namespace

std::string as_utf8(std::string_view bytes) {
  std::string valid;
  while (!bytes.empty()) {
    rapidjson::MemoryStream rest(bytes.data(), bytes.size());
    unsigned code_point = 0;
    const bool decoded = rapidjson::UTF8<>::Decode(rest, &code_point);
    valid += decoded ? bytes.substr(0, rest.Tell()) : "\xEF\xBF\xBD";
    bytes.remove_prefix(decoded ? rest.Tell() : 1);
  }
  return valid;
}

// RapidJSON's own buffer does not check that it got memory.
struct JsonSink {
  using Ch = char;
  void Put(char byte) { text += byte; }
  void Flush() {}
  std::string text;
};

struct JsonWriter::Output {
  JsonSink sink;
  rapidjson::Writer<JsonSink> writer{sink};

  void string(std::string_view words) {
    writer.String(words.empty() ? "" : words.data(), static_cast<rapidjson::SizeType>(words.size()));
  }
};

JsonWriter::JsonWriter() : output_(std::make_unique<Output>()) {}
JsonWriter::~JsonWriter() = default;

JsonWriter& JsonWriter::key(std::string_view name) { return value(name); }

JsonWriter& JsonWriter::value(std::string_view words) {
  is_ascii(words) ? output_->string(words) : output_->string(as_utf8(words));
  return *this;
}

JsonWriter& JsonWriter::flag(bool truth) { return output_->writer.Bool(truth), *this; }
JsonWriter& JsonWriter::integer(std::int64_t number) { return output_->writer.Int64(number), *this; }
JsonWriter& JsonWriter::natural(std::uint64_t number) { return output_->writer.Uint64(number), *this; }
JsonWriter& JsonWriter::open_object() { return output_->writer.StartObject(), *this; }
JsonWriter& JsonWriter::close_object() { return output_->writer.EndObject(), *this; }
JsonWriter& JsonWriter::open_array() { return output_->writer.StartArray(), *this; }
JsonWriter& JsonWriter::close_array() { return output_->writer.EndArray(), *this; }

std::string JsonWriter::done(bool indented) const {
  if (!indented) return output_->sink.text + '\n';
  JsonSink sink;
  rapidjson::PrettyWriter<JsonSink> writer(sink);
  writer.SetIndent(' ', 2);
  rapidjson::StringStream line(output_->sink.text.c_str());
  rapidjson::Reader().Parse(line, writer);
  return sink.text + '\n';
}

}  // namespace rdmashim
