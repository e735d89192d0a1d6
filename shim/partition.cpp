#include "shim/partition.hpp"

#include <endian.h>

#include "shim/entry.hpp"
#include "shim/query.hpp"

namespace rdmashim {

Result<PkeyEntry> find_pkey(Device& device, std::uint8_t port, std::uint16_t pkey) {
  if (partition_of(pkey) == 0)
    return fail(Error("bad_argument", text("{:#06x} is the invalid P_Key", pkey))
                    .in("pkey", pkey)
                    .fix("the default partition is 0xffff"));
  ibv_port_attr link{};
  if (const Native<> queried = query_port(device.context(), port, &link, sizeof link); !queried)
    return fail(explain_port_query(device, port, queried.error()));
  std::optional<PkeyEntry> limited;
  std::vector<std::string> others;
  for (std::uint16_t index = 0; index < link.pkey_tbl_len; ++index) {
    __be16 raw = 0;
    RDMASHIM_CHECK(explained(device, verbs().query_pkey(device.context(), port, index, &raw)));
    const PkeyEntry entry{index, be16toh(raw)};
    if (entry.pkey == (pkey | kFullMember)) return entry;
    if (entry.pkey == partition_of(pkey) && !limited) limited = entry;
    if (partition_of(entry.pkey) != 0) others.push_back(text("{:#06x}", entry.pkey));
  }
  if (limited) return *limited;
  return fail(Error("pkey_missing", text("port {} is not in partition {:#06x}; its P_Keys are: {}", port,
                                         partition_of(pkey), others.empty() ? "none" : join(others)))
                  .in("pkey", pkey));
}

}  // namespace rdmashim

using namespace rdmashim;

rdmashim_status rdmashim_find_pkey(rdmashim_device* device, uint8_t port, uint16_t pkey, uint16_t* index) {
  return entry(device, {RDMASHIM_NEED(index)}, [&]() -> Result<> {
    RDMASHIM_TRY(found, find_pkey(*device, port, pkey));
    *index = found.index;
    return {};
  });
}
