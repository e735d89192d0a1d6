// The reference pages and reasons.h are made from the three tables. RDMASHIM_UPDATE_DOCS=1 writes them
// afresh.
#include <gtest/gtest.h>

#include <algorithm>
#include <fstream>
#include <sstream>

#include "probes/catalog.hpp"
#include "probes/fallback_table.hpp"

namespace rdmashim::test {
namespace {

constexpr std::string_view kMarker =
    "<!-- The rest is made from the table in the source; see contributing.md. -->\n";

std::string row(std::initializer_list<std::string_view> cells) {
  std::string line = "|";
  for (const std::string_view cell : cells) {
    line += ' ';
    for (const char letter : cell) line += letter == '|' ? "\\|" : std::string(1, letter);
    line += " |";
  }
  return line + "\n";
}

std::string header(std::initializer_list<std::string_view> cells) {
  std::string rule = "|";
  for (std::size_t i = 0; i < cells.size(); ++i) rule += "---|";
  return "\n" + row(cells) + rule + "\n";
}

std::string code(const std::vector<std::string_view>& ids) {
  return ids.empty() ? "" : "`" + join(ids, "`, `") + "`";
}

// `page` is relative to docs/.
void expect_current(const std::string& page, const std::string& made, std::string_view start = kMarker) {
  const std::string path = RDMASHIM_SOURCE_DIR "/docs/" + page;
  std::ostringstream content;
  content << std::ifstream(path).rdbuf();
  const std::size_t marker = content.str().find(start);
  ASSERT_NE(marker, std::string::npos) << path;
  const std::string current = content.str().substr(0, marker + start.size()) + made;
  if (getenv("RDMASHIM_UPDATE_DOCS") != nullptr) std::ofstream(path) << current;
  EXPECT_EQ(content.str(), current) << path << " was stale";
}

TEST(Reference, ListsEveryReason) {
  std::string made = header({"Reason", "Class", "Usual layer", "Meaning", "Remedy"});
  for (const Reason reason : Reason::all()) {
    made += row({code({reason->id}), name(reason->error_class), name(reason->layer), reason->meaning,
                 reason->remedy});
  }
  expect_current("reasons.md", made);
}

TEST(Reference, TheHeaderHasAConstantForEveryReason) {
  std::string made;
  for (const Reason reason : Reason::all()) {
    std::string upper(reason->id);
    std::ranges::transform(upper, upper.begin(), [](unsigned char letter) { return std::toupper(letter); });
    made += text("\n/* {} */\n#define RDMASHIM_REASON_{} \"{}\"\n", reason->meaning, upper, reason->id);
  }
  expect_current("../include/rdmashim/reasons.h", made + "\n#endif\n", "see docs/contributing.md. */\n");
}

TEST(Reference, ListsEveryFeature) {
  std::string made;
  for (const catalog::Family& family : catalog::kFamilies) {
    made += text("\n## {}\n\n{}\n", family.title, family.question) +
            header({"Feature", "Level", "What it is", "Fallbacks"});
    for (const Feature feature : Feature::all()) {
      if (family_of(feature->id) != &family) continue;
      made += row({code({feature->id}), name(feature->level), summary_of(*feature),
                   code(fallbacks_for(feature->id))});
    }
  }
  expect_current("features.md", made);
}

TEST(Reference, ListsEveryFallback) {
  std::string made = header({"Fallback", "Linked", "Preloaded", "Stands in for", "Effect"});
  for (const FallbackRow& fallback : kFallbackRows) {
    const std::string_view linked = fallback.tier != Tier::exact        ? "named"
                                    : fallback.exact_only_if != nullptr ? "by driver"
                                                                        : "on";
    const std::string_view preloaded = fallback.needs == Needs::handles ? "never"
                                       : fallback.named_without_handles ? "named"
                                                                        : linked;
    made +=
        row({code({fallback.id}), linked, preloaded, code(split(fallback.feature, " ")), fallback.effect});
  }
  expect_current("fallbacks.md", made);
}

}  // namespace
}  // namespace rdmashim::test
