#include "tools/python/native/page_socket.hpp"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cstring>
#include <system_error>
#include <thread>

#include "core/internal/at_exit.hpp"

namespace berth::python {
namespace {

/// A forked child keeps its parent's sockets open, and never answers them.
constexpr timeval patience{.tv_sec = 60, .tv_usec = 0};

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
sockaddr_un socket_address(const SocketName& name) {
  sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
  std::ranges::copy(name, &address.sun_path[1]);
  return address;
}

bool is_same_user(int connection) noexcept {
  ucred peer{};
  socklen_t length = sizeof(peer);
  return getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &peer, &length) == 0 && peer.uid == geteuid();
}

/// A reply, with room for one descriptor.
struct Envelope {
  explicit Envelope(PageReply& reply) noexcept : data{&reply, sizeof(reply)} {
    header.msg_iov = &data;
    header.msg_iovlen = 1;
    header.msg_control = control.data();
    header.msg_controllen = control.size();
  }

  iovec data;
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr header{};
};

}  // namespace

void throw_sharing_failure(const std::string& cause) {
  throw Error(ErrorCode::backend_failure, "cannot share a CUDA block between processes: " + cause);
}

PageSocket PageSocket::make() {
  return PageSocket(checked_call(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0), "making a socket"));
}

PageSocket::~PageSocket() {
  if (descriptor_ >= 0) close(descriptor_);
}

PageSocket PageSocket::listen_at(const SocketName& name) {
  PageSocket listener = make();
  const sockaddr_un address = socket_address(name);
  checked_call(bind(listener.descriptor_, reinterpret_cast<const sockaddr*>(&address), sizeof(address)),
               "naming a socket");
  checked_call(listen(listener.descriptor_, SOMAXCONN), "listening to a socket");
  return listener;
}

PageSocket PageSocket::connect_to(const SocketName& name) {
  PageSocket connection = make();
  for (const int option : {SO_RCVTIMEO, SO_SNDTIMEO})
    setsockopt(connection.descriptor_, SOL_SOCKET, option, &patience, sizeof(patience));
  const sockaddr_un address = socket_address(name);
  const auto call = [&] {
    return connect(connection.descriptor_, reinterpret_cast<const sockaddr*>(&address), sizeof(address));
  };
  checked_call(despite_signals(call), "its owner must still be running, on this machine");
  if (!is_same_user(connection.descriptor_)) throw_sharing_failure("its owner belongs to another user");
  return connection;
}

std::optional<PageSocket> PageSocket::accept_reader() const noexcept {
  for (;;) {
    PageSocket connection(accept4(descriptor_, nullptr, nullptr, SOCK_CLOEXEC));
    if (connection.descriptor_ >= 0) {
      if (is_same_user(connection.descriptor_)) return connection;
    } else if (errno == EBADF || errno == ENOTSOCK || errno == EINVAL) {
      return std::nullopt;
    } else {
      std::this_thread::sleep_for(std::chrono::milliseconds(100));  // Descriptors or memory may come back.
    }
  }
}

std::optional<PageRequest> PageSocket::next_request() const noexcept {
  PageRequest request;
  const auto receive = [&] { return recv(descriptor_, &request, sizeof(request), 0); };
  return despite_signals(receive) == sizeof(request) ? std::optional(request) : std::nullopt;
}

void PageSocket::reply(PageReply reply, int descriptor) const noexcept {
  Envelope envelope(reply);
  cmsghdr* const rights = CMSG_FIRSTHDR(&envelope.header);
  rights->cmsg_len = CMSG_LEN(sizeof(descriptor));
  rights->cmsg_level = SOL_SOCKET;
  rights->cmsg_type = SCM_RIGHTS;
  std::memcpy(CMSG_DATA(rights), &descriptor, sizeof(descriptor));
  if (descriptor < 0) envelope.header.msg_controllen = 0;
  // The reader would otherwise wait for it.
  if (sendmsg(descriptor_, &envelope.header, MSG_NOSIGNAL) < 0) shutdown(descriptor_, SHUT_RDWR);
}

std::pair<PageReply, int> PageSocket::ask(const PageRequest& request) const {
  // A late reply would be taken for the next request's.
  detail::AtExit hang_up([&] { shutdown(descriptor_, SHUT_RDWR); });
  const auto send_it = [&] { return send(descriptor_, &request, sizeof(request), MSG_NOSIGNAL); };
  checked_call(despite_signals(send_it), "its owner must still be running");
  PageReply reply;
  Envelope envelope(reply);
  const auto receive = [&] { return recvmsg(descriptor_, &envelope.header, MSG_CMSG_CLOEXEC); };
  if (checked_call(despite_signals(receive), "waiting for its owner") == 0)
    throw_sharing_failure("its owner has hung up");
  hang_up.cancel();
  int descriptor = -1;
  if (const cmsghdr* const rights = CMSG_FIRSTHDR(&envelope.header))
    std::memcpy(&descriptor, CMSG_DATA(rights), sizeof(descriptor));
  return {reply, descriptor};
}

}  // namespace berth::python
