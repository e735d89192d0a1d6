// Asking what a device has, and what has been made up for.
#include "shim/entry.hpp"

using namespace rdmashim;

static_assert(static_cast<int>(State::unknown) == RDMASHIM_UNKNOWN &&
              static_cast<int>(State::ignored) == RDMASHIM_IGNORED);

rdmashim_status rdmashim_get_feature_sized(rdmashim_device* device, const char* id, rdmashim_feature* feature,
                                           size_t size) {
  return entry(device, {RDMASHIM_NEED(id), RDMASHIM_NEED(feature)}, [&]() -> Result<> {
    RDMASHIM_TRY(asked, find_named<Feature>("feature", id));
    const Verdict verdict = device->tried_verdict(asked);
    rdmashim_feature answer{.state = static_cast<rdmashim_state>(verdict.state),
                            .refused_by = verdict.refused_by.bits(),
                            .likely = verdict.likely};
    if (verdict.needs_level) copy_text(answer.needs_level, name(*verdict.needs_level));
    copy_text(answer.fallbacks, join(fallbacks_for(asked->id), ","));
    copy_text(answer.evidence, verdict.evidence);
    write_sized(feature, size, answer);
    return {};
  });
}

const char* rdmashim_state_name(rdmashim_state state) {
  return static_cast<std::size_t>(state) < std::size(kStateNames) ? kStateNames[state].data() : "";
}

const char* rdmashim_feature_id(size_t index) {
  return index < Feature::kCount ? Feature::at(index)->id.data() : nullptr;
}

size_t rdmashim_fallbacks_taken_sized(rdmashim_device* device, rdmashim_fallback* taken, size_t size,
                                      size_t capacity) {
  std::array<rdmashim_fallback, Fallback::kCount> all{};
  const std::size_t count = device != nullptr ? device->fallbacks_taken(all) : 0;
  for (std::size_t i = 0; taken != nullptr && i < std::min(capacity, count); ++i)
    write_sized_at(taken, size, i, all[i]);
  return count;
}
