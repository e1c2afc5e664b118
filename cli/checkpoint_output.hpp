// `--out`: where a run is saved, and where it is saved when that fails.
#pragma once

#include <fmt/format.h>
#include <unistd.h>

#include <cstdint>
#include <cstdlib>
#include <ctime>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include "cli/output_files.hpp"
#include "cli/progress.hpp"
#include "cli/requests.hpp"
#include "cli/texts.hpp"
#include "cli/train_setup.hpp"
#include "egg/distributed/team.hpp"
#include "egg/distributed/team_trainer.hpp"
#include "egg/io/atomic_file.hpp"
#include "egg/io/disk_space.hpp"
#include "egg/io/file_access.hpp"
#include "egg/io/output_lock.hpp"
#include "egg/train/memory.hpp"

namespace egg::cli {

/// The message of the error that `write` throws, if any. Losing its place in the team is no such
/// error: that rank must write nothing more.
inline std::optional<std::string> failure_of(const std::function<void()>& write) {
  try {
    write();
    return std::nullopt;
  } catch (const detail::dismissal&) {
    throw;
  } catch (const error& cause) {
    return cause.what();
  }
}

/// Every rank has one, and makes the same calls. The rank that leads at the time writes.
class checkpoint_output {
 public:
  /// Throws if saving would fail, or would harm a file.
  checkpoint_output(const train_request& request, const run_plan& plan, const texts& inputs,
                    team ranks, std::string run_id)
      : ranks_(std::move(ranks)),
        run_id_(std::move(run_id)),
        has_default_name_(!request.out && !request.resume),
        path_(session().from_leader([&] {
          return has_default_name_ ? new_name() : request.out.value_or(request.resume.value_or(""));
        })),
        origin_(plan.origin),
        bytes_(checkpoint_bytes(plan)),
        holds_this_run_(request.resume && same_file(path_, *request.resume)),
        access_(detail::file_access::of(request.resume.value_or(request.init.value_or(path_)))),
        lock_(path_, run_id_) {
    session().from_leader([&] {
      refuse_input_as_output("--out", path_, files_read(request, inputs));
      detail::require_writable(path_, bytes_);
      lock_.claim();
      if (fs::exists(path_) && !request.force && !holds_this_run_) {
        refuse_to_replace("--out", path_, ": continue it with --resume,");
      }
      return "";
    });
  }

  [[nodiscard]] const fs::path& path() const { return path_; }
  /// Where this rank last saved.
  [[nodiscard]] const fs::path& saved_path() const { return rescue_ ? rescue_->path : path_; }
  [[nodiscard]] const std::string& run_id() const { return run_id_; }
  [[nodiscard]] const std::string& origin() const { return origin_; }
  /// No checkpoint of this run is larger.
  [[nodiscard]] std::uint64_t bytes() const { return bytes_; }

  /// Who may read this run's checkpoints, which its user may change while it runs.
  const std::optional<detail::file_access>& access() {
    if (!holds_this_run_) return access_;
    if (auto present = detail::file_access::of(path_)) access_ = std::move(present);
    return access_;
  }

  /// Throws only if no folder takes the checkpoint. Each save tries `path()` first.
  void save(team_trainer& run, const progress_display& display) {
    run.with_checkpoint([&](const detail::checkpoint_writer& write) {
      const std::optional<std::string> failure = failure_of([&] {
        // A rank that comes to lead may be on a host that lacks the default folder.
        std::error_code ignored;
        if (has_default_name_) fs::create_directories(path_.parent_path(), ignored);
        session().ranks.require_present();
        lock_.claim();
        detail::atomic_file file(path_, access());
        write(file);
        commit(file);
      });
      if (failure) {
        rescue(*failure, write, display);
        return;
      }
      holds_this_run_ = true;
      if (!rescue_) return;
      display.warn(fmt::format("{} can be saved again, so {} is removed", path_.native(),
                               rescue_->path.native()));
      remove_rescue();
    });
  }

  /// A rank that has come to lead keeps other runs out before its first save.
  void claim_if_leading() {
    if (!ranks_.leads() || std::exchange(has_led_, true)) return;
    // If another run has been quicker, the next save says so.
    failure_of([&] { lock_.claim(); });
  }

