#include "compat/mad_packet.hpp"

#include <algorithm>

namespace rdmashim {
namespace {

using namespace mad_header;

constexpr std::uint8_t kSet = 0x02, kSend = 0x03, kTrap = 0x05, kTrapRepress = 0x07, kGetTable = 0x12;
constexpr std::uint8_t kGetTraceTable = 0x13, kResponse = 0x80;

constexpr MadField kHopCount{7, 1}, kRouteSourceLid{32, 2}, kRouteTargetLid{34, 2};
constexpr std::size_t kFirstHop = 129;
constexpr MadField kRmppFlags{26, 1}, kOui{37, 3}, kComponentMask{48, 8};

constexpr std::uint8_t kCongestionClass = 0x21;
constexpr std::uint16_t kCongestionLog = 0x13, kPathRecord = 0x35, kMultiPathRecord = 0x3A;

// clang-format off
constexpr MadClass kClasses[] = {
  {0x01, 0x01, 1, 64,  64, 24, false},  // subnet management
  {0x81, 0x81, 1, 64,  64, 24, false},
  {0x03, 0x03, 2, 56, 200, 36, true},   // SA
  {0x04, 0x04, 1, 64, 192,  0, false},  // performance
  {0x05, 0x05, 1, 64, 192, 24, false},  // baseboard
  {0x06, 0x06, 1, 64, 192,  0, true},   // device management
  {0x07, 0x07, 2, 24, 232,  0, false},  // communication management
  {0x10, 0x10, 1, 64, 192,  0, true},   // device administration
  {0x12, 0x12, 1, 64, 192,  0, true},   // boot information
  {0x21, 0x21, 2, 64, 192, 24, false},  // congestion control
  {0x30, 0x4F, 1, 40, 216,  0, true},   // vendors, by OUI
  {0x00, 0xFF, 1, 24, 232,  0, false},
};
// clang-format on

// A CongestionLog also fills the 32 bytes that the class's other attributes leave reserved.
MadClass layout_of(std::uint64_t number, std::uint64_t attribute) {
  MadClass layout = mad_class(static_cast<std::uint8_t>(number));
  if (number != kCongestionClass || attribute != kCongestionLog) return layout;
  layout.data_offset -= 32;
  layout.data_size += 32;
  return layout;
}

// A baseboard agent answers a Send with a Send, and marks it in the modifier.
bool is_response(MadBytes packet) {
  return (kMethod.in(packet)&kResponse) != 0 || kMethod.in(packet) == kTrapRepress ||
         (kClass.in(packet) == kBaseboardClass && kMethod.in(packet) == kSend &&
          (kModifier.in(packet)&1) != 0);
}

std::uint64_t response_method(std::uint64_t method) {
  if (method == kSend) return kSend;
  if (method == kTrap) return kTrapRepress;
  if (method == kSet) return kMadGet | kResponse;
  return method | kResponse;
}

bool method_fits(MadBytes request, MadBytes reply) {
  const std::uint64_t method = kMethod.in(request);
  if (kClass.in(request) == kSaClass && method == kGetTraceTable &&
      kMethod.in(reply) == (kGetTable | kResponse))
    return true;
  // An agent that does not know the method refuses it with whichever response it likes.
  const bool refused = !check_mad_status(static_cast<std::uint16_t>(kStatus.in(reply)),
                                         static_cast<std::uint8_t>(kClass.in(reply)));
  return is_response(reply) && (refused || kMethod.in(reply) == response_method(method));
}

Error mismatch(const char* name, const MadField& field, MadBytes request, MadBytes reply) {
  return Error("mad_bad_reply", text("the reply has {} {:#x}, and the request had {:#x}", name,
                                     field.in(reply), field.in(request)))
      .in(name);
}

Error no_room(const char* field, std::uint8_t number) {
  return Error("bad_argument", text("class {:#04x} takes no {}", number, field)).in(field);
}

Result<> check_fits(const MadContent& content, const MadClass& layout) {
  const auto& [number, version, oui] = content.agent;
  if (content.data.size() > layout.data_size) {
    return fail(Error("bad_argument", text("the data is {} bytes, and class {:#04x} has room for {}",
                                           content.data.size(), number, layout.data_size))
                    .in("length", content.data.size(), layout.data_size));
  }
  if (needs_oui(number) && (oui == 0 || oui > 0xFFFFFF))
    return fail(
        Error("bad_argument", text("class {:#04x} needs a vendor's OUI, of 24 bits", number)).in("oui", oui));
  if (!needs_oui(number) && oui != 0) return fail(no_room("oui", number));
  if (content.key != 0 && layout.key_offset == 0) return fail(no_room("key", number));
  if (content.component_mask != 0 && number != kSaClass) return fail(no_room("component_mask", number));
  return {};
}

}  // namespace

std::uint64_t MadField::in(MadBytes bytes) const {
  std::uint64_t value = 0;
  for (std::size_t at = offset; at < offset + size; ++at)
    value = value << 8 | (at < bytes.size() ? bytes[at] : 0);
  return value;
}

void MadField::set(MadPacket& packet, std::uint64_t value) const {
  for (std::size_t at = offset + size; at-- > offset; value >>= 8)
    packet.at(at) = static_cast<std::uint8_t>(value);
}

const MadClass& mad_class(std::uint8_t number) {
  return *std::ranges::find_if(
      kClasses, [&](const MadClass& row) { return row.first <= number && number <= row.last; });
}

Result<MadPacket> encode_mad(const MadContent& content, MadBytes route) {
  const std::uint8_t number = content.agent.management_class;
  const MadClass layout = layout_of(number, content.attribute);
  RDMASHIM_CHECK(check_fits(content, layout));
  MadPacket packet{};
  kBaseVersion.set(packet, 1);
  kClass.set(packet, number);
  kClassVersion.set(packet, content.agent.version);
  kMethod.set(packet, content.method);
  kAttribute.set(packet, content.attribute);
  kModifier.set(packet, content.modifier);
  if (layout.key_offset != 0) MadField{layout.key_offset, 8}.set(packet, content.key);
  if (number == kSaClass) kComponentMask.set(packet, content.component_mask);
  if (needs_oui(number)) kOui.set(packet, content.agent.oui);
  if (number == kDirectedRouteClass) {
    kHopCount.set(packet, route.size());
    kRouteSourceLid.set(packet, kPermissiveLid);
    kRouteTargetLid.set(packet, kPermissiveLid);
    for (std::size_t hop = 0; hop < route.size(); ++hop) packet.at(kFirstHop + hop) = route[hop];
  }
  std::ranges::copy(content.data, &packet.at(layout.data_offset));
  return packet;
}

MadAnswer answer_to(MadBytes request) {
  if (is_response(request)) return MadAnswer::none;
  if (kMethod.in(request) == kSend && kClass.in(request) != kBaseboardClass) return MadAnswer::none;
  return kMethod.in(request) == kSend || kMethod.in(request) == kTrap ? MadAnswer::possible
                                                                      : MadAnswer::promised;
}

Result<> check_is_reply(MadBytes request, MadBytes reply) {
  constexpr std::pair<const char*, MadField> kEchoed[] = {{"base version", kBaseVersion}, {"class", kClass}};
  for (const auto& [name, field] : kEchoed) {
    if (field.in(reply) != field.in(request)) return fail(mismatch(name, field, request, reply));
  }
  if (!method_fits(request, reply)) return fail(mismatch("method", kMethod, request, reply));
  // A redirection carries a ClassPortInfo, whatever was asked for.
  const bool redirects =
      (kStatus.in(reply)&kMadRedirect) != 0 && kAttribute.in(reply) == class_port_info::kAttribute;
  // The SA answers a MultiPathRecord with the paths.
  const bool paths = kClass.in(request) == kSaClass && kAttribute.in(request) == kMultiPathRecord &&
                     kAttribute.in(reply) == kPathRecord;
  if (!redirects && !paths && kAttribute.in(reply) != kAttribute.in(request))
    return fail(mismatch("attribute", kAttribute, request, reply));
  return {};
}

Result<MadBytes> mad_data(MadBytes reply, std::size_t least) {
  const MadClass layout = layout_of(kClass.in(reply), kAttribute.in(reply));
  const bool reassembled = layout.segmented && (kRmppFlags.in(reply)&1) != 0;
  const auto too_short = [&](std::string_view what, std::size_t size, std::size_t needed) {
    return fail(Error("mad_bad_reply", text("{} has {} bytes, and {} are needed", what, size, needed))
                    .in("length", needed, size));
  };
  const std::size_t whole = reassembled ? layout.data_offset : kMadSize;
  if (reply.size() < whole) return too_short("the reply", reply.size(), whole);
  const MadBytes data =
      reply.subspan(layout.data_offset, reassembled ? std::dynamic_extent : layout.data_size);
  if (data.size() < least) return too_short("the reply's data", data.size(), least);
  return data;
}

}  // namespace rdmashim
