#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>

#include "tools/python/native/bindings.hpp"

// What passes between the owner of some CUDA pages and a process that reads them.
//
// Pages pass as file descriptors, and so through a socket. A reader keeps one connection to each owner, on
// which every request gets one reply. When it ends, the owner knows that the reader is gone.

namespace berth::python {

using SocketName = std::array<char, 32>;

/// All that a reader needs to ask for a block's pages.
struct PageTicket {
  SocketName socket{};
  Address block = 0;
};

struct PageRequest {
  enum class Kind : std::uint64_t { open, piece, close };

  Kind kind = Kind::open;
  Address block = 0;
  Address piece = 0;  ///< Where one of an open block's pieces starts.
};

/// To `open`, it describes all the pieces that the block touches. To `piece`, it comes with a descriptor.
struct PageReply {
  Address start = 0;
  std::size_t bytes = 0;
  std::uint64_t version = 0;  ///< Differs whenever other memory is at those addresses.
  std::array<char, 256> failure{};
};

[[noreturn]] void throw_sharing_failure(const std::string& cause);

class PageSocket {
 public:
  [[nodiscard]] static PageSocket listen_at(const SocketName& name);
  [[nodiscard]] static PageSocket connect_to(const SocketName& name);
  PageSocket(PageSocket&& other) noexcept : descriptor_(std::exchange(other.descriptor_, -1)) {}
  PageSocket& operator=(PageSocket&&) = delete;
  ~PageSocket();

  /// Waits for a process of the same user. Returns none if the program has closed this socket.
  [[nodiscard]] std::optional<PageSocket> accept_reader() const noexcept;
  /// None once the reader is gone.
  [[nodiscard]] std::optional<PageRequest> next_request() const noexcept;
  /// The descriptor stays the caller's, and may be -1.
  void reply(PageReply reply, int descriptor) const noexcept;

  /// Also returns the reply's descriptor, or -1. After it has thrown, the connection is of no further use.
  [[nodiscard]] std::pair<PageReply, int> ask(const PageRequest& request) const;

 private:
  explicit PageSocket(int descriptor) noexcept : descriptor_(descriptor) {}
  [[nodiscard]] static PageSocket make();

  int descriptor_;
};

}  // namespace berth::python
