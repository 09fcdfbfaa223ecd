// The model file. docs/formats/codec.md defines its versions.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "codec/entropy/entropy_model.hpp"
#include "codec/entropy/tables.hpp"

namespace featpress::codec {

struct Model {
  EntropyModel entropy_model;
  CodingTables tables;
  /// The stored form, in its own version, so that saving a model preserves its identity.
  std::vector<std::uint8_t> bytes;
  /// The checksum of `bytes`, by which blobs and packets identify the model.
  std::uint32_t identity;

  std::size_t n_features() const { return entropy_model.mixture().n_features(); }
};

/// Writes the newest version.
std::vector<std::uint8_t> write_model(const MixtureParameters& parameters,
                                      const Statistics& statistics);
/// Reads any version. Throws FormatError.
std::shared_ptr<const Model> read_model(std::span<const std::uint8_t> bytes);

}  // namespace featpress::codec
