#include "support/memory.hpp"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <new>
#include <string>

#include "support/cgroups.hpp"
#include "support/checks.hpp"

namespace featpress {
namespace {

class OutOfMemory : public std::bad_alloc {
 public:
  explicit OutOfMemory(std::string message) : message_(std::move(message)) {}
  const char* what() const noexcept override { return message_.c_str(); }

 private:
  std::string message_;
};

constexpr double kUnlimited = std::numeric_limits<double>::infinity();

double available_bytes() {
  const double installed = static_cast<double>(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE);
  rlimit address_space{RLIM_INFINITY, RLIM_INFINITY};
  getrlimit(RLIMIT_AS, &address_space);
  return std::min({installed, 1024 * read_number("/proc/meminfo", "MemAvailable:", kUnlimited),
                   read_cgroup_available_bytes(), static_cast<double>(address_space.rlim_cur)});
}

double gigabytes(double bytes) { return std::round(bytes / 1e7) / 100; }

}  // namespace

void require_memory(double bytes, std::string_view what, std::string_view advice) {
  if (bytes < 64e6) return;  // Asking would take longer than small jobs do.
  const double available = available_bytes();
  if (bytes <= available) return;
  throw OutOfMemory(concat(what, " needs ", gigabytes(bytes), " GB of memory, but only ",
                           gigabytes(available), " GB is available", advice));
}

}  // namespace featpress
