// The wire format of a MAD: the common header, and where each class puts its key and its attribute.
#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "compat/mad_status.hpp"

namespace rdmashim {

constexpr std::size_t kMadSize = 256;
constexpr std::size_t kMadHeaderSize = 24;
constexpr std::uint8_t kLidRoutedClass = 0x01;
constexpr std::uint8_t kBaseboardClass = 0x05;
constexpr std::uint8_t kMadGet = 0x01;
constexpr std::uint16_t kPermissiveLid = 0xFFFF;

using MadBytes = std::span<const std::uint8_t>;
using MadPacket = std::array<std::uint8_t, kMadSize>;

// A big-endian number of whole bytes.
struct MadField {
  std::size_t offset;
  std::size_t size;

  // Bytes past the end read as zero, so that no reply can lead outside its buffer.
  std::uint64_t in(MadBytes bytes) const;
  void set(MadPacket& packet, std::uint64_t value) const;
};

namespace mad_header {
constexpr MadField kBaseVersion{0, 1}, kClass{1, 1}, kClassVersion{2, 1}, kMethod{3, 1}, kStatus{4, 2};
// The kernel puts a number of its own in the upper half of the id.
constexpr MadField kTransaction{12, 4};
constexpr MadField kAttribute{16, 2}, kModifier{20, 4};
}  // namespace mad_header

namespace class_port_info {
constexpr std::uint16_t kAttribute = 0x0001;
constexpr std::size_t kSize = 72;
constexpr MadField kBaseVersion{0, 1}, kClassVersion{1, 1}, kCapabilities{2, 2}, kCapabilities2AndTime{4, 4};
constexpr std::size_t kRedirectGid = 8;
constexpr MadField kRedirectTrafficClass{24, 1}, kRedirectLevelAndFlow{25, 3}, kRedirectLid{28, 2};
constexpr MadField kRedirectPkey{30, 2}, kRedirectQp{33, 3}, kRedirectQkey{36, 4};
}  // namespace class_port_info

struct MadClass {
  std::uint8_t first;
  std::uint8_t last;
  std::uint8_t version;
  std::size_t data_offset;
  std::size_t data_size;
  std::size_t key_offset;  // 0 for a class with no key
  bool segmented;          // it has an RMPP header, and a reply may be of any length
};

const MadClass& mad_class(std::uint8_t number);

constexpr bool is_subnet_management(std::uint8_t number) {
  return number == kLidRoutedClass || number == kDirectedRouteClass;
}
constexpr bool needs_oui(std::uint8_t number) { return number >= 0x30 && number <= 0x4F; }
constexpr bool is_vendor_class(std::uint8_t number) {
  return needs_oui(number) || (number >= 0x09 && number <= 0x0F);
}

// What an agent is registered for.
struct MadAgent {
  std::uint8_t management_class = 0;
  std::uint8_t version = 0;
  std::uint32_t oui = 0;

  bool operator==(const MadAgent&) const = default;
};

struct MadContent {
  MadAgent agent;
  std::uint8_t method = kMadGet;
  std::uint16_t attribute = 0;
  std::uint32_t modifier = 0;
  std::uint64_t key = 0;
  std::uint64_t component_mask = 0;
  MadBytes data;
};

// Encodes a MAD. `route` is the egress port at each hop. Fails if the content does not fit the class.
Result<MadPacket> encode_mad(const MadContent& content, MadBytes route);

enum class MadAnswer : std::uint8_t { promised, possible, none };
MadAnswer answer_to(MadBytes request);

// Whether a packet with the request's transaction id, and a whole common header, is a reply to it.
Result<> check_is_reply(MadBytes request, MadBytes reply);

// Returns the attribute data of a reply, which must have at least `least` bytes.
Result<MadBytes> mad_data(MadBytes reply, std::size_t least);

}  // namespace rdmashim
