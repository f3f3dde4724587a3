#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "bench/trace/trace.hpp"

namespace berth::bench {

/// Turns a file's own names for blocks and streams into a `Trace`, and keeps its totals.
class TraceBuilder {
 public:
  /// Each step along a bucket's chain is a cache miss once many blocks are live.
  TraceBuilder() { live_.max_load_factor(0.25F); }

  /// The size of the live block that the file calls `key`, if there is one.
  [[nodiscard]] std::optional<std::size_t> live_size(std::uint64_t key) const;

  [[nodiscard]] std::size_t live_bytes() const noexcept { return live_bytes_; }

  [[nodiscard]] CallStacks& stacks() noexcept { return trace_.stacks; }
  /// For a file that has only call sites: a stack whose site has just this name.
  [[nodiscard]] StackId site(std::string_view name);

  /// `key` must not be live, and `alignment` is 0 or a power of two. Throws `TraceError` if a total would
  /// overflow.
  void allocate(std::uint64_t key, std::size_t bytes, std::uint64_t stream, std::size_t alignment = 0,
                StackId stack = 0);
  /// `key` must be live, here and in the next four.
  void set_stack(std::uint64_t key, StackId stack);
  void set_category(std::uint64_t key, Category category);
  void free(std::uint64_t key);
  /// Frees it in the order of `stream`, which need not be its own.
  void free_on(std::uint64_t key, std::uint64_t stream);
  /// These throw `TraceError` if the block is in no state for it.
  void resize(std::uint64_t key, std::size_t bytes);
  void add_block_event(Event::Op op, std::uint64_t key, std::uint64_t stream = 0);
  /// `key` must be live if the kind names a block. Throws `TraceError` if that is in no state for it.
  void add_note(TensorNote::Kind kind, std::uint64_t key = 0, std::size_t offset = 0, std::size_t bytes = 0);
  /// Adds an event that has no block.
  void add_call(Event::Op op, std::size_t bytes = 0, std::uint64_t stream = 0);
  void add_optimizer_step() { trace_.optimizer_steps.push_back(trace_.events.size()); }
  void add_failure(std::size_t bytes, std::uint64_t stream, std::size_t alignment,
                   std::optional<std::size_t> capacity);

  /// These throw `TraceError` for a size or a name that none can have.
  void add_reserve(std::size_t bytes);
  void add_pool_event(Event::Op op, std::string_view name);

  // What the recorded run held. If there are segments, keys are taken for addresses in them.

  void set_reserved(std::size_t bytes);
  /// Throws `TraceError` if more is given back than is held.
  void change_segment(SegmentChange change);
  [[nodiscard]] std::size_t reserved() const noexcept { return reserved_bytes_; }

  /// See `Trace::set_aside_bytes`. Throws `TraceError` if it is too much.
  void set_aside(std::size_t bytes);

  void warn(std::string warning) { trace_.warnings.push_back(std::move(warning)); }
  void warn_of_gap(const std::string& cause) { warn(std::string(gap_warning) + cause); }

  [[nodiscard]] Trace finish(std::string format) &&;

 private:
  struct Live {
    Event event;
    std::size_t number = 0;  ///< Among all blocks.
    bool is_waiting = false;
    bool is_a_tensor = false;
    bool is_bound = false;
    std::size_t pins = 0;
    std::uint32_t pool = 0;
  };

  struct Pool {
    std::size_t live_bytes = 0;
    std::size_t pins = 0;
    bool is_asleep = false;
  };

  [[nodiscard]] std::uint16_t number_of(std::uint64_t stream);
  [[nodiscard]] Pool& require_awake(std::uint32_t pool);
  void change_binding(Live& block, Event::Op op);
  /// For the block that the latest reserve is meant for.
  void use_reserve(std::size_t bytes);
  void find_fatal_failure();
  void add_live_bytes(std::size_t bytes);
  void begin_block(std::uint64_t key, StackId stack);
  void name_sites();
  void find_lump();

  Trace trace_;
  std::unordered_map<std::uint64_t, Live> live_;
  std::unordered_map<std::uint64_t, std::uint16_t> streams_;
  std::unordered_map<std::string, StackId> named_stacks_;
  std::vector<std::uint32_t> spare_slots_;
  std::vector<Pool> pools_{1};
  std::uint32_t current_pool_ = 0;
  std::size_t reserve_ = 0;
  bool expects_a_tensor_ = false;
  std::size_t live_bytes_ = 0;  ///< In the pools that are awake.
  std::size_t waiting_bytes_ = 0;
  std::size_t live_at_failure_ = 0;  ///< The latest, without the blocks that only waited for a stream.
  std::size_t reserved_bytes_ = 0;
};

}  // namespace berth::bench
