#pragma once

#include <atomic>
#include <csignal>
#include <ctime>

namespace egg::cli {

/// Turns SIGINT, SIGTERM, SIGHUP and SIGUSR1 into a request to save and stop; the last is the one
/// that mpirun passes on without a kill behind it. A second Ctrl-C ends the
/// program at once, but not within a second of the first: `timeout` and process groups deliver one
/// signal twice.
class interruption {
 public:
  static void watch() {
    for (const int number : {SIGINT, SIGTERM, SIGUSR1}) std::signal(number, note);
    // nohup asks for hang-ups to be ignored.
    if (std::signal(SIGHUP, note) == SIG_IGN) std::signal(SIGHUP, SIG_IGN);
    // Ctrl-C also ends a `tee` on standard error, and that must not prevent the save.
    std::signal(SIGPIPE, SIG_IGN);
  }

  /// Once all is saved, a first signal may end the program as it usually does.
  static void stop_watching() {
    if (received != 0) return;
    for (const int number : {SIGINT, SIGTERM}) std::signal(number, SIG_DFL);
  }

  /// The first signal's number, or zero.
  static int signal() { return received; }

 private:
  static void note(int number) {
    timespec now{};
    clock_gettime(CLOCK_MONOTONIC, &now);
    const long milliseconds = now.tv_sec * 1000 + now.tv_nsec / 1'000'000;
    if (received == 0) {
      received_at = milliseconds;
      received = number;
    } else if (number == SIGINT && milliseconds - received_at > 1000) {
      std::signal(SIGINT, SIG_DFL);
      std::raise(SIGINT);
    }
  }

  static inline std::atomic<int> received = 0;
  static inline std::atomic<long> received_at = 0;
};

}  // namespace egg::cli
