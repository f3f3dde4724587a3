#pragma once

#include <cstddef>

#include "core/src/engine/inspector.hpp"
#include "core/src/engine/oom_recovery.hpp"
#include "core/src/engine/pool_scopes.hpp"

namespace berth::detail {

/// Serves a request that the engine's short paths could not, with a live raw block. The members for
/// runtimes and graphs are in `runtime_supply.cpp`.
class BlockSupply {
 public:
  static constexpr std::size_t largest_size = PTRDIFF_MAX;

  BlockSupply(AllocatorLock& lock, Device& device, SegmentTable& segments, BlockTable& blocks, Pools& pools,
              PoolScopes& scopes, StreamOrder& order, StreamPools& stream_pools, Captures& captures,
              Watchers& watchers, Reclaimer& reclaimer, OomRecovery& recovery, const Inspector& inspector,
              ErrorReporter& reporter) noexcept
      : lock_(lock),
        device_(device),
        blocks_(blocks),
        pools_(pools),
        scopes_(scopes),
        watchers_(watchers),
        segments_(segments),
        order_(order),
        stream_pools_(stream_pools),
        captures_(captures),
        reclaimer_(reclaimer),
        recovery_(recovery),
        inspector_(inspector),
        reporter_(reporter) {}

  /// Whether any block of the right size will do.
  [[nodiscard]] static bool is_simple(const AllocateOptions& options,
                                      std::size_t default_alignment) noexcept {
    if (&options == &default_options) [[likely]] {
      return true;
    }
    const bool is_aligned = options.alignment == 0 || (options.alignment <= default_alignment &&
                                                       (options.alignment & (options.alignment - 1)) == 0);
    return is_aligned && !options.zeroed && !options.pool && options.reserve == 0 && options.user_word == 0;
  }
  /// Throws the misuse, if the request is one, or `Error` with `unsupported` for a reserve with no pages.
  void check_request(std::size_t bytes, const AllocateOptions& options) const;
  /// A block with a reserve needs an address, and so a byte.
  [[nodiscard]] static std::size_t size_for(std::size_t bytes, const AllocateOptions& options) noexcept {
    return bytes == 0 && options.reserve != 0 ? 1 : bytes;
  }

  /// A taken block, if the cache or the policy has one and the request's stream needs no fence. The request
  /// is simple, the backend asynchronous, and the caller owns the lock.
  [[nodiscard]] Block* take_on_main_lane(std::size_t bytes, const AllocateOptions& options);
  /// A tensor's block is raw. It is rounded up to its alignment, and a recording says that it could spill.
  enum class Use : std::uint8_t { handle, raw, tensor };
  /// For any request. It takes `lock` unless the size is 0, and returns null if there is no memory.
  [[nodiscard]] Block* take_slowly(Lock& lock, std::size_t bytes, const AllocateOptions& options,
                                   Use use = Use::handle);
  /// A block of the main pool on whole pages, which are all away. The caller owns the lock. Throws
  /// `OutOfMemory`.
  [[nodiscard]] Block& take_without_memory(std::size_t bytes, std::size_t page);
  [[nodiscard]] bool can_serve_graphs() const noexcept {
    return pools_.has_pages() && !watchers_.checker().is_on();
  }
  /// The caller holds the lock.
  void end_captures_without_scope() noexcept;
  /// Tells the observers that a request has failed. The caller owns the lock, and may be a guest afterwards.
  void tell_shortage(std::size_t bytes);

  // Call these unlocked. The first three return null if there is no memory.

  [[nodiscard]] void* allocate_slowly(std::size_t bytes, const AllocateOptions& options);
  /// See `StreamPools`.
  [[nodiscard]] void* allocate_for_runtime(std::size_t bytes, Stream native);
  /// With an `address`, it throws unless the block can be there.
  [[nodiscard]] void* allocate_for_graph(std::size_t bytes, std::string_view pool, Stream stream,
                                         void* address);
  [[noreturn]] void throw_shortage(std::size_t bytes) const;
  /// Waits for the default stream, if the caller named no stream and may touch its block at once.
  void wait_if_for_host(const AllocateOptions& options);

 private:
  [[nodiscard]] Block* take_for_stream(NamedPool& named, const Pressure& pressure, const Request& request,
                                       const KnownStream& stream);
  [[nodiscard]] Block* take_with_reserve(NamedPool& named, const Pressure& pressure, const Request& request,
                                         std::size_t reserve, const KnownStream& stream);
  /// Frees the block if it throws.
  void zero(Block& block, Stream stream);
  [[nodiscard]] Block* take_in_capture(NamedPool& named, std::size_t bytes, const AllocateOptions& options,
                                       Use use);
  [[nodiscard]] Block* take_for_graph(NamedPool& named, std::size_t bytes, std::size_t alignment,
                                      Stream stream, void* address, std::uintptr_t user_word = 0);
  [[nodiscard]] Block& take_at(NamedPool& named, const Request& request, const ResolvedStream& stream,
                               void* address);
  /// Makes the block live and tells the watchers, or with null tells them of the shortage.
  Block* hand_out(Block* block, std::size_t bytes, const KnownStream& stream, std::uintptr_t user_word = 0);

  AllocatorLock& lock_;
  Device& device_;
  BlockTable& blocks_;
  Pools& pools_;
  PoolScopes& scopes_;
  Watchers& watchers_;
  SegmentTable& segments_;
  StreamOrder& order_;
  StreamPools& stream_pools_;
  Captures& captures_;
  Reclaimer& reclaimer_;
  OomRecovery& recovery_;
  const Inspector& inspector_;
  ErrorReporter& reporter_;
};

}  // namespace berth::detail
