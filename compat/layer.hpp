// The layers that can refuse a request, and sets of them.
#pragma once

#include <rdmashim/error.h>

#include <cstdint>
#include <string_view>
#include <vector>

namespace rdmashim {

enum class Layer : std::uint8_t {
  application = RDMASHIM_LAYER_APPLICATION,
  library = RDMASHIM_LAYER_LIBRARY,
  provider = RDMASHIM_LAYER_PROVIDER,
  kernel = RDMASHIM_LAYER_KERNEL,
  driver = RDMASHIM_LAYER_DRIVER,
  host = RDMASHIM_LAYER_HOST,
  fabric = RDMASHIM_LAYER_FABRIC,
};

std::string_view name(Layer layer);

class Layers {
 public:
  constexpr Layers() = default;
  constexpr Layers(Layer layer) : bits_(static_cast<std::uint8_t>(layer)) {}

  constexpr Layers& operator|=(Layers more) {
    bits_ |= more.bits_;
    return *this;
  }
  constexpr bool has(Layer layer) const { return (bits_ & Layers(layer).bits_) != 0; }
  constexpr bool empty() const { return bits_ == 0; }
  constexpr std::uint8_t bits() const { return bits_; }
  constexpr bool operator==(const Layers&) const = default;

  // Returns the layer closest to the application. The set must not be empty.
  constexpr Layer first() const { return static_cast<Layer>(bits_ & -bits_); }

  // In alphabetical order.
  std::vector<std::string_view> names() const;

 private:
  std::uint8_t bits_ = 0;
};

constexpr Layers operator|(Layers left, Layers right) { return left |= right; }

}  // namespace rdmashim
