#include "api/check/faulty_backend.hpp"

#include <algorithm>

#include "api/check/trial.hpp"
#include "core/internal/pageable_memory.hpp"

namespace berth::detail {
namespace {

/// Shared with the fences, which may outlive the backend.
using SharedAccount = std::shared_ptr<BackendAccount>;

bool has_room(BackendAccount& account, std::size_t bytes) {
  if (bytes <= account.limit - std::min<std::size_t>(account.limit, account.bytes)) return true;
  if (account.refusals_left-- != 0) return false;
  throw Error(ErrorCode::backend_failure, "the allocator goes on asking a backend that has no more");
}

template <class Call>
auto unless_struck(std::string_view name, Call call) {
  Fault::strike_backend(name);
  const Fault::InBackend inside;
  return call();
}

template <class Call>
void* take_segment(const SharedAccount& account, Call call) {
  void* const segment = Fault::strikes_segment() ? nullptr : unless_struck("allocate", call);
  if (segment != nullptr) ++account->objects;
  return segment;
}

template <class Call>
void give_back(BackendAccount& account, Call call) {
  const Fault::InBackend inside;
  call();
  --account.objects;
}

class FaultyFence final : public Fence {
 public:
  FaultyFence(std::unique_ptr<Fence> real, SharedAccount account) noexcept
      : real_(std::move(real)), account_(std::move(account)) {
    ++account_->objects;
  }
  ~FaultyFence() override {
    give_back(*account_, [&] { real_.reset(); });
  }

  bool is_reached() override {
    return unless_struck("is_reached", [&] { return real_->is_reached(); });
  }
  void hold_back(Stream stream) override {
    unless_struck("hold_back", [&] { real_->hold_back(stream); });
  }
  void wait() override {
    unless_struck("wait", [&] { real_->wait(); });
  }

 private:
  std::unique_ptr<Fence> real_;
  SharedAccount account_;
};

class FaultyPool final : public StreamOrderedPool {
 public:
  FaultyPool(std::unique_ptr<StreamOrderedPool> real, SharedAccount account) noexcept
      : real_(std::move(real)), account_(std::move(account)) {}
  ~FaultyPool() override {
    const Fault::InBackend inside;
    real_.reset();
  }

  void* allocate(std::size_t bytes, std::size_t alignment, Stream stream) override {
    return take_segment(account_, [&] { return real_->allocate(bytes, alignment, stream); });
  }
  void deallocate(void* segment, Stream stream) override {
    give_back(*account_, [&] { real_->deallocate(segment, stream); });
    Fault::strike_backend("deallocate");
  }
  void trim() override {
    unless_struck("trim", [&] { real_->trim(); });
  }

 private:
  std::unique_ptr<StreamOrderedPool> real_;
  SharedAccount account_;
};

class FaultyRange final : public PagedRange {
 public:
  FaultyRange(std::unique_ptr<PagedRange> real, std::size_t size, SharedAccount account) noexcept
      : real_(std::move(real)), size_(size), account_(std::move(account)) {
    ++account_->objects;
    account_->addresses += size_;
  }
  ~FaultyRange() override {
    give_back(*account_, [&] { real_.reset(); });
    account_->addresses -= size_;
  }

  [[nodiscard]] void* base() const noexcept override { return real_->base(); }

  bool map(std::size_t offset, std::size_t bytes) override {
    return take(bytes, [&] { return real_->map(offset, bytes); });
  }
  bool map_pieces(std::size_t offset, std::size_t bytes, std::size_t piece) override {
    return take(bytes, [&] { return real_->map_pieces(offset, bytes, piece); });
  }

  void unmap(std::size_t offset, std::size_t bytes, Stream stream) override {
    drop(offset, bytes, stream);
    Fault::strike_backend("unmap");
  }

  void remap(std::size_t offset, PagedRange& from, std::size_t from_offset, std::size_t bytes,
             Stream stream) override {
    auto& source = static_cast<FaultyRange&>(from);
    try {
      Fault::strike_backend("remap");
    } catch (...) {
      source.drop(from_offset, bytes, stream);
      throw;
    }
    const Fault::InBackend inside;
    real_->remap(offset, *source.real_, from_offset, bytes, stream);
  }

  bool move(std::size_t offset, PagedRange& from, std::size_t from_offset, std::size_t bytes) override {
    return !Fault::strikes_segment() && unless_struck("move", [&] {
      return real_->move(offset, *static_cast<FaultyRange&>(from).real_, from_offset, bytes);
    });
  }

 private:
  template <class Call>
  bool take(std::size_t bytes, Call call) {
    if (!has_room(*account_, bytes) || Fault::strikes_segment() || !unless_struck("map", call)) return false;
    account_->bytes += bytes;
    return true;
  }

