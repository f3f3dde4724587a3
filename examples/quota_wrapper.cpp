// Wrapping a whole allocator: one tenant may have only so many bytes of a shared pool.

#include <atomic>
#include <iostream>

#include <berth/berth.hpp>

namespace {

class Quota final : public berth::ForwardingAllocator {
 public:
  Quota(std::shared_ptr<berth::AllocatorInterface> pool, std::size_t bytes)
      : ForwardingAllocator(std::move(pool)), left_(bytes) {}

 protected:
  void* do_allocate(std::size_t bytes, const berth::AllocateOptions& options) override {
    std::size_t left = left_;
    do {
      if (bytes > left) return nullptr;
    } while (!left_.compare_exchange_weak(left, left - bytes));
    try {
      void* const block = ForwardingAllocator::do_allocate(bytes, options);
      if (block == nullptr) left_ += bytes;
      return block;
    } catch (...) {
      left_ += bytes;
      throw;
    }
  }

  // The end of a Handle comes here too.
  std::size_t do_deallocate(void* block) noexcept override {
    const std::size_t bytes = ForwardingAllocator::do_deallocate(block);
    left_ += bytes;
    return bytes;
  }

 private:
  std::atomic<std::size_t> left_;
};

}  // namespace

int main() {
  using berth::literals::operator""_MiB;
  const auto tenant = std::make_shared<Quota>(berth::make_allocator("host", "caching"), 10_MiB);

  berth::Handle first = tenant->make_handle(8_MiB);
  const bool was_refused = tenant->try_allocate(8_MiB) == nullptr;
  first.reset();
  const berth::Handle second = tenant->make_handle(8_MiB);

  std::cout << "a second block was " << (was_refused ? "refused" : "allowed")
            << " while the first was live\n";
  return was_refused ? 0 : 1;
}
