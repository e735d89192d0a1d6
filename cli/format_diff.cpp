#include "cli/format_diff.hpp"

#include "report/json_writer.hpp"

namespace rdmashim::cli {
namespace {

constexpr std::size_t kChangeColumn = 32;

void put_trait(Page& page, const Trait& trait) {
  page.put(trait.value, style_of(trait.tone));
  const std::string detail = trait.detail();
  if (!detail.empty()) page.put(text(" ({})", detail), Style::faint);
}

void change_row(Page& page, const Change& change, Style style) {
  put_trait(page.tab(2).put(change.before.name, style).tab(kChangeColumn), change.before);
  put_trait(page.put(" -> "), change.after);
  page.end_line();
}

void section(Page& page, std::string_view kind, const Changes& changes) {
  if (changes.traits.empty() && changes.context.empty()) return;
  const bool one_name = changes.before == changes.after || changes.before.empty() || changes.after.empty();
  page.put(one_name ? text("{} {}", kind, std::max(changes.before, changes.after))
                    : text("{} {} -> {}", kind, changes.before, changes.after),
           Style::bold);
  page.end_line();
  for (const Change& change : changes.context) change_row(page, change, Style::faint);
  for (const Change& change : changes.traits) change_row(page, change, Style::plain);
}

void write_change(JsonWriter& json, const Change& change) {
  json.open_object().add("name", change.before.name);
  json.add("before", change.before.value).add_text("before_why", change.before.why());
  json.add("after", change.after.value).add_text("after_why", change.after.why()).close_object();
}

void write_changes(JsonWriter& json, const Changes& changes) {
  json.open_object().add_text("before", changes.before).add_text("after", changes.after);
  json.add_list("context", changes.context, write_change).add_list("changes", changes.traits, write_change);
  json.close_object();
}

}  // namespace

Style style_of(Tone tone) {
  constexpr Style kStyles[] = {Style::plain, Style::good, Style::bad, Style::doubtful};
  return kStyles[static_cast<std::size_t>(tone)];
}

std::string difference_to_text(const Difference& difference, Page page) {
  section(page, "Host", difference.host);
  for (const Changes& device : difference.devices) section(page, "Device", device);
  if (difference.not_compared > 0)
    page.put(text("{} not compared: only one of the reports went deep enough.", difference.not_compared),
             Style::doubtful)
        .end_line();
  if (difference.changes > 0)
    page.put(text("{} difference{}.", difference.changes, difference.changes == 1 ? "" : "s")).end_line();
  return page.done();
}

std::string difference_to_json(const Difference& difference, bool indented) {
  JsonWriter json;
  json.open_object().add("differences", difference.changes).add("not_compared", difference.not_compared);
  write_changes(json.key("host"), difference.host);
  return json.add_list("devices", difference.devices, write_changes).close_object().done(indented);
}

}  // namespace rdmashim::cli
