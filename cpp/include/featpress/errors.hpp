#pragma once

#include <stdexcept>

namespace featpress {

/// Stored bytes are corrupt, truncated, of another kind or made with another model.
/// Bad arguments throw std::invalid_argument instead.
class [[gnu::visibility("default")]] FormatError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A row lies too far from a model's rows to be coded at the step.
class [[gnu::visibility("default")]] OutlierError : public std::invalid_argument {
 public:
  using std::invalid_argument::invalid_argument;
};

}  // namespace featpress
