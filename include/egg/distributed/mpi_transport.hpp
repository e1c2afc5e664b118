// A transport over MPI 3, with User-Level Failure Mitigation (ULFM) where Open MPI has it. Without
// ULFM, the launcher ends the job when a rank dies.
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
#include <cstdint>
#include <functional>
#include <list>
#include <numeric>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "egg/core/error.hpp"
#include "egg/distributed/transport.hpp"
#include "egg/distributed/wire.hpp"

namespace egg::detail::inline EGG_TARGET {

class mpi_transport final : public transport {
 public:
  /// Runs a blocking MPI call, and ends the process if the call hangs.
  using watchdog = std::function<void(const std::function<void()>&)>;

  /// Every rank of MPI_COMM_WORLD must make one.
  explicit mpi_transport(watchdog watched) : watched_(std::move(watched)) {
    for (endpoint* each : {&data_, &control_}) {
      check(MPI_Comm_dup(MPI_COMM_WORLD, &each->comm));
      check(MPI_Comm_set_errhandler(each->comm, MPI_ERRORS_RETURN));
    }
    check(MPI_Comm_group(control_.comm, &everyone_));
  }

  mpi_transport(const mpi_transport&) = delete;
  ~mpi_transport() override { abandon_all(); }

  [[nodiscard]] std::size_t rank() const override { return ask(MPI_Comm_rank, control_.comm); }
  [[nodiscard]] std::size_t size() const override { return ask(MPI_Comm_size, control_.comm); }

  void start_all_gather(payload own, std::span<const int> sizes) override {
    transfer& all = start({});
    all.sizes.assign(sizes.begin(), sizes.end());
    all.offsets.resize(sizes.size());
    std::exclusive_scan(sizes.begin(), sizes.end(), all.offsets.begin(), 0);
    all.bytes.resize(static_cast<std::size_t>(all.offsets.back() + sizes.back()));
    std::ranges::copy(own, all.bytes.begin() + all.offsets[ask(MPI_Comm_rank, data_.comm)]);
    // MPI has more algorithms for parts of one size.
    check(std::ranges::count(sizes, sizes.front()) == std::ssize(sizes)
              ? MPI_Iallgather(MPI_IN_PLACE, 0, MPI_BYTE, all.bytes.data(), sizes.front(), MPI_BYTE,
                               data_.comm, &all.request)
              : MPI_Iallgatherv(MPI_IN_PLACE, 0, MPI_BYTE, all.bytes.data(), all.sizes.data(),
                                all.offsets.data(), MPI_BYTE, data_.comm, &all.request));
  }

  void start_sum(payload terms, std::size_t width) override {
    const std::array<MPI_Datatype, 3> types = {MPI_INT16_T, MPI_INT32_T, MPI_INT64_T};
    // Not in place, for which Open MPI would choose a tree that sends the whole array log N times.
    transfer& sum = start(payload(terms.size()));
    sum.terms = std::move(terms);
    check(MPI_Iallreduce(sum.terms.data(), sum.bytes.data(),
                         static_cast<int>(sum.bytes.size() / width), types.at(width / 4), MPI_SUM,
                         data_.comm, &sum.request));
  }

  void start_agreement(bool flag) override {
    transfer& agreement = start(payload_of(flag ? 1 : 0));
    agreement.is_agreement = true;
    auto* value = reinterpret_cast<int*>(agreement.bytes.data());
#ifdef OMPI_HAVE_MPI_EXT_FTMPI
    check(MPIX_Comm_iagree(data_.comm, value, &agreement.request));
#else
    check(
        MPI_Iallreduce(MPI_IN_PLACE, value, 1, MPI_INT, MPI_BAND, data_.comm, &agreement.request));
#endif
  }

  [[nodiscard]] std::optional<payload> result() override {
    // An agreement that reports a death has still set its flag.
    if (!has_ended(collective_.front(), collective_.front().is_agreement)) return std::nullopt;
    payload bytes = std::move(collective_.front().bytes);
    collective_.clear();
    return bytes;
  }

