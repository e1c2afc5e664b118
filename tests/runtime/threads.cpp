#include <doctest/doctest.h>
#include <unistd.h>

#include <cstddef>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include "egg/core/parallel.hpp"
#include "egg/es/optimizer.hpp"
#include "es/helpers.hpp"
#include "io/helpers.hpp"
#include "support/backends.hpp"
#include "support/environment.hpp"

namespace egg::test::threads {
namespace {

int default_threads_with(const char* requested) {
  const scoped_variable variable("OMP_NUM_THREADS", requested);
  return reference_backend().threads();
}

TEST_CASE("OMP_NUM_THREADS sets the default thread count" * doctest::skip(!detail::has_threads)) {
  CHECK(default_threads_with("1") == 1);
  CHECK(default_threads_with("37") == 37);
  CHECK(default_threads_with(" 37 ,2") == 37);
  CHECK(default_threads_with("99999999999") == detail::max_threads);
  for (const char* invalid : {"", "0", "-37", "37x", "all"})
    CHECK(default_threads_with(invalid) == default_threads_with(nullptr));

  const scoped_variable variable("OMP_NUM_THREADS", "37");
  CHECK(reference_backend().with_threads(2).threads() == 2);
  CHECK(detail::usable_threads(4, 4) == 37);  // it is for each rank of a host
}

std::size_t threads_that_work(int count) {
  std::vector<std::thread::id> seen(static_cast<std::size_t>(count));
  detail::on_each_worker(count, [&](int worker) {
    seen[static_cast<std::size_t>(worker)] = std::this_thread::get_id();
  });
  return std::set(seen.begin(), seen.end()).size();
}

// QEMU cannot start a thread in the child of a process that has several.
#ifdef EGG_TESTS_ARE_EMULATED
constexpr bool forks_with_threads = false;
#else
constexpr bool forks_with_threads = detail::has_threads;
#endif

TEST_CASE("an optimiser steps on all its threads in the child of a fork, and in that child's" *
          doctest::skip(!forks_with_threads)) {
  const auto stepped = [](optimizer& search) {
    search.tell(random_fitness(600, search.steps()));
    return search.weights_hash();
  };
  optimizer search({.population = 600, .lr = 5}, best_backend().with_threads(3));
  search.add({.rows = 300, .cols = 20});
  stepped(search);
  optimizer alone = optimizer::restore(search.save(), best_backend());
  const std::string second = stepped(alone);
  const std::string third = stepped(alone);

  const auto reaches = [&](const std::string& hash) {
    ::alarm(60);
    return stepped(search) == hash && threads_that_work(3) == 3;
  };
  CHECK(io::holds_in_child(
      [&] { return reaches(second) && io::holds_in_child([&] { return reaches(third); }); }));
  CHECK(stepped(search) == second);
}

}  // namespace
}  // namespace egg::test::threads
