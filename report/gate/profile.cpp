#include "report/gate/profile.hpp"

// These keep toml++ off iostreams, whose locales every run of the program would set up.
#define TOML_ENABLE_FORMATTERS 0
#define TOML_FLOAT_CHARCONV 1
#define TOML_EXCEPTIONS 0
#define TOML_MAX_NESTED_VALUES 16
// Release 3.3 asserts things that a mistyped file can make false, just before it reports the mistake. With
// NDEBUG it would let the compiler assume them.
#undef NDEBUG
#define TOML_ASSERT(condition) static_cast<void>(0)
#include <toml++/toml.h>

#include <algorithm>

#include "compat/files.hpp"
#include "report/input.hpp"

namespace rdmashim {
namespace {

constexpr std::size_t kLargestProfile = std::size_t{256} << 10;
// toml++ bounds the nesting of values, but not that of dotted keys, through which it recurses.
constexpr std::size_t kMostDotsInLine = 512;

struct Shipped {
  std::string_view name;
  std::string_view content;
};

constexpr Shipped kShipped[] = {
#include "report/gate/shipped_profiles.inc"
};

struct Key {
  std::string_view name;
  Result<> (*take)(Requirements& requirements, std::string_view words);
};

constexpr Key kKeys[] = {
    {"description", [](Requirements&, std::string_view) { return Result<>(); }},
    {"required", [](Requirements& all, std::string_view words) { return all.add(words, false); }},
    {"preferred", [](Requirements& all, std::string_view words) { return all.add(words, true); }},
    {"forbid", [](Requirements& all, std::string_view words) { return all.fallbacks.forbid(words); }},
};

template <class Row, std::size_t kCount>
std::vector<std::string_view> names_of(const Row (&rows)[kCount]) {
  std::vector<std::string_view> names(kCount);
  std::ranges::transform(rows, names.begin(), &Row::name);
  return names;
}

Error at(std::string_view file, const toml::source_region& region, Error error) {
  error.message = text("{}:{}:{}: {}", file, region.begin.line, region.begin.column, error.message);
  return error;
}

Result<> take_string(Requirements& requirements, const Key& key, const toml::node& node,
                     std::string_view file) {
  const auto* words = node.as_string();
  const Result<> taken = words != nullptr
                             ? key.take(requirements, words->get())
                             : fail(Error("bad_profile", text("{} should be a list of strings", key.name)));
  return taken.map_error([&](const Error& error) { return at(file, node.source(), error); });
}

Result<> take_key(Requirements& requirements, const toml::key& name, const toml::node& node,
                  std::string_view file) {
  const Key* key = std::ranges::find(kKeys, lower_case(name.str()), &Key::name);
  // A misspelt `required` must not leave the gate open.
  if (key == std::end(kKeys))
    return fail(at(file, name.source(), unknown_name("key", name.str(), names_of(kKeys))));
  const toml::array* list = node.as_array();
  if (list == nullptr) return take_string(requirements, *key, node, file);
  // As a template with an unset variable would write it.
  if (list->empty() && key->name == "required")
    return fail(at(
        file, node.source(),
        Error("bad_profile", "the list of what is required is empty").fix("fill it, or leave the key out")));
  for (const toml::node& item : *list) RDMASHIM_CHECK(take_string(requirements, *key, item, file));
  return {};
}

Result<> check_dots(std::string_view content, std::string_view file) {
  for (const std::string_view line : split(content, "\n")) {
    if (static_cast<std::size_t>(std::ranges::count(line, '.')) <= kMostDotsInLine) continue;
    return fail(
        Error("input_too_large", text("{}:{}: the line has more dots than the limit of {}", file,
                                      1 + std::count(content.begin(), line.begin(), '\n'), kMostDotsInLine)));
  }
  return {};
}

// Release 3.3 has undefined behaviour for an accented letter outside a string. Only comments and the
// description can rightly hold one, so each character beyond ASCII becomes one '?', which keeps the columns.
std::string ascii_only(std::string_view content) {
  if (content.starts_with(kByteOrderMark)) content.remove_prefix(kByteOrderMark.size());
  std::string ascii;
  bool in_character = false;
  for (const char letter : content) {
    const auto byte = static_cast<unsigned char>(letter);
    if (!in_character || (byte & 0xC0) != 0x80) ascii += byte < 0x80 ? letter : '?';
    in_character = byte >= 0x80;
  }
  return ascii;
}

Result<> add_text(Requirements& requirements, std::string_view content, std::string_view file) {
  RDMASHIM_CHECK(check_dots(content, file));
  const toml::parse_result parsed = toml::parse(ascii_only(content));
  if (!parsed)
    return fail(
        at(file, parsed.error().source(), {"bad_profile", std::string(parsed.error().description())}));
  Requirements own;
  for (const auto& [name, node] : parsed.table()) RDMASHIM_CHECK(take_key(own, name, node, file));
  if (own.lines.empty()) return fail(Error("bad_profile", text("{}: the profile asks for nothing", file)));
  // toml++ gives the keys in alphabetical order, and what is required reads best first.
  for (const bool preferred : {false, true}) {
    for (const Requirement& line : own.lines) {
      if (line.preferred == preferred) RDMASHIM_CHECK(requirements.add(line.text, preferred));
    }
  }
  requirements.fallbacks.forbidden |= own.fallbacks.forbidden;
  return {};
}

}  // namespace

Result<> add_profile(Requirements& requirements, const std::string& profile) {
  const Shipped* shipped = std::ranges::find(kShipped, lower_case(profile), &Shipped::name);
  if (shipped != std::end(kShipped)) return add_text(requirements, shipped->content, shipped->name);
  if (profile != "-" && profile.find_first_of("./") == std::string::npos && !exists(profile))
    return fail(unknown_name("profile", profile, names_of(kShipped)));
  RDMASHIM_TRY(input, Input::open(profile));
  RDMASHIM_TRY(content, input.read_all(kLargestProfile));
  return add_text(requirements, content, input.name());
}

}  // namespace rdmashim
