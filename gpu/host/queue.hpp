// Launches are recorded, and sent only when the host needs a result. Training steps need none
// until they end, and record the same launches as those before, so they are one replay of a graph.
#pragma once

#include <cstddef>
#include <cstring>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "egg/io/system.hpp"
#include "gpu/host/launches.hpp"

namespace egg::detail::gpu {

/// Whoever uses it holds its `lock`.
class queue {
 public:
  queue(std::unique_ptr<runtime> stream, atom_kind atom)
      : runtime_(std::move(stream)),
        atom_(atom),
        inbox_(static_cast<std::int8_t*>(allocate(inbox_bytes))) {}

  queue(const queue&) = delete;
  ~queue() {
    release_retired();
    runtime_->release(inbox_);
  }

  [[nodiscard]] std::unique_lock<std::recursive_mutex> lock() { return std::unique_lock(mutex_); }
  [[nodiscard]] std::size_t free_bytes() const { return runtime_->free_bytes(); }
  [[nodiscard]] std::size_t largest_allocation() const { return runtime_->largest_allocation(); }

  [[nodiscard]] atom_kind atom() const { return atom_; }
  [[nodiscard]] u32 multiprocessors() const { return runtime_->multiprocessors(); }

  void add(const launch& next) {
    if (next.groups > 0) pending_.push_back(next);
    if (pending_.size() == most_pending) flush();
  }

  template <class Task>
  void add(const Task& task, u64 threads) {
    add(launch_of(task, threads));
  }

  void multiply(const matmul_task& task) { add(matmul_launch(atom_, task)); }

  void copy(rows_out to, rows_in from, u64 rows, u64 bytes) {
    add(copy_task{to, from, rows, bytes}, rows * ceil_div(bytes, unit));
  }

  template <class T>
  void copy(T* to, const T* from, std::size_t count) {
    copy({reinterpret_cast<std::int8_t*>(to), 0}, {reinterpret_cast<const std::int8_t*>(from), 0},
         1, count * sizeof(T));
  }

  template <class T>
  void clear(T* values, std::size_t count) {
    copy<T>(values, nullptr, count);
  }

  /// Small writes travel together, in one transfer before the launches, and a kernel then puts each
  /// in its place at its turn.
  template <class T>
  void write(T* to, std::span<const T> from) {
    if (from.size_bytes() <= inbox_bytes) {
      if (!from.empty()) copy(to, stage(from), from.size());
      return;
    }
    flush();
    runtime_->upload(to, from.data(), from.size_bytes());
  }

  /// Gives the place of some values in that transfer, which costs no launch. They are for the
  /// queue's very next call alone, which must add a launch, since any other may send the transfer.
  template <class T>
  [[nodiscard]] const T* stage(std::span<const T> from) {
    const std::span<const std::byte> bytes = std::as_bytes(from);
    require(bytes.size() <= inbox_bytes, "too many values for one launch");
    if (outbox_.size() + bytes.size() > inbox_bytes) flush();
    const std::size_t start = outbox_.size();
    outbox_.insert(outbox_.end(), bytes.begin(), bytes.end());
    outbox_.resize(round_up(outbox_.size(), unit));
    return reinterpret_cast<const T*>(inbox_ + start);
  }

  template <class T>
  [[nodiscard]] const T* stage_one(const T& value) {
    return stage<T>({&value, 1});
  }

  template <class T>
  void read(std::span<T> to, const T* from) {
    flush();
    if (!to.empty()) runtime_->download(to.data(), from, to.size_bytes());
  }

  void flush() {
    send([&] { runtime_->run(pending_); });
  }

  /// For launches that are likely to come again.
  void flush_as_graph() {
    send([&] {
      if (!graph_ || captured_.size() != pending_.size() ||
          std::memcmp(captured_.data(), pending_.data(), pending_.size() * sizeof(launch)) != 0) {
        graph_ = runtime_->capture(pending_);
        captured_ = pending_;
      }
      graph_->replay();
    });
  }

  [[nodiscard]] void* allocate(std::size_t bytes) {
    void* memory = runtime_->allocate(bytes);
    if (memory == nullptr && !retired_.empty()) {
      flush();
      memory = runtime_->allocate(bytes);
    }
    if (memory == nullptr) {
      throw error(runtime_->description() + " is out of memory: " + format_bytes(bytes) +
                  " more was needed, beside the " + format_bytes(held_) + " in use, and " +
                  format_bytes(free_bytes()) +
                  " is free: lower width, layers, tokens or population, or use another back end");
    }
    held_ += bytes;
    return memory;
  }

  /// Recorded launches may still name it.
  void retire(void* memory, std::size_t bytes) {
    held_ -= bytes;
    retired_.push_back(memory);
    if (pending_.empty()) release_retired();
  }

 private:
  static constexpr std::size_t inbox_bytes = std::size_t{4} << 20;
  /// 27 MB of records. A longer step is sent in several parts.
  static constexpr std::size_t most_pending = std::size_t{1} << 17;

  template <class Run>
  void send(const Run& run) {
    if (pending_.empty()) {
      outbox_.clear();
      return;
    }
    if (!outbox_.empty()) runtime_->upload(inbox_, outbox_.data(), outbox_.size());
    run();
    pending_.clear();
    outbox_.clear();
    release_retired();
  }

  void release_retired() {
    for (void* memory : retired_) runtime_->release(memory);
    retired_.clear();
  }

  std::unique_ptr<runtime> runtime_;
  atom_kind atom_;
  std::recursive_mutex mutex_;
  std::vector<launch> pending_;
  std::vector<std::byte> outbox_;
  std::vector<void*> retired_;
  std::size_t held_ = 0;
  std::vector<launch> captured_;
  std::unique_ptr<graph> graph_;
  std::int8_t* inbox_;
};

/// Device memory, at first zero. Its queue must outlive it.
template <class T>
class array {
 public:
  array() = default;
  array(queue& owner, std::size_t size) { reserve(owner, size); }

  /// Null while it is empty.
  [[nodiscard]] T* data() const { return memory_.get(); }
  [[nodiscard]] std::size_t size() const { return memory_ ? memory_.get_deleter().size : 0; }

  /// If it must grow, its contents are lost.
  T* reserve(queue& owner, std::size_t wanted) {
    if (wanted > size()) {
      memory_.reset();
      memory_ = {static_cast<T*>(owner.allocate(wanted * sizeof(T))), {&owner, wanted}};
    }
    return data();
  }

  T* assign(queue& owner, std::span<const T> values) {
    owner.write(reserve(owner, values.size()), values);
    return data();
  }

 private:
  struct retirer {
    queue* owner;
    std::size_t size;

    void operator()(T* memory) const {
      const auto guard = owner->lock();
      owner->retire(memory, size * sizeof(T));
    }
  };

  std::unique_ptr<T, retirer> memory_;
};

}  // namespace egg::detail::gpu