  void send(channel way, message out) override {
    endpoint& end = endpoint_of(way);
    transfer& sent = end.sending.emplace_back(transfer{std::move(out.bytes)});
    check(MPI_Isend(sent.bytes.data(), static_cast<int>(sent.bytes.size()), MPI_BYTE,
                    static_cast<int>(out.peer), message_tag, end.comm, &sent.request),
          way == channel::control);
  }

  [[nodiscard]] std::optional<message> receive(channel way,
                                               std::optional<std::size_t> peer) override {
    endpoint& end = endpoint_of(way);
    const bool ignores_deaths = way == channel::control;
    if (end.receiving.empty()) {
      int is_there = 0;
      MPI_Message found = MPI_MESSAGE_NULL;
      MPI_Status status;
      const int code = MPI_Improbe(peer ? static_cast<int>(*peer) : MPI_ANY_SOURCE, message_tag,
                                   end.comm, &is_there, &found, &status);
      if (!check(code, ignores_deaths) || is_there == 0) return std::nullopt;
      int size = 0;
      MPI_Get_count(&status, MPI_BYTE, &size);
      transfer& in = end.receiving.emplace_back(transfer{payload(static_cast<std::size_t>(size))});
      end.source = static_cast<std::size_t>(status.MPI_SOURCE);
      check(MPI_Imrecv(in.bytes.data(), size, MPI_BYTE, &found, &in.request), ignores_deaths);
    }
    if (!has_ended(end.receiving.front(), ignores_deaths)) return std::nullopt;
    message whole = {end.source, std::move(end.receiving.front().bytes)};
    end.receiving.clear();
    return whole;
  }

  [[nodiscard]] bool is_busy(channel way) override {
    endpoint& end = endpoint_of(way);
    // The loss of a message to a dead rank is for the next collective to find.
    end.sending.remove_if([&](transfer& each) { return has_ended(each, true); });
    return !end.sending.empty() || !end.receiving.empty() ||
           (way == channel::data && !collective_.empty() && !collective_.front().terms.empty());
  }

#ifdef OMPI_HAVE_MPI_EXT_FTMPI
  /// Acknowledging the deaths also lets the control channel receive from any rank again.
  [[nodiscard]] std::vector<std::size_t> dead() override {
    MPI_Group failed = MPI_GROUP_EMPTY;
    MPIX_Comm_failure_ack(control_.comm);
    MPIX_Comm_failure_get_acked(control_.comm, &failed);
    return take_ranks(failed);
  }

  void revoke() override { check(MPIX_Comm_revoke(data_.comm)); }
#else
  [[nodiscard]] std::vector<std::size_t> dead() override { return {}; }
  void revoke() override {}
#endif

  std::vector<std::size_t> shrink() override {
#ifdef OMPI_HAVE_MPI_EXT_FTMPI
    replace_data_comm([&](MPI_Comm* next) { return MPIX_Comm_shrink(data_.comm, next); });
#endif
    MPI_Group living = MPI_GROUP_EMPTY;
    MPI_Comm_group(data_.comm, &living);
    return take_ranks(living);
  }

  void keep_only(std::span<const std::size_t> ranks) override {
    // The tag is a hash of the list, so that ranks with different lists do not join each other.
    std::vector<int> kept;
    std::size_t hash = 0;
    for (const std::size_t each : ranks) {
      kept.push_back(static_cast<int>(each));
      hash = (257 * hash + each + 1) % 32'749;
    }
    MPI_Group group = MPI_GROUP_EMPTY;
    MPI_Group_incl(everyone_, static_cast<int>(kept.size()), kept.data(), &group);
    replace_data_comm([&](MPI_Comm* next) {
      return MPI_Comm_create_group(data_.comm, group, message_tag + 1 + static_cast<int>(hash),
                                   next);
    });
    MPI_Group_free(&group);
  }

 private:
  static constexpr int message_tag = 0;

