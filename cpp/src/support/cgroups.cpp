#include "support/cgroups.hpp"

#include <algorithm>
#include <fstream>
#include <limits>
#include <sstream>
#include <vector>

namespace featpress {
namespace {

constexpr double kUnlimited = std::numeric_limits<double>::infinity();

enum class Version { v1, v2 };

bool contains_item(const std::string& comma_separated, const std::string& item) {
  return ("," + comma_separated + ",").find("," + item + ",") != std::string::npos;
}

/// This process's path in the hierarchy, or "" if it is in none. Lines of /proc/self/cgroup are
/// "id:controllers:path", with no controllers for v2.
std::string read_cgroup_path(const std::string& root, Version version,
                             const std::string& controller) {
  std::ifstream file(root + "/proc/self/cgroup");
  for (std::string id, controllers, path; std::getline(file, id, ':') &&
                                          std::getline(file, controllers, ':') &&
                                          std::getline(file, path);) {
    if (version == Version::v2 ? controllers.empty() : contains_item(controllers, controller))
      return path;
  }
  return "";
}

/// The directories of this process's cgroup and of its visible ancestors. Lines of mountinfo are
/// "id parent device mounted_path mount_point ... - type source options".
std::vector<std::string> find_cgroup_directories(const std::string& root, Version version,
                                                 const std::string& controller) {
  const std::string path = read_cgroup_path(root, version, controller) + "/";
  std::vector<std::string> directories;
  std::ifstream file(root + "/proc/self/mountinfo");
  for (std::string line; std::getline(file, line);) {
    std::istringstream fields(line);
    std::string field, mounted_path, mount_point, type, options;
    fields >> field >> field >> field >> mounted_path >> mount_point;
    while (fields >> field && field != "-") {
    }
    fields >> type >> field >> options;
    if (version == Version::v2 ? type != "cgroup2"
                               : type != "cgroup" || !contains_item(options, controller))
      continue;
    // A container without a cgroup namespace mounts only its own subtree.
    if (mounted_path == "/") mounted_path.clear();
    if (!path.starts_with(mounted_path + "/")) continue;
    const std::string subpath = path.substr(mounted_path.size());
    for (std::size_t end = 0; end != std::string::npos; end = subpath.find('/', end + 1))
      directories.emplace_back(root).append(mount_point).append(subpath, 0, end + 1);
  }
  return directories;
}

}  // namespace

double read_number(const std::string& path, std::string_view label, double fallback) {
  std::ifstream file(path);
  for (std::string word; word != label && file >> word;) {
  }
  double number = 0;
  return file >> number ? number : fallback;
}

double read_cgroup_cpu_quota(const std::string& root) {
  double cores = kUnlimited;
  for (const auto& directory : find_cgroup_directories(root, Version::v2, "cpu")) {
    double quota = 0, period = 0;  // The quota is "max" if there is none.
    if (std::ifstream(directory + "cpu.max") >> quota >> period)
      cores = std::min(cores, quota / period);
  }
  for (const auto& directory : find_cgroup_directories(root, Version::v1, "cpu")) {
    const double quota = read_number(directory + "cpu.cfs_quota_us", "", -1);
    if (quota > 0)
      cores = std::min(cores, quota / read_number(directory + "cpu.cfs_period_us", "", 0));
  }
  return cores;
}

double read_cgroup_available_bytes(const std::string& root) {
  double bytes = kUnlimited;
  const auto apply_limits = [&](Version version, const char* limit_file, const char* usage_label) {
    for (const auto& directory : find_cgroup_directories(root, version, "memory")) {
      bytes = std::min(bytes, read_number(directory + limit_file, "", kUnlimited) -
                                  read_number(directory + "memory.stat", usage_label, 0));
    }
  };
  apply_limits(Version::v2, "memory.max", "anon");
  apply_limits(Version::v1, "memory.limit_in_bytes", "total_rss");
  return std::max(bytes, 0.0);
}

}  // namespace featpress
