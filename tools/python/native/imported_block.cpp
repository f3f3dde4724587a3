#include "tools/python/native/imported_block.hpp"

#include <unistd.h>

#include <map>
#include <mutex>

#include "backends/cuda/memory.hpp"

namespace berth::python {
namespace {

namespace cu = detail::cu;

/// Objects that are shared while anything uses them.
template <class Key, class Value>
class WhileUsed {
 public:
  template <class Make>
  [[nodiscard]] std::shared_ptr<Value> find_or_make(const Key& key, Make make) {
    const std::lock_guard guard(mutex_);
    if (std::shared_ptr<Value> known = values_[key].lock()) return known;
    std::erase_if(values_, [](const auto& entry) { return entry.second.expired(); });
    std::shared_ptr<Value> made = make();
    values_[key] = made;
    return made;
  }
  void forget(const Key& key) {
    const std::lock_guard guard(mutex_);
    values_.erase(key);
  }

 private:
  std::mutex mutex_;
  std::map<Key, std::weak_ptr<Value>> values_;
};

/// Addresses for another process's pieces.
struct Mapping {
  Mapping(int device, std::size_t bytes)
      : backend(
            cu::make_driver_backend(cu::Context::of(static_cast<std::uint64_t>(device)), cu::Kind::device)),
        range(backend->reserve(bytes, backend->traits().least_page)) {
    if (range == nullptr) throw_sharing_failure("there are no addresses for " + format_size(bytes));
  }
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  ~Mapping() {
    try {
      backend->synchronize_device();
    } catch (const std::exception&) {
      // Work may still be using the pages, so they stay mapped.
      [[maybe_unused]] const PagedRange* const kept = range.release();
    }
  }

  std::shared_ptr<Backend> backend;
  std::unique_ptr<PagedRange> range;
};

class PageOwner {
 public:
  explicit PageOwner(const SocketName& name) : socket_(PageSocket::connect_to(name)) {}

  [[nodiscard]] PageReply open(Address block) { return ask({PageRequest::Kind::open, block}).first; }

  [[nodiscard]] std::shared_ptr<Mapping> map(int device, Address block, const PageReply& pieces) {
    return mappings_.find_or_make({device, pieces.start, pieces.bytes, pieces.version}, [&] {
      auto mapping = std::make_shared<Mapping>(device, pieces.bytes);
      for (std::size_t done = 0; done < pieces.bytes;) {
        const std::pair<PageReply, int> piece = ask({PageRequest::Kind::piece, block, pieces.start + done});
        if (piece.second < 0) throw_sharing_failure("this process has too many open files");
        const detail::AtExit close_it([&] { ::close(piece.second); });
        if (piece.first.version > pieces.version) throw_sharing_failure("its owner has freed it");
        cu::import_piece(*mapping->range, done, piece.first.bytes, piece.second);
        done += piece.first.bytes;
      }
      return mapping;
    });
  }

  /// It waits for the reply, so that the owner may put the block to sleep as soon as it hears from here.
  void close(Address block) noexcept {
    try {
      if (getpid() == process_) ask({PageRequest::Kind::close, block});
    } catch (const std::exception&) {
      return;  // The connection has ended, and with it all that was open.
    }
  }

 private:
  std::pair<PageReply, int> ask(const PageRequest& request) {
    const std::lock_guard guard(mutex_);
    const std::pair<PageReply, int> answer = socket_.ask(request);
    if (answer.first.failure[0] != 0) throw_sharing_failure(answer.first.failure.data());
    return answer;
  }

  std::mutex mutex_;
  PageSocket socket_;
  pid_t process_ = getpid();  ///< A forked child must keep off its parent's connection.
  WhileUsed<std::tuple<int, Address, std::size_t, std::uint64_t>, Mapping> mappings_;
};

struct OpenBlock {
  OpenBlock(std::shared_ptr<PageOwner> its_owner, Address its_address)
      : owner(std::move(its_owner)), address(its_address), pieces(owner->open(address)) {}
  OpenBlock(const OpenBlock&) = delete;
  OpenBlock& operator=(const OpenBlock&) = delete;
  ~OpenBlock() {
    mapping.reset();
    owner->close(address);
  }

  std::shared_ptr<PageOwner> owner;
  Address address;  ///< In the owner.
  PageReply pieces;
  std::shared_ptr<Mapping> mapping;
};

}  // namespace

std::shared_ptr<void> import_block(int device, const PageTicket& ticket) {
  static auto* const owners = new WhileUsed<SocketName, PageOwner>;
  // After a failure the connection may be broken.
  detail::AtExit call_anew_next_time([&] { owners->forget(ticket.socket); });
  const auto block = std::make_shared<OpenBlock>(
      owners->find_or_make(ticket.socket, [&] { return std::make_shared<PageOwner>(ticket.socket); }),
      ticket.block);
  block->mapping = block->owner->map(device, ticket.block, block->pieces);
  call_anew_next_time.cancel();
  return {block,
          static_cast<std::byte*>(block->mapping->range->base()) + (ticket.block - block->pieces.start)};
}

}  // namespace berth::python
