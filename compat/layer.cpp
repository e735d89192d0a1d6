#include "compat/layer.hpp"

#include <utility>

namespace rdmashim {
namespace {

constexpr std::pair<Layer, std::string_view> kLayerNames[] = {
    {Layer::application, "application"}, {Layer::driver, "driver"},
    {Layer::fabric, "fabric"},           {Layer::host, "host"},
    {Layer::kernel, "kernel"},           {Layer::library, "library"},
    {Layer::provider, "provider"},
};

}  // namespace

std::string_view name(Layer layer) {
  for (const auto& [known, known_name] : kLayerNames) {
    if (known == layer) return known_name;
  }
  return "";
}

std::vector<std::string_view> Layers::names() const {
  std::vector<std::string_view> found;
  for (const auto& [layer, layer_name] : kLayerNames) {
    if (has(layer)) found.push_back(layer_name);
  }
  return found;
}

}  // namespace rdmashim
