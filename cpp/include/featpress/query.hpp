// What DescriptorCodec::pack_query and unpack_query take and return.
#pragma once

#include <cstdint>
#include <vector>

namespace featpress {

struct PackOptions {
  double precision = 2;  ///< The maximum error of a position, in pixels.
  bool sizes = false;    ///< Send them too, to within 9%, for about 4 bits each.
  bool angles = false;   ///< Send them too, to within 6 degrees, for 5 bits each.
  /// The approximate size of a descriptor, which decides how many fit. 0 chooses by the budget.
  double bytes_per_vector = 0;
};

struct Packet {
  std::vector<std::uint8_t> bytes;
  std::vector<std::int64_t> rows;  ///< The indices of the packed features, in unpacking order.
};

struct Query {
  std::vector<float> xy;           ///< (features, 2)
  std::vector<float> descriptors;  ///< (features, n_features)
  std::vector<float> sizes;        ///< Empty unless they were sent.
  std::vector<float> angles;       ///< In degrees; empty unless they were sent.
};

}  // namespace featpress
