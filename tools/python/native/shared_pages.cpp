#include "tools/python/native/shared_pages.hpp"

#include <unistd.h>

#include <random>
#include <system_error>
#include <thread>

#include "backends/cuda/memory.hpp"
#include "core/internal/runtime_access.hpp"
#include "core/internal/signals.hpp"

namespace berth::python {
namespace {

namespace cu = detail::cu;

/// Another process, and the blocks that it has open.
class PageReader {
 public:
  PageReader(CudaAllocators& allocators, PageSocket socket) noexcept
      : allocators_(allocators), socket_(std::move(socket)) {}

  void operator()() noexcept {
    while (const std::optional<PageRequest> request = socket_.next_request()) {
      PageReply reply;
      int descriptor = -1;
      try {
        reply = answer(*request, descriptor);
      } catch (const std::exception& error) {
        std::string_view(error.what()).copy(reply.failure.data(), reply.failure.size() - 1);
      }
      socket_.reply(reply, descriptor);
      if (descriptor >= 0) close(descriptor);
    }
  }

 private:
  [[nodiscard]] PageReply answer(const PageRequest& request, int& descriptor) {
    PageReply reply;
    if (request.kind == PageRequest::Kind::close) {
      if (const auto found = open_.find(request.block); found != open_.end()) open_.erase(found);
      return reply;
    }
    const auto describe = [&](const detail::SharedPlace& place) {
      if (place.range == nullptr) throw Error(ErrorCode::foreign_pointer, "its owner has freed it");
      const Address base = address_of(place.range->base());
      cu::Pieces pieces = cu::pieces_around(*place.range, place.start.offset, place.size);
      if (request.kind == PageRequest::Kind::piece) {
        if (request.piece - base - pieces.offset >= pieces.bytes)
          throw Error(ErrorCode::foreign_pointer, "its owner has freed it");
        pieces = cu::pieces_around(*place.range, request.piece - base, 1);
        descriptor = cu::export_piece(*place.range, pieces.offset);
      }
      reply = {base + pieces.offset, pieces.bytes, pieces.version};
    };
    const void* const block = pointer_at(request.block);
    const std::optional<int> device = allocators_.device_of(block);
    if (!device) throw Error(ErrorCode::foreign_pointer, "its owner has freed it");
    std::shared_ptr<void> hold = detail::share_block(*allocators_.at(*device).memory, block, describe);
    if (request.kind == PageRequest::Kind::open) open_.emplace(request.block, std::move(hold));
    return reply;
  }

  CudaAllocators& allocators_;
  PageSocket socket_;
  std::multimap<Address, std::shared_ptr<void>> open_;
};

void serve_readers(CudaAllocators& allocators, const PageSocket& listener) noexcept {
  while (std::optional<PageSocket> connection = listener.accept_reader()) {
    try {
      std::thread(PageReader(allocators, std::move(*connection))).detach();
    } catch (const std::exception&) {
      continue;  // That reader finds its connection closed.
    }
  }
}

SocketName start_serving(CudaAllocators& allocators) {
  std::random_device random;
  SocketName name{};
  ("berth-" + std::to_string(random()) + std::to_string(random())).copy(name.data(), name.size());
  const detail::SignalsBlocked for_the_threads;
  // Never closed, since the thread ends only if the program has done that.
  std::thread(serve_readers, std::ref(allocators), std::cref(*new PageSocket(PageSocket::listen_at(name))))
      .detach();
  return name;
}

}  // namespace

std::optional<SharedBlock> share(CudaAllocators& allocators, const void* block) {
  const std::optional<int> device = allocators.device_of(block);
  if (!device) return std::nullopt;
  const PythonAllocator& home = allocators.at(*device);
  SharedBlock shared;
  detail::share_block(*home.memory, block, [&](const detail::SharedPlace& place) {
    if (place.range == nullptr)
      shared.allocation = pointer_at(cu::allocation_around(*home->backend(), place.start.segment));
  });
  if (shared.allocation != nullptr) return shared;
  static const SocketName socket = start_serving(allocators);
  return SharedBlock{.ticket = {socket, address_of(block)}};
}

}  // namespace berth::python
