#include "tools/python/native/shared_pages.hpp"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cstring>
#include <random>
#include <system_error>
#include <thread>

#include "backends/cuda/memory.hpp"
#include "core/internal/runtime_access.hpp"
#include "core/internal/signals.hpp"

namespace berth::python {
namespace {

namespace cu = detail::cu;

/// A forked child keeps the owner's socket open and never answers it, and a reader may be stopped.
constexpr timeval patience{.tv_sec = 60, .tv_usec = 0};

/// What the owner sends for each piece, with its descriptor. With no bytes, it says why there is none.
struct PieceMessage {
  std::size_t bytes = 0;
  std::array<char, 256> failure{};
};

[[noreturn]] void throw_sharing_failure(const std::string& cause) {
  throw Error(ErrorCode::backend_failure, "cannot share a CUDA block between processes: " + cause);
}

template <class Result>
Result checked_call(Result result, const char* step) {
  if (result < 0) throw_sharing_failure(std::string(step) + ": " + std::generic_category().message(errno));
  return result;
}

template <class Call>
auto despite_signals(Call call) {
  auto result = call();
  while (result < 0 && errno == EINTR) result = call();
  return result;
}

/// In Linux's abstract names, so that no file is left.
sockaddr_un socket_address(const PageTicket& ticket) {
  sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
  std::ranges::copy(ticket.socket_name, &address.sun_path[1]);
  return address;
}

int open_socket() {
  return checked_call(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0), "making a socket");
}

void limit_waits(int connection) {
  for (const int option : {SO_RCVTIMEO, SO_SNDTIMEO})
    setsockopt(connection, SOL_SOCKET, option, &patience, sizeof(patience));
}

/// One message, with room for one descriptor.
struct Envelope {
  explicit Envelope(PieceMessage& message) noexcept : data{&message, sizeof(message)} {
    header.msg_iov = &data;
    header.msg_iovlen = 1;
    header.msg_control = control.data();
    header.msg_controllen = control.size();
  }

  iovec data;
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr header{};
};

void send_piece(int connection, int descriptor, std::size_t bytes) {
  PieceMessage message{bytes};
  Envelope envelope(message);
  cmsghdr* const rights = CMSG_FIRSTHDR(&envelope.header);
  rights->cmsg_len = CMSG_LEN(sizeof(descriptor));
  rights->cmsg_level = SOL_SOCKET;
  rights->cmsg_type = SCM_RIGHTS;
  std::memcpy(CMSG_DATA(rights), &descriptor, sizeof(descriptor));
  checked_call(sendmsg(connection, &envelope.header, MSG_NOSIGNAL), "sending pages");
}

/// Returns the descriptor, and the size.
std::pair<int, std::size_t> receive_piece(int connection) {
  PieceMessage message;
  Envelope envelope(message);
  const auto receive = [&] { return recvmsg(connection, &envelope.header, MSG_CMSG_CLOEXEC); };
  if (checked_call(despite_signals(receive), "waiting for its owner") == 0)
    throw_sharing_failure("its owner has ended, or is another user's");
  if (message.bytes == 0) throw_sharing_failure(message.failure.data());
  const cmsghdr* const rights = CMSG_FIRSTHDR(&envelope.header);
  if (rights == nullptr) throw_sharing_failure("this process has too many open files");
  int descriptor = -1;
  std::memcpy(&descriptor, CMSG_DATA(rights), sizeof(descriptor));
  return {descriptor, message.bytes};
}

/// Piece by piece, so that the allocator is never locked while the reader is waited for.
void send_pieces(CudaAllocators& allocators, int connection, const void* block) {
  const std::optional<int> device = allocators.device_of(block);
  if (!device) throw Error(ErrorCode::foreign_pointer, "its owner has freed it");
  for (std::size_t done = 0, size = 1; done < size;) {
    cu::ExportedPiece piece;
    detail::share_block(*allocators.at(*device).memory, block, [&](const detail::SharedPlace& place) {
      if (place.range == nullptr) throw Error(ErrorCode::foreign_pointer, "its owner has freed it");
      piece = cu::export_piece(*place.range, place.start.offset + done);
      done = piece.offset + piece.bytes - place.start.offset;
      size = place.size;
    });
    const detail::AtExit close_it([&] { close(piece.descriptor); });
    send_piece(connection, piece.descriptor, piece.bytes);
  }
}

void answer(CudaAllocators& allocators, int connection) noexcept {
  ucred reader{};
  socklen_t length = sizeof(reader);
  Address block = 0;
  limit_waits(connection);
  if (getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &reader, &length) != 0 || reader.uid != geteuid() ||
      recv(connection, &block, sizeof(block), 0) != sizeof(block))
    return;
  try {
    send_pieces(allocators, connection, pointer_at(block));
  } catch (const std::exception& error) {
    PieceMessage message;
    std::string_view(error.what()).copy(message.failure.data(), message.failure.size() - 1);
    send(connection, &message, sizeof(message), MSG_NOSIGNAL);
  }
}

