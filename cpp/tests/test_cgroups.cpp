#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "support/cgroups.hpp"
#include "testing.hpp"

namespace featpress {
namespace {

/// A temporary directory that stands in for the file system's root.
class SimulatedRoot {
 public:
  SimulatedRoot() = default;
  SimulatedRoot(const SimulatedRoot&) = delete;
  SimulatedRoot& operator=(const SimulatedRoot&) = delete;
  ~SimulatedRoot() { std::filesystem::remove_all(directory_); }

  void write(const std::string& path, const char* text) const {
    std::filesystem::create_directories((directory_ / path).parent_path());
    std::ofstream(directory_ / path) << text << '\n';
  }
  double read_cpu_quota() const { return read_cgroup_cpu_quota(directory_); }
  double read_available_bytes() const { return read_cgroup_available_bytes(directory_); }

 private:
  std::filesystem::path directory_ =
      std::filesystem::temp_directory_path() / ("featpress-cgroups-" + std::to_string(getpid()));
};

constexpr const char* kV2Mounts =
    "22 1 8:1 / / rw - ext4 /dev/sda1 rw\n"
    "30 22 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate";

TEST_CASE_FIXTURE(SimulatedRoot, "there is no limit without cgroups") {
  CHECK(std::isinf(read_cpu_quota()));
  CHECK(std::isinf(read_available_bytes()));
}

TEST_CASE_FIXTURE(SimulatedRoot, "v2: a container's limits are at the root of its namespace") {
  write("proc/self/mountinfo", kV2Mounts);
  write("proc/self/cgroup", "0::/");
  write("sys/fs/cgroup/cpu.max", "max 100000");
  write("sys/fs/cgroup/memory.max", "max");
  CHECK(std::isinf(read_cpu_quota()));
  CHECK(std::isinf(read_available_bytes()));

  write("sys/fs/cgroup/cpu.max", "150000 100000");
  write("sys/fs/cgroup/memory.max", "1000");
  write("sys/fs/cgroup/memory.stat", "anon 300\nfile 600\nanon_thp 7");
  CHECK(read_cpu_quota() == 1.5);
  CHECK(read_available_bytes() == 700);
}

TEST_CASE_FIXTURE(SimulatedRoot, "v2: the tightest limit of any ancestor applies") {
  write("proc/self/mountinfo", kV2Mounts);
  write("proc/self/cgroup", "0::/job/step/task");
  write("sys/fs/cgroup/job/cpu.max", "400000 100000");
  write("sys/fs/cgroup/job/step/task/cpu.max", "100000 50000");
  write("sys/fs/cgroup/job/sibling/cpu.max", "1000 100000");
  CHECK(read_cpu_quota() == 2);

  write("sys/fs/cgroup/job/memory.max", "5000");
  write("sys/fs/cgroup/job/memory.stat", "anon 4500");
  write("sys/fs/cgroup/job/step/memory.max", "1000");
  write("sys/fs/cgroup/job/step/memory.stat", "anon 100");
  write("sys/fs/cgroup/job/step/task/memory.max", "max");
  CHECK(read_available_bytes() == 500);
}

TEST_CASE_FIXTURE(SimulatedRoot, "v1: a container mounts only its own subtree") {
  write("proc/self/mountinfo",
        "31 30 0:27 /docker/abc /sys/fs/cgroup/cpuset ro - cgroup cgroup rw,cpuset\n"
        "32 30 0:28 /docker/abc /sys/fs/cgroup/cpu,cpuacct ro - cgroup cgroup rw,cpu,cpuacct\n"
        "33 30 0:29 /docker/abc /sys/fs/cgroup/memory ro master:9 - cgroup cgroup rw,memory");
  write(
      "proc/self/cgroup",
      "5:cpuset:/docker/abc/other\n4:cpu,cpuacct:/docker/abc/job\n3:memory:/docker/abc/job\n0::/");
  write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "50000");
  write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000");
  write("sys/fs/cgroup/cpu,cpuacct/job/cpu.cfs_quota_us", "-1");
  write("sys/fs/cgroup/cpu,cpuacct/job/cpu.cfs_period_us", "100000");
  CHECK(read_cpu_quota() == 0.5);

  write("sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712");
  write("sys/fs/cgroup/memory/job/memory.limit_in_bytes", "2000");
  write("sys/fs/cgroup/memory/job/memory.stat", "rss 1\ntotal_rss 500");
  CHECK(read_available_bytes() == 1500);
}

}  // namespace
}  // namespace featpress
