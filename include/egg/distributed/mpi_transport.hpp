#pragma once

// egg uses the C interface, and Open MPI's C++ one would need a library of its own.
#ifndef OMPI_SKIP_MPICXX
#define OMPI_SKIP_MPICXX 1
#endif
#include <mpi.h>
#if defined(OPEN_MPI) && __has_include(<mpi-ext.h>)
#include <mpi-ext.h>
#endif

#include <algorithm>
#include <array>
#include <cstddef>
#include <list>
#include <numeric>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "egg/core/error.hpp"
#include "egg/distributed/transport.hpp"

namespace egg::detail::inline EGG_TARGET {

/// With ULFM, messages between the living go on undisturbed by a death, so one communicator serves
/// throughout. Without it, a death ends the job.
class mpi_transport final : public transport {
 public:
  /// It has `ranks` to itself.
  explicit mpi_transport(MPI_Comm ranks) : comm_(ranks) {
    check(MPI_Comm_set_errhandler(comm_, MPI_ERRORS_RETURN));
    check(MPI_Comm_rank(comm_, &rank_));
    check(MPI_Comm_size(comm_, &size_));
  }

  mpi_transport(const mpi_transport&) = delete;
  /// Transfers with a lost rank cannot be cancelled, so their memory has to stay.
  ~mpi_transport() override {
    static std::list<transfer> abandoned;
    abandoned.splice(abandoned.end(), sending_);
    abandoned.splice(abandoned.end(), receiving_);
  }

  [[nodiscard]] std::size_t rank() const override { return static_cast<std::size_t>(rank_); }
  [[nodiscard]] std::size_t size() const override { return static_cast<std::size_t>(size_); }

  void send(message out) override {
    transfer& added = sending_.emplace_back(transfer{std::move(out)});
    const message& sent = added.content;
    check(MPI_Isend(sent.bytes.data(), static_cast<int>(sent.bytes.size()), MPI_BYTE,
                    static_cast<int>(sent.peer), sent.tag, comm_, &added.request));
  }

  [[nodiscard]] std::optional<message> poll() override {
    while (start_receiving()) {
    }
    sending_.remove_if([&](transfer& each) { return has_ended(each); });
    for (auto each = receiving_.begin(); each != receiving_.end(); ++each) {
      const auto is_ahead = [&](const transfer& other) {
        return other.content.peer == each->content.peer;
      };
      if (std::any_of(receiving_.begin(), each, is_ahead) || !has_ended(*each)) continue;
      // What follows a broken message stays behind it for good.
      if (each->is_broken) continue;
      message whole = std::move(each->content);
      receiving_.erase(each);
      return whole;
    }
    return std::nullopt;
  }

  [[nodiscard]] bool is_busy(std::size_t peer) const override {
    const auto concerns = [&](const transfer& each) { return each.content.peer == peer; };
    return std::ranges::any_of(sending_, concerns) || std::ranges::any_of(receiving_, concerns);
  }

  [[nodiscard]] std::vector<std::size_t> dead() override {
#ifdef OMPI_HAVE_MPI_EXT_FTMPI
    MPI_Group failed = MPI_GROUP_NULL;
    MPI_Group all = MPI_GROUP_NULL;
    int count = 0;
    MPIX_Comm_failure_ack(comm_);
    MPIX_Comm_failure_get_acked(comm_, &failed);
    MPI_Comm_group(comm_, &all);
    MPI_Group_size(failed, &count);
    std::vector<int> places(static_cast<std::size_t>(count));
    std::vector<int> ranks(places.size());
    std::iota(places.begin(), places.end(), 0);
    MPI_Group_translate_ranks(failed, count, places.data(), all, ranks.data());
    MPI_Group_free(&all);
    if (failed != MPI_GROUP_EMPTY) MPI_Group_free(&failed);
    return {ranks.begin(), ranks.end()};
#else
    return {};
#endif
  }

 private:
  struct transfer {
    message content;
    MPI_Request request = MPI_REQUEST_NULL;
    bool is_broken = false;
  };

  /// False if a rank has died, which `dead` will tell. Any other failure throws.
  static bool check(int code) {
    if (code == MPI_SUCCESS) return true;
#ifdef OMPI_HAVE_MPI_EXT_FTMPI
    int kind = 0;
    MPI_Error_class(code, &kind);
    if (kind == MPIX_ERR_PROC_FAILED || kind == MPIX_ERR_PROC_FAILED_PENDING) return false;
#endif
    std::array<char, MPI_MAX_ERROR_STRING> text{};
    int length = 0;
    MPI_Error_string(code, text.data(), &length);
    throw error("MPI failed (" + std::string(text.data()) +
                "): check the network, and resume from the last checkpoint");
  }

  bool start_receiving() {
    int is_there = 0;
    int size = 0;
    MPI_Message found = MPI_MESSAGE_NULL;
    MPI_Status status;
    if (!check(MPI_Improbe(MPI_ANY_SOURCE, MPI_ANY_TAG, comm_, &is_there, &found, &status)) ||
        is_there == 0) {
      return false;
    }
    MPI_Get_count(&status, MPI_BYTE, &size);
    transfer& added = receiving_.emplace_back(
        transfer{{static_cast<std::size_t>(status.MPI_SOURCE), status.MPI_TAG,
                  payload(static_cast<std::size_t>(size))}});
    added.is_broken =
        !check(MPI_Imrecv(added.content.bytes.data(), size, MPI_BYTE, &found, &added.request));
    return true;
  }

  static bool has_ended(transfer& each) {
    int is_done = 0;
    each.is_broken = each.is_broken || !check(MPI_Test(&each.request, &is_done, MPI_STATUS_IGNORE));
    return each.is_broken || is_done != 0;
  }

  MPI_Comm comm_;
  int rank_ = 0;
  int size_ = 0;
  std::list<transfer> sending_;
  std::list<transfer> receiving_;  // in the order of arrival
};

}  // namespace egg::detail::inline EGG_TARGET