  void drop(std::size_t offset, std::size_t bytes, Stream stream) {
    const Fault::InBackend inside;
    account_->bytes -= bytes;
    real_->unmap(offset, bytes, stream);
  }

  std::unique_ptr<PagedRange> real_;
  std::size_t size_;
  SharedAccount account_;
};

class FaultyBackend final : public Backend {
 public:
  FaultyBackend(std::shared_ptr<Backend> real, SharedAccount account)
      : Backend(real->traits()), real_(std::move(real)), account_(std::move(account)) {
    PageableMemory::declare(*this, PageableMemory::of(*real_));
  }

  void* allocate(std::size_t bytes, std::size_t alignment) override {
    if (!has_room(*account_, bytes)) return nullptr;
    void* const segment = take_segment(account_, [&] { return real_->allocate(bytes, alignment); });
    if (segment != nullptr) account_->bytes += bytes;
    return segment;
  }

  /// A driver that fails to free cannot be asked again, so the segment is gone even then.
  void deallocate(void* segment, std::size_t bytes, Stream stream) override {
    account_->bytes -= bytes;
    give_back(*account_, [&] { real_->deallocate(segment, bytes, stream); });
    Fault::strike_backend("deallocate");
  }

  void copy(Location to, Location from, std::size_t bytes, Stream stream) override {
    unless_struck("copy", [&] { real_->copy(to, from, bytes, stream); });
  }
  void fill(Location to, std::byte value, std::size_t bytes, Stream stream) override {
    unless_struck("fill", [&] { real_->fill(to, value, bytes, stream); });
  }
  void write(Location to, const void* from, std::size_t bytes, Stream stream) override {
    unless_struck("write", [&] { real_->write(to, from, bytes, stream); });
  }
  void read(void* to, Location from, std::size_t bytes, Stream stream) override {
    unless_struck("read", [&] { real_->read(to, from, bytes, stream); });
  }

  // A lost device does no more work, but the real one would go on to touch host memory that has been freed.
  void upload(Location to, const void* from, std::size_t bytes, Stream stream) override {
    if (Fault::plans_a_loss()) return write(to, from, bytes, stream);
    unless_struck("upload", [&] { real_->upload(to, from, bytes, stream); });
  }
  void download(void* to, Location from, std::size_t bytes, Stream stream) override {
    if (Fault::plans_a_loss()) return read(to, from, bytes, stream);
    unless_struck("download", [&] { real_->download(to, from, bytes, stream); });
  }

  bool copy_batch(std::span<const Transfer> transfers, Stream stream) override {
    return unless_struck("copy_batch", [&] { return real_->copy_batch(transfers, stream); });
  }

  ResolvedStream resolve(Stream stream) override {
    return unless_struck("resolve", [&] { return real_->resolve(stream); });
  }
  void synchronize(Stream stream) override {
    unless_struck("synchronize", [&] { real_->synchronize(stream); });
  }
  void synchronize_device() override {
    unless_struck("synchronize", [&] { real_->synchronize_device(); });
  }

  std::unique_ptr<Fence> record(Stream stream) override {
    return unless_struck("record",
                         [&] { return std::make_unique<FaultyFence>(real_->record(stream), account_); });
  }

  void* open_block(Location location, std::size_t bytes) override {
    void* const block = unless_struck("open_block", [&] { return real_->open_block(location, bytes); });
    ++account_->objects;
    return block;
  }
  void close_block(void* block) noexcept override {
    give_back(*account_, [&] { real_->close_block(block); });
  }

  std::unique_ptr<StreamOrderedPool> make_pool() override {
    return unless_struck("make_pool",
                         [&] { return std::make_unique<FaultyPool>(real_->make_pool(), account_); });
  }

  std::unique_ptr<PagedRange> reserve(std::size_t bytes, std::size_t page) override {
    if (Fault::strikes_segment()) return nullptr;
    return unless_struck("reserve", [&]() -> std::unique_ptr<PagedRange> {
      std::unique_ptr<PagedRange> range = real_->reserve(bytes, page);
      return range != nullptr ? std::make_unique<FaultyRange>(std::move(range), bytes, account_) : nullptr;
    });
  }

  std::size_t device_room() override { return real_->device_room(); }
  std::shared_ptr<void> make_stream() override { return real_->make_stream(); }

 private:
  std::shared_ptr<Backend> real_;
  SharedAccount account_;
};

}  // namespace

std::shared_ptr<BackendAccount> make_backend_faulty(check::Subject& subject) {
  auto account = std::make_shared<BackendAccount>();
  subject.make_backend = [backend = std::make_shared<FaultyBackend>(backend_of(subject), account)] {
    return backend;
  };
  return account;
}

}  // namespace berth::detail
