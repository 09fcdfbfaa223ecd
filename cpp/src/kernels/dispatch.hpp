// Run-time choice of kernels. Each area declares a struct of function pointers with the static
// members `baseline`, `avx2` and `avx512`; its source file, compiled once per set, defines the
// member FEATPRESS_KERNEL_SET. product.hpp and product.cpp show the pattern.
#pragma once

namespace featpress::kernels {

enum class Set { baseline, avx2, avx512 };

/// The set in use: get_fastest_set(), unless set_active_set() chose another.
Set active_set();
void set_active_set(Set set);

/// The fastest set for which this CPU has every feature that the compiler may use.
Set get_fastest_set();

template <class Table>
const Table& active() {
#ifdef __x86_64__
  const Set set = active_set();
  if (set == Set::avx512) return Table::avx512;
  if (set == Set::avx2) return Table::avx2;
#endif
  return Table::baseline;
}

}  // namespace featpress::kernels
