#include "egg/io/system.hpp"

#include <doctest/doctest.h>

#include <cstdint>
#include <limits>

#include "helpers.hpp"
#include "support/environment.hpp"
#include "support/temporary_folder.hpp"

namespace egg::test::io {
namespace {

namespace cgroup = detail::cgroup;

TEST_CASE("cgroup: version 2 takes the tightest limit among the ancestors") {
  const temporary_folder root;
  write_file(root / "proc/self/cgroup", "0::/pod/job\n");
  write_file(root / "proc/self/mountinfo",
             "22 1 8:1 / / rw - ext4 /dev/sda1 rw\n"
             "30 22 0:26 / /cg rw shared:4 - cgroup2 cgroup2 rw,nsdelegate\n");
  write_file(root / "cg/pod/job/cpu.max", "max 100000\n");
  write_file(root / "cg/pod/job/memory.max", "max\n");
  write_file(root / "cg/other/cpu.max", "100000 100000\n");
  CHECK(cgroup::processor_limit(root.path()) == cgroup::unlimited);
  CHECK(cgroup::memory_limit(root.path()) == cgroup::unlimited);

  write_file(root / "cg/pod/cpu.max", "250000 100000\n");
  write_file(root / "cg/pod/memory.max", "8589934592\n");
  write_file(root / "cg/memory.max", "9000000000\n");
  CHECK(cgroup::processor_limit(root.path()) == 3);
  CHECK(cgroup::memory_limit(root.path()) == 8589934592);

  write_file(root / "cg/pod/job/cpu.max", "1000 100000\n");
  CHECK(cgroup::processor_limit(root.path()) == 1);
}

TEST_CASE("cgroup: version 1 in a container that mounts only its own group") {
  const temporary_folder root;
  write_file(root / "proc/self/cgroup",
             "5:cpuset:/wrong\n4:cpu,cpuacct:/box\\x2d1/job\n3:memory:/box\\x2d1\n0::/\n");
  write_file(root / "proc/self/mountinfo",
             "30 22 0:26 / /cg/cpuset rw - cgroup cgroup rw,cpuset\n"
             "31 22 0:27 /box\\134x2d1 /cg/cpu\\040time rw - cgroup cgroup rw,cpu,cpuacct\n"
             "32 22 0:28 /box\\134x2d1 /cg/memory rw - cgroup cgroup rw,memory\n");
  write_file(root / "cg/cpu time/cpu.cfs_quota_us", "-1\n");
  write_file(root / "cg/cpu time/cpu.cfs_period_us", "100000\n");
  CHECK(cgroup::processor_limit(root.path()) == cgroup::unlimited);

  write_file(root / "cg/cpu time/job/cpu.cfs_quota_us", "200000\n");
  write_file(root / "cg/cpu time/job/cpu.cfs_period_us", "50000\n");
  write_file(root / "cg/memory/memory.limit_in_bytes", "1048576\n");
  CHECK(cgroup::processor_limit(root.path()) == 4);
  CHECK(cgroup::memory_limit(root.path()) == 1048576);
}

TEST_CASE("cgroup: missing or malformed files set no limit") {
  const temporary_folder root;
  CHECK(cgroup::processor_limit(root.path()) == cgroup::unlimited);
  write_file(root / "proc/self/cgroup", "nonsense");
  write_file(root / "proc/self/mountinfo", "\n1 2\n30 22 0:26 / /cg rw - cgroup2 cgroup2 rw\n");
  write_file(root / "cg/cpu.max", "100000 0\n");
  write_file(root / "cg/memory.max", "");
  CHECK(cgroup::processor_limit(root.path()) == cgroup::unlimited);
  CHECK(cgroup::memory_limit(root.path()) == cgroup::unlimited);
}

TEST_CASE("system: usable threads follow the affinity") {
  const scoped_variable unset("OMP_NUM_THREADS", nullptr);
  CHECK(detail::usable_threads() >= 1);
  CHECK(detail::usable_threads() <= ::sysconf(_SC_NPROCESSORS_CONF));
#ifdef __linux__
  CHECK(holds_in_child([] {
    cpu_set_t one{};
    CPU_SET(static_cast<unsigned>(::sched_getcpu()), &one);
    return ::sched_setaffinity(0, sizeof(one), &one) == 0 && detail::usable_threads() == 1;
  }));
#endif
}

// A sanitizer reserves terabytes of address space, and dies under any lower limit.
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
constexpr bool sanitized = true;
#elif defined(__has_feature)
// NOLINTNEXTLINE(misc-redundant-expression): both are 0 in an ordinary build
constexpr bool sanitized = __has_feature(address_sanitizer) || __has_feature(thread_sanitizer);
#else
constexpr bool sanitized = false;
#endif

TEST_CASE("system: usable memory follows the address space limit" * doctest::skip(sanitized)) {
  const std::uint64_t whole = detail::usable_memory();
  CHECK(whole > 1'000'000);
  CHECK(holds_in_child([&] {
    rlimit applied{};
    if (!set_limit(RLIMIT_AS, whole - 4096) || ::getrlimit(RLIMIT_AS, &applied) != 0) return false;
    // QEMU accepts the new limit without applying it.
    return detail::usable_memory() == (applied.rlim_cur < whole ? whole - 4096 : whole);
  }));
}

TEST_CASE("system: sizes are rounded to a tenth of their unit") {
  CHECK(detail::format_bytes(0) == "0 B");
  CHECK(detail::format_bytes(1023) == "1023 B");
  CHECK(detail::format_bytes(1024) == "1.0 KiB");
  CHECK(detail::format_bytes(1'048'575) == "1.0 MiB");
  CHECK(detail::format_bytes(1'610'612'736) == "1.5 GiB");
  CHECK(detail::format_bytes(std::numeric_limits<std::uint64_t>::max()) == "16.0 EiB");
}

}  // namespace
}  // namespace egg::test::io
