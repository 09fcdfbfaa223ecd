#pragma once

#include <string_view>

namespace featpress {

/// Throws a std::bad_alloc whose message gives the size, and then `advice`, unless the process can
/// have `bytes` more. A system that overcommits would grant them and kill the process later.
void require_memory(double bytes, std::string_view what, std::string_view advice = "");

}  // namespace featpress