  /// A request, with all the memory that MPI may use until it ends.
  struct transfer {
    payload bytes;
    payload terms{};  // of a sum
    std::vector<int> sizes{};
    std::vector<int> offsets{};
    MPI_Request request = MPI_REQUEST_NULL;
    bool is_agreement = false;
  };

  struct endpoint {
    MPI_Comm comm = MPI_COMM_NULL;
    std::list<transfer> sending;
    std::list<transfer> receiving;  // one at most
    std::size_t source = 0;         // of the message that is being received
  };

  /// Whether a call succeeded. A death throws `disruption` unless ignored, and all else `error`.
  bool check(int code, [[maybe_unused]] bool ignores_deaths = false) {
    if (code == MPI_SUCCESS) return true;
#ifdef OMPI_HAVE_MPI_EXT_FTMPI
    // Open MPI reports some deaths within a collective as MPI_ERR_OTHER, so it is asked as well.
    int kind = 0;
    MPI_Error_class(code, &kind);
    if (kind == MPIX_ERR_PROC_FAILED || kind == MPIX_ERR_PROC_FAILED_PENDING ||
        ask(MPIX_Comm_is_revoked, data_.comm) != 0 ||
        ask(MPI_Comm_size, data_.comm) + dead().size() > size()) {
      if (ignores_deaths) return false;
      throw disruption{};
    }
#endif
    std::array<char, MPI_MAX_ERROR_STRING> text{};
    int length = 0;
    MPI_Error_string(code, text.data(), &length);
    throw error("MPI failed (" + std::string(text.data()) +
                "): check the network, and resume from the last checkpoint");
  }

  bool has_ended(transfer& each, bool ignores_deaths) {
    int is_done = 0;
    return !check(MPI_Test(&each.request, &is_done, MPI_STATUS_IGNORE), ignores_deaths) ||
           is_done != 0;
  }

  template <class Handle>
  static std::size_t ask(int (*query)(Handle, int*), Handle handle) {
    int answer = 0;
    query(handle, &answer);
    return static_cast<std::size_t>(answer);
  }

  /// MPI cannot cancel a collective, and may still write to its buffers, so they are never freed.
  static void abandon(std::list<transfer>& unfinished) {
    static std::list<transfer> abandoned;
    abandoned.splice(abandoned.end(), unfinished);
  }

  void abandon_all() {
    for (auto* each : {&collective_, &data_.sending, &data_.receiving, &control_.sending})
      abandon(*each);
  }

  endpoint& endpoint_of(channel way) { return way == channel::data ? data_ : control_; }

  transfer& start(payload bytes) {
    abandon(collective_);
    return collective_.emplace_back(transfer{std::move(bytes)});
  }

  /// Frees a group, and returns its members' original ranks.
  std::vector<std::size_t> take_ranks(MPI_Group group) const {
    std::vector<int> places(ask(MPI_Group_size, group));
    std::vector<int> ranks(places.size());
    std::iota(places.begin(), places.end(), 0);
    MPI_Group_translate_ranks(group, static_cast<int>(places.size()), places.data(), everyone_,
                              ranks.data());
    if (group != MPI_GROUP_EMPTY) MPI_Group_free(&group);
    return {ranks.begin(), ranks.end()};
  }

  /// The old communicator is not freed, since abandoned requests still use it.
  void replace_data_comm(const std::function<int(MPI_Comm*)>& create) {
    abandon_all();
    MPI_Comm next = MPI_COMM_NULL;
    int code = MPI_SUCCESS;
    watched_([&] { code = create(&next); });
    require(check(code, true),
            "a rank died while the others regrouped: resume from the last checkpoint");
    data_.comm = next;
    check(MPI_Comm_set_errhandler(next, MPI_ERRORS_RETURN));
  }

  watchdog watched_;
  endpoint data_;
  endpoint control_;
  MPI_Group everyone_ = MPI_GROUP_EMPTY;
  std::list<transfer> collective_;  // one at most
};

}  // namespace egg::detail::inline EGG_TARGET