void serve(CudaAllocators& allocators, int listener) noexcept {
  for (;;) {
    const int connection = accept4(listener, nullptr, nullptr, SOCK_CLOEXEC);
    if (connection >= 0) {
      answer(allocators, connection);
      close(connection);
    } else if (errno == EBADF || errno == ENOTSOCK || errno == EINVAL) {
      return;  // The program has closed it.
    } else {
      std::this_thread::sleep_for(std::chrono::milliseconds(100));  // Descriptors or memory may come back.
    }
  }
}

/// Returns a ticket that has the socket's name.
PageTicket start_serving(CudaAllocators& allocators) {
  std::random_device random;
  PageTicket ticket;
  ("berth-" + std::to_string(random()) + std::to_string(random()))
      .copy(ticket.socket_name.data(), ticket.socket_name.size());
  const sockaddr_un address = socket_address(ticket);
  const int listener = open_socket();
  detail::AtExit undo([&] { close(listener); });
  checked_call(bind(listener, reinterpret_cast<const sockaddr*>(&address), sizeof(address)),
               "naming a socket");
  checked_call(listen(listener, SOMAXCONN), "listening to a socket");
  const detail::SignalsBlocked for_the_thread;
  std::thread(serve, std::ref(allocators), listener).detach();
  undo.cancel();
  return ticket;
}

}  // namespace

std::optional<SharedBlock> share(CudaAllocators& allocators, const void* block) {
  const std::optional<int> device = allocators.device_of(block);
  if (!device) return std::nullopt;
  const PythonAllocator& home = allocators.at(*device);
  SharedBlock shared;
  detail::share_block(*home.memory, block, [&](const detail::SharedPlace& place) {
    if (place.range == nullptr) {
      shared.allocation = pointer_at(cu::allocation_around(*home->backend(), place.start.segment));
      shared.offset = static_cast<const std::byte*>(block) - static_cast<std::byte*>(shared.allocation);
      return;
    }
    static const PageTicket named = start_serving(allocators);
    const auto [begin, end] = cu::pieces_around(*place.range, place.start.offset, place.size);
    shared.offset = static_cast<std::ptrdiff_t>(place.start.offset - begin);
    shared.ticket = {named.socket_name, address_of(block), end - begin};
  });
  return shared;
}

ImportedPages::ImportedPages(int device, const PageTicket& ticket)
    : backend_(
          cu::make_driver_backend(cu::Context::of(static_cast<std::uint64_t>(device)), cu::Kind::device)),
      range_(backend_->reserve(ticket.bytes, backend_->traits().least_page)) {
  if (range_ == nullptr) throw_sharing_failure("there are no addresses for " + format_size(ticket.bytes));
  const int connection = open_socket();
  const detail::AtExit hang_up([&] { close(connection); });
  limit_waits(connection);
  const sockaddr_un address = socket_address(ticket);
  const auto call = [&] {
    return connect(connection, reinterpret_cast<const sockaddr*>(&address), sizeof(address));
  };
  checked_call(despite_signals(call), "its owner must still be running, on this machine");
  checked_call(send(connection, &ticket.block, sizeof(ticket.block), MSG_NOSIGNAL), "asking its owner");
  for (std::size_t done = 0; done < ticket.bytes;) {
    const std::pair<int, std::size_t> piece = receive_piece(connection);
    const detail::AtExit close_it([&] { close(piece.first); });
    if (piece.second > ticket.bytes - done) throw_sharing_failure("its owner has freed it");
    cu::import_piece(*range_, done, piece.second, piece.first);
    done += piece.second;
  }
}

ImportedPages::~ImportedPages() {
  try {
    backend_->synchronize_device();
  } catch (const std::exception&) {
    // Work may still be using the pages, so they stay mapped.
    [[maybe_unused]] const PagedRange* const kept = range_.release();
  }
}

}  // namespace berth::python