  /// From here on a signal may end the process, which would leave the lock's file behind.
  void release_name() { lock_.release(); }

  /// Whoever asked for `path()` must not go on as if the run were there.
  void require_saved_in_place() const {
    if (rescue_) throw error(detail::printable(rescue_->message(), false));
  }

  /// Replaces the target of `file`, unless the other ranks have gone on without this one.
  void commit(detail::atomic_file& file) const {
    file.commit([&] { session().ranks.require_present(); });
  }

 private:
  struct rescued_file {
    fs::path path;
    std::string cause;

    [[nodiscard]] std::string message() const {
      return fmt::format("{}; the run is saved as {} instead", cause, path.native());
    }
  };

  static std::string new_name() {
    const fs::path folder = "checkpoints";
    std::error_code failure;
    fs::create_directories(folder, failure);
    if (failure) detail::throw_system_error(folder, "create the folder for --out", failure.value());
    // The process number keeps runs that start in the same second apart.
    const std::time_t now = std::time(nullptr);
    char date[32] = {};
    std::strftime(date, sizeof(date), "%Y%m%d-%H%M%S", std::localtime(&now));
    const std::string stem = fmt::format("egg-{}-{}", date, getpid());
    fs::path name = folder / (stem + ".safetensors");
    for (int copy = 2; fs::exists(name); ++copy)
      name = folder / fmt::format("{}-{}.safetensors", stem, copy);
    return name;
  }

  static std::uint64_t checkpoint_bytes(const run_plan& plan) {
    const detail::compiled_model model = detail::model_for(plan.options, plan.vocab);
    const std::vector<parameter>& all = model.parameters;
    const std::uint64_t header_bytes = 8192 + 1024 * all.size();
    return detail::parameter_bytes(plan.options, all) + detail::state_bytes(plan.options, model) +
           plan.vocab.stored().size() + header_bytes;
  }

  [[nodiscard]] detail::session& session() const { return detail::team_access::of(ranks_); }

  /// Only its owner may read the copy, since it may have left a folder that kept others out.
  static void save_copy(const fs::path& target, const detail::checkpoint_writer& write) {
    detail::atomic_file file(target, detail::file_access::owner_only());
    write(file);
    file.commit();
  }

  /// Those that last come first: a cluster wipes a node's temporary folders after each job.
  [[nodiscard]] std::vector<fs::path> rescue_folders() const {
    std::error_code ignored;
    std::vector<fs::path> folders = {detail::folder_of(path_), fs::current_path(ignored)};
    if (const char* home = std::getenv("HOME")) folders.emplace_back(home);
    for (fs::path& folder : detail::temporary_folders()) folders.push_back(std::move(folder));
    std::erase(folders, fs::path());
    return folders;
  }

  void rescue(const std::string& cause, const detail::checkpoint_writer& write,
              const progress_display& display) {
    // Each side of a split network has a leader, and their copies must not replace each other.
    const std::string rank = ranks_.rank() == 0 ? "" : fmt::format("-{}", ranks_.rank());
    const fs::path name = with_tag(path_.filename(), fmt::format("rescued-{:.8}{}", run_id_, rank));
    for (const fs::path& folder : rescue_folders()) {
      const rescued_file copy = {folder / name, cause};
      if (failure_of([&] { save_copy(copy.path, write); })) continue;
      if (!rescue_ || !same_file(rescue_->path, copy.path)) {
        remove_rescue();
        display.warn(copy.message());
      }
      rescue_ = copy;
      return;
    }
    const std::string earlier =
        rescue_ ? fmt::format(", and the last save is {}", rescue_->path.native()) : "";
    throw error(fmt::format("{}; no other folder took the checkpoint either{}", cause, earlier));
  }

  /// Once a later step has been saved.
  void remove_rescue() {
    if (std::error_code ignored; rescue_) fs::remove(rescue_->path, ignored);
    rescue_.reset();
  }

  team ranks_;
  std::string run_id_;
  bool has_default_name_;
  fs::path path_;
  std::string origin_;
  std::uint64_t bytes_;
  bool holds_this_run_;
  std::optional<detail::file_access> access_;
  detail::output_lock lock_;
  bool has_led_ = false;
  std::optional<rescued_file> rescue_;
};

}  // namespace egg::cli
