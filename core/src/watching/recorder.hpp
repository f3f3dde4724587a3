#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/internal/recording_access.hpp"
#include "core/src/blocks/pools.hpp"
#include "core/src/support/error_reporter.hpp"
#include "core/src/watching/record_file.hpp"

namespace berth::detail {

/// Writes all that steers an allocator as rows of a trace; docs/traces.md has the format.
///
/// The caller holds the lock, which puts the rows in order, and calls before it changes the block. Writing
/// them is a chore, so they are in the file before the lock's owner returns. A failure to write goes to the
/// reporter, deferred, and ends the recording.
class Recorder {
 public:
  /// What a replay needs to know of the recorded allocator.
  struct Origin {
    const BackendTraits& backend;
    const std::string& policy;
    std::size_t capacity;
    bool moves_blocks;
    std::string_view warning;  ///< For readers to show. It may be empty.
  };

  Recorder(AllocatorLock& lock, const BlockTable& blocks, const Pools& pools,
           ErrorReporter& reporter) noexcept
      : lock_(lock), blocks_(blocks), pools_(pools), reporter_(reporter) {}

  /// Throws as `RecordFile` does if the file cannot be made.
  void start(const std::string& pattern, const Origin& origin);
  void stop() noexcept;
  /// It needs no lock.
  [[nodiscard]] bool is_started() const noexcept { return is_started_.load(std::memory_order_relaxed); }
  /// Empty unless rows are being written.
  [[nodiscard]] std::string path();
  /// The chore.
  void write_rows() noexcept;

  void allocate(const Block& block, std::size_t bytes, StreamId stream) noexcept;
  void deallocate(const Block& block) noexcept { add({"free", block.id, block.size}); }
  /// `reserve` is 0 unless the block gets a new one.
  void resize(const Block& block, std::size_t bytes, std::size_t reserve) noexcept {
    add({.op = "resize", .id = block.id, .bytes = bytes, .reserve = reserve});
  }
  void bind(const Block& block) noexcept { add({"bind", block.id}); }
  void unbind(const Block& block) noexcept { add({"unbind", block.id}); }
  /// The block already counts this pin.
  void pin(const Block& block, StreamId stream) noexcept;
  void unpin(const Block& block) noexcept { add({"unpin", block.id}); }
  /// The next block is a tensor's that could spill, or one with a file's contents.
  void expect_tensor(bool is_a_file) noexcept { add_note({is_a_file ? "file_tensor" : "tensor"}); }
  void use(const Block& block, std::size_t offset, std::size_t bytes, bool writes) noexcept {
    if (offset != 0) add_note({"at", {}, offset});
    add_note({writes ? "write" : "read", block.id, bytes});
  }
  void end_operation() noexcept { add_note({"done"}); }
  void bind_for_runtime() noexcept {
    if (!binds_for_runtime_) add({"runtime_binds"});
    binds_for_runtime_ = true;
  }
  void shortage(const NamedPool& pool, std::size_t bytes, const Request& request) noexcept;
  void rebalance(std::size_t max_bytes, StreamId stream) noexcept {
    add({"rebalance", {}, max_bytes, stream});
  }
  void trim(std::size_t keep_bytes) noexcept { add({"trim", {}, keep_bytes}); }
  void mark() noexcept { add({"mark"}); }
  void step() noexcept { add({"step"}); }
  [[nodiscard]] Category category_of(const Block& block) const noexcept { return source_of(block).category; }
  void set_category(const Block& block, Category category) noexcept;
  void flush() noexcept { add({"flush"}); }
  // Call these once the pool has changed.
  void keep_pages(const NamedPool& pool) noexcept {
    add_change({.op = pool.keeps_pages ? "keep_pages" : "share_pages", .name = pool.name});
  }
  void sleep(const NamedPool& pool, bool keeps) noexcept {
    add_change({.op = keeps ? "sleep" : "discard", .name = pool.name});
  }
  void wake(const NamedPool& pool) noexcept { add_change({.op = "wake", .name = pool.name}); }

  /// The child starts a file of its own with its first row, so one that only runs a program leaves none.
  void after_fork_in_child() noexcept;

 private:
  struct Row {
    std::string_view op;
    std::optional<BlockId> id{};
    std::size_t bytes = unlimited;  ///< Left empty if `unlimited`.
    StreamId stream = 0;
    std::size_t alignment = 0;  ///< Left empty if it is no more than the backend's.
    std::string_view name{};    ///< A pool's or a frame's, in place of the id.
    // Each of these comes first in a row of its own, where it is news.
    const NamedPool* pool = nullptr;
    std::size_t reserve = 0;
  };

  struct Source {
    const StackFrame* stack = nullptr;
    Category category = Category::other;
  };

  enum class Phase : std::uint8_t { off, on, new_child };

  void add(const Row& row) noexcept {
    if (phase_ != Phase::off) add_while_on(row);
  }
  /// It is written with the next row, since an operator would otherwise write to the file once more.
  void add_note(const Row& row) noexcept {
    if (phase_ != Phase::off) add_while_on(row, false);
  }
  /// For what `begin` finds by itself, as a new child's first rows do.
  void add_change(const Row& row) noexcept { add(phase_ == Phase::new_child ? Row{} : row); }
  [[nodiscard]] Row allocation_of(const Block& block, std::size_t bytes, StreamId stream) const noexcept;
  void add_while_on(const Row& row, bool is_urgent = true) noexcept;
  void append(const Row& row);
  void append_line(const Row& row);
  [[nodiscard]] Source source_of(const Block& block) const noexcept {
    return block.id < sources_.size() ? sources_[block.id] : Source{};
  }
  void set_source(const Block& block, Source source) noexcept;
  void append_source(const Block& block);
  /// Appends the heading, and the blocks that are live already. The end of a pin is seen only if its
  /// beginning was.
  void begin(bool with_pins);
  /// Call it while handling the exception.
  void give_up() noexcept;

  Phase phase_ = Phase::off;
  std::atomic<bool> is_started_{false};
  bool binds_for_runtime_ = false;
  AllocatorLock& lock_;
  const BlockTable& blocks_;
  const Pools& pools_;
  ErrorReporter& reporter_;
  std::string_view latest_pool_;  ///< The one that the rows so far leave requests going to.
  std::optional<RecordFile> file_;
  std::string heading_;
  std::vector<Source> sources_;  ///< By block. A forked child's file needs them again.
  std::vector<bool> has_frame_;  ///< Whether the file has, by number.
  std::string rows_;
  std::string rows_in_writing_;  ///< Kept for its capacity.
};

}  // namespace berth::detail
