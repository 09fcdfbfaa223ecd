#pragma once

#include "codec/entropy/entropy_model.hpp"
#include "codec/entropy/tables.hpp"

namespace featpress::codec {

/// Learns the distribution of the quantized `rows` at each band's step. They are at most one
/// segment, and should be held out of the model's fit, since training rows have smaller
/// coefficients than new ones.
Statistics calibrate(const EntropyModel& model, const Rows& rows, Goal goal, unsigned threads);

}  // namespace featpress::codec
