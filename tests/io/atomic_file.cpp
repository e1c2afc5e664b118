#include "egg/io/atomic_file.hpp"

#include <doctest/doctest.h>

#include <chrono>
#include <csignal>
#include <filesystem>
#include <string>
#include <thread>
#include <tuple>

#include "egg/io/output_lock.hpp"
#include "helpers.hpp"
#include "support/temporary_folder.hpp"

namespace egg::test::io {
namespace {

namespace fs = std::filesystem;

void save(const fs::path& target, std::string_view text) {
  detail::atomic_file file(target);
  file.write(text.substr(0, text.size() / 2));
  file.write(text.substr(text.size() / 2));
  file.commit();
}

std::string writability_error(const fs::path& target, std::uint64_t bytes = 1) {
  return error_from([&] { detail::require_writable(target, bytes); });
}

TEST_CASE("a last check that throws keeps the old file") {
  const temporary_folder folder;
  write_file(folder / "model", "old");
  {
    detail::atomic_file file(folder / "model");
    file.write("new");
    CHECK_THROWS_WITH(file.commit([] { throw error("replaced"); }), "replaced");
  }
  CHECK(read_file(folder / "model") == "old");
  CHECK(std::distance(std::filesystem::directory_iterator(folder.path()), {}) == 1);
}

TEST_CASE("atomic_file: the target changes only at commit") {
  const temporary_folder folder;
  const fs::path target = folder / std::string(255, 'n');
  save(target, "old");
  {
    detail::atomic_file abandoned(target);
    abandoned.write("new");
    CHECK(read_file(target) == "old");
  }
  CHECK(read_file(target) == "old");
  CHECK(count_entries(folder.path()) == 1);
  save(target, "new");
  CHECK(read_file(target) == "new");
  CHECK(count_entries(folder.path()) == 1);
}

TEST_CASE("atomic_file: a new file follows the umask, a replaced one keeps its permissions") {
  const temporary_folder folder;
  write_file(folder / "old", "old");
  REQUIRE(::chmod((folder / "old").c_str(), 0664) == 0);
  REQUIRE(holds_in_child([&] {
    ::umask(0027);
    fs::current_path(folder.path());
    save("old", "text");
    save("new", "text");
    return true;
  }));
  CHECK(static_cast<int>(fs::status(folder / "old").permissions()) == 0664);
  CHECK(static_cast<int>(fs::status(folder / "new").permissions()) == 0640);
}

TEST_CASE("atomic_file: a file is open to nobody whom its source keeps out") {
  const temporary_folder folder;
  write_file(folder / "source", "");
  const auto mode_after = [&](mode_t source, const char* name) {
    REQUIRE(::chmod((folder / "source").c_str(), source) == 0);
    REQUIRE(holds_in_child([&] {
      ::umask(0022);
      detail::atomic_file(folder / name, detail::file_access::of(folder / "source")).commit();
      return true;
    }));
    return static_cast<int>(fs::status(folder / name).permissions());
  };
  CHECK(mode_after(0400, "private") == 0600);
  CHECK(mode_after(0666, "private") == 0600);
  CHECK(mode_after(0666, "public") == 0644);
  CHECK(mode_after(0640, "public") == 0640);
}

TEST_CASE("atomic_file: the group's permissions never pass to another group" *
          doctest::skip(::geteuid() != 0)) {
  const temporary_folder folder;
  const auto status_of = [&](const char* name) {
    struct stat status = {};
    REQUIRE(::stat((folder / name).c_str(), &status) == 0);
    return std::tuple(status.st_uid, status.st_gid, status.st_mode & 0777);
  };
  write_file(folder / "model", "");
  REQUIRE(::chown((folder / "model").c_str(), 65534, 4321) == 0);
  REQUIRE(::chmod((folder / "model").c_str(), 0640) == 0);
  save(folder / "model", "by root");
  CHECK((status_of("model") == std::tuple(65534U, 4321U, 0640U)));
  detail::atomic_file(folder / "copy", detail::file_access::of(folder / "model")).commit();
  CHECK(std::get<1>(status_of("copy")) == 4321);

  fs::permissions(folder.path(), fs::perms::all);
  REQUIRE(holds_in_child([&] {
    fs::current_path(folder.path());
    if (!become_ordinary_user()) return false;
    save("model", "by an owner who is not in the group");
    return true;
  }));
  CHECK(std::get<2>(status_of("model")) == 0600);
}

TEST_CASE("atomic_file: a write clears what dead processes left, and nothing else") {
  const temporary_folder folder;
  REQUIRE(holds_in_child([&]() -> bool {
    const detail::atomic_file abandoned(folder / "dead");
    detail::output_lock lock(folder / "dead", "1");
    lock.claim();
    ::_exit(count_entries(folder.path()) == 2 ? 0 : 1);
  }));
  write_file(folder / ".egg-notes.tmp", "someone's");
  detail::output_lock lock(folder / "live", "2");
  lock.claim();
  detail::atomic_file live(folder / "live");
  CHECK(count_entries(folder.path()) == 3);
  save(folder / "other", "");
  CHECK(count_entries(folder.path()) == 4);
  CHECK_NOTHROW(live.commit());
}

TEST_CASE("output_lock: one run at a time, under any name, whose ranks may take over") {
  const temporary_folder folder;
  const std::string name(255, 'n');
  fs::create_symlink(name, folder / "link");
  detail::output_lock other(folder / "link", "other run");
  const auto refusal = [&] { return error_from([&] { other.claim(); }); };
  {
    detail::output_lock successor(folder / name, "run");
    {
      detail::output_lock silent(folder / name, "run");
      silent.claim();
      check_error_line(refusal(), folder / "link", "another run");
      successor.claim();
    }
    check_error_line(refusal(), folder / "link", "another run");
  }
  CHECK(count_entries(folder.path()) == 1);
  CHECK(refusal().empty());
}

TEST_CASE("atomic_file: links are written through, whether or not their target exists") {
  const temporary_folder folder;
  fs::create_directory(folder / "store");
  fs::create_symlink("store/middle", folder / "link");
  fs::create_symlink("real", folder / "store/middle");
  for (const std::string text : {"first", "second"}) {
    save(folder / "link", text);
    CHECK(fs::is_symlink(folder / "link"));
    CHECK(read_file(folder / "store/real") == text);
  }
}

TEST_CASE("atomic_file: unusable targets are refused") {
  const temporary_folder folder;
  REQUIRE(::mkfifo((folder / "pipe").c_str(), 0600) == 0);
  fs::create_symlink("cycle", folder / "cycle");
  const auto check_refused = [](const fs::path& target, std::string_view cause) {
    check_error_line(writability_error(target), target, cause);
    check_error_line(error_from([&] { save(target, "text"); }), target, cause);
  };
  check_refused(folder.path(), "is a folder");
  check_refused(folder / "pipe", "not a regular file");
  check_refused(folder / "cycle", "check the path");
  check_refused(folder / "missing/file", "does not exist");
  check_refused(folder / "missing/", "not a file name");
  check_refused(folder / std::string(300, 'n'), "shorter name");
  CHECK(mentions(writability_error(""), "not a file name"));
  CHECK(count_entries(folder.path()) == 2);
}

TEST_CASE("atomic_file: read-only files and folders are refused") {
  const temporary_folder folder;
  write_file(folder / "protected", "old");
  fs::create_directory(folder / "closed");
  fs::permissions(folder.path(), fs::perms::all);
  REQUIRE(::chmod((folder / "protected").c_str(), 0444) == 0);
  REQUIRE(::chmod((folder / "closed").c_str(), 0555) == 0);
  CHECK(holds_in_child([&] {
    fs::current_path(folder.path());
    return become_ordinary_user() && writability_error("new").empty() &&
           mentions(writability_error("protected"), "permissions") &&
           mentions(writability_error("closed/new"), "permissions");
  }));
}

TEST_CASE("require_writable: checks the room and leaves nothing behind") {
  const temporary_folder folder;
  CHECK(writability_error(folder / "out", 1000).empty());
  check_error_line(writability_error(folder / "out", std::uint64_t{1} << 62), folder / "out",
                   "needs 4.0 EiB");
  CHECK(holds_in_child([&] {
    return set_limit(RLIMIT_FSIZE, 999) &&
           mentions(writability_error(folder / "out", 1000), "ulimit -f");
  }));
  CHECK(count_entries(folder.path()) == 0);
}

TEST_CASE("atomic_file: a failed write keeps the old file, even if commit follows") {
  const temporary_folder folder;
  save(folder / "out", "old");
  CHECK(holds_in_child([&] {
    if (std::signal(SIGXFSZ, SIG_IGN) == SIG_ERR || !set_limit(RLIMIT_FSIZE, 1000)) return false;
    detail::atomic_file file(folder / "out");
    return mentions(error_from([&] { file.write(std::string(5000, 'x')); }), "out: cannot write") &&
           !error_from([&] { file.commit(); }).empty();
  }));
  CHECK(read_file(folder / "out") == "old");
  CHECK(count_entries(folder.path()) == 1);
}

TEST_CASE("atomic_file: kill -9 at any moment leaves a whole file") {
  const temporary_folder folder;
  const std::string first(300'000, 'a');
  const std::string second(200'000, 'b');
  for (int round = 0; round < 30; ++round) {
    save(folder / "out", "older");
    const pid_t child = start_child([&]() -> bool {
      while (true) {
        save(folder / "out", first);
        save(folder / "out", second);
      }
    });
    // Waiting for one save makes sure that the kill lands among saves, however slow the machine.
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(20);
    std::error_code missing;
    while (fs::file_size(folder / "out", missing) == 5 &&
           std::chrono::steady_clock::now() < deadline) {
      std::this_thread::sleep_for(std::chrono::microseconds(50));
    }
    std::this_thread::sleep_for(std::chrono::microseconds(round * 137));
    ::kill(child, SIGKILL);
    const int status = wait_for(child);
    REQUIRE(WIFSIGNALED(status));
    const std::string left = read_file(folder / "out");
    REQUIRE((left == first || left == second));
  }
}

}  // namespace
}  // namespace egg::test::io
