// Vectors as users give them. Errors are std::invalid_argument.
#pragma once

#include <span>
#include <string_view>

#include "sqlite/options.h"

namespace faiss_aps::sqlite {

/// A vector must be shorter than this. It is a tenth of the index's limit, so that the index never
/// refuses a row that the table has taken.
inline constexpr double kMaxLength = 1e17;

/// Each fills all of `out`, or throws.
void parse_blob(std::string_view bytes, std::span<float> out);
void parse_json(std::string_view text, std::span<float> out);

/// Scales to length 1. A zero vector stays as it is.
void normalise(std::span<float> vector);

/// Throws if the index's codes cannot hold a new row.
void check_fits_index(std::span<const float> vector, const Options& options);

/// Turns a stored row into what the index is given. It never throws, so every table can be opened.
void fit_to_index(std::span<float> vector, const Options& options);

}  // namespace faiss_aps::sqlite
