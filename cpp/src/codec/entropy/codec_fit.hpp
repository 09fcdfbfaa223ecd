#pragma once

#include <cstdint>
#include <vector>

#include "featpress/descriptor_codec.hpp"
#include "mixture/rows.hpp"

namespace featpress::codec {

/// DescriptorCodec::fit, for rows that may already be a sample of the caller's matrix. Returns the
/// stored model.
std::vector<std::uint8_t> fit_model(const mixture::Rows& rows, const FitOptions& options,
                                    unsigned threads);

}  // namespace featpress::codec
