#pragma once

#include <cstddef>
#include <functional>
#include <list>
#include <memory>
#include <mutex>

#include <berth/backend.hpp>

namespace berth::detail {

/// One backend's pool of pinned chunks for copies to pass through. Pinning takes milliseconds, so chunks are
/// made when first needed and kept until the backend ends. Thread-safe.
class Staging {
 public:
  static constexpr std::size_t chunk_bytes = 2_MiB;
  static constexpr std::size_t most_chunks = 32;

  Staging() = default;
  Staging(const Staging&) = delete;
  Staging& operator=(const Staging&) = delete;
  ~Staging();

  /// Lends a chunk to `enqueue`, for work on `stream`. Returns false if the backend has no staging memory.
  /// If all chunks are busy, it waits for the one that was used longest ago.
  static bool lend(Backend& backend, Stream stream,
                   const std::function<void(Backend& pinned, void* chunk)>& enqueue);

  /// Enqueues a copy of the `bytes` that `produce` writes on the host. With no chunk to be had, it waits.
  static void write(Backend& backend, Location to, std::size_t bytes, Stream stream,
                    const std::function<void(void*)>& produce);

 private:
  struct Chunk {
    void* segment = nullptr;
    void* block = nullptr;
    std::unique_ptr<Fence> last_use{};
  };
  /// Chunks are spliced between lists, so that giving one back cannot fail.
  using Chunks = std::list<Chunk>;

  /// One chunk, or none.
  [[nodiscard]] Chunks take(Backend& backend);
  [[nodiscard]] Chunks make_chunk(Backend& backend);
  void give_back(Chunks& chunk, Backend& backend, Stream stream);

  std::mutex mutex_;
  std::shared_ptr<Backend> pinned_;
  Chunks idle_;  ///< In the order of their return.
  std::size_t count_ = 0;
};

}  // namespace berth::detail
