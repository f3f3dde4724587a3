#include <fcntl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <future>
#include <set>
#include <thread>

#include "core/internal/allocator_access.hpp"
#include "tests/support/fake_device.hpp"
#include "tests/support/helpers.hpp"
#include "tests/support/hooked_backend.hpp"
#include "tests/support/scratch_folder.hpp"

// While one thread is in a call that may block, another's free must end. A test that fails here hangs.

namespace berth::testing {
namespace {

/// Passes each call on, after a hook that may wait for another thread.
class WaitingBackend final : public Backend {
 public:
  explicit WaitingBackend(std::shared_ptr<Backend> inner)
      : Backend(inner->traits()), inner_(std::move(inner)) {}

  std::function<void(std::string_view call)> before = [](std::string_view /*call*/) {};

  void* allocate(std::size_t bytes, std::size_t alignment) override {
    return after("allocate").allocate(bytes, alignment);
  }
  void deallocate(void* segment, std::size_t bytes, Stream stream) override {
    after("deallocate").deallocate(segment, bytes, stream);
  }
  void copy(Location to, Location from, std::size_t bytes, Stream stream) override {
    after("copy").copy(to, from, bytes, stream);
  }
  void fill(Location to, std::byte value, std::size_t bytes, Stream stream) override {
    after("fill").fill(to, value, bytes, stream);
  }
  void write(Location to, const void* from, std::size_t bytes, Stream stream) override {
    after("write").write(to, from, bytes, stream);
  }
  void read(void* to, Location from, std::size_t bytes, Stream stream) override {
    after("read").read(to, from, bytes, stream);
  }
  ResolvedStream resolve(Stream stream) override { return after("resolve").resolve(stream); }
  std::unique_ptr<Fence> record(Stream stream) override { return after("record").record(stream); }
  void synchronize(Stream stream) override { after("synchronize").synchronize(stream); }
  void* open_block(Location location, std::size_t bytes) override {
    return after("open_block").open_block(location, bytes);
  }
  void close_block(void* block) noexcept override { after("close_block").close_block(block); }
  std::unique_ptr<PagedRange> reserve(std::size_t bytes, std::size_t page) override {
    std::unique_ptr<PagedRange> range = after("reserve").reserve(bytes, page);
    return range != nullptr ? std::make_unique<Range>(*this, std::move(range)) : nullptr;
  }

 private:
  class Range final : public PagedRange {
   public:
    Range(WaitingBackend& owner, std::unique_ptr<PagedRange> inner)
        : owner_(owner), inner_(std::move(inner)) {}

    void* base() const noexcept override { return inner_->base(); }
    bool map(std::size_t offset, std::size_t bytes) override {
      owner_.before("map");
      return inner_->map(offset, bytes);
    }
    void unmap(std::size_t offset, std::size_t bytes, Stream stream) override {
      owner_.before("unmap");
      inner_->unmap(offset, bytes, stream);
    }
    void remap(std::size_t offset, PagedRange& from, std::size_t from_offset, std::size_t bytes,
               Stream stream) override {
      owner_.before("remap");
      inner_->remap(offset, *static_cast<Range&>(from).inner_, from_offset, bytes, stream);
    }

   private:
    WaitingBackend& owner_;
    std::unique_ptr<PagedRange> inner_;
  };

  Backend& after(std::string_view call) {
    before(call);
    return *inner_;
  }

  std::shared_ptr<Backend> inner_;
};

struct SlowCase {
  const char* name;
  bool is_on_device;
  const char* spec;
  std::vector<std::string> calls;  ///< That the workload must reach.
};

class EachBackendCall : public ::testing::TestWithParam<SlowCase> {};

TEST_P(EachBackendCall, MayWaitForAThreadThatFrees) {
  const std::shared_ptr<Backend> inner =
      GetParam().is_on_device ? std::make_shared<FakeDevice>() : make_backend("host");
  const auto backend = std::make_shared<WaitingBackend>(inner);
  const std::shared_ptr<void> stream = inner->make_stream();
  const auto memory = make_allocator(backend, GetParam().spec);
  ErrorLog errors(*memory);
  std::vector<void*> raw_blocks;
  std::vector<Handle> handles;
  for (int count = 0; count < 400; ++count) {
    raw_blocks.push_back(memory->allocate(256, {.stream = count % 2 == 0 ? stream.get() : nullptr}));
    handles.push_back(memory->make_handle(256));
  }

  std::multiset<std::string> calls;
  backend->before = [&, test = std::this_thread::get_id()](std::string_view call) {
    // Only the first few of each kind wait, so that the blocks last.
    if (std::this_thread::get_id() != test || calls.count(std::string(call)) == 32) return;
    calls.emplace(call);
    std::thread([&] {
      memory->deallocate(raw_blocks.back());
      raw_blocks.pop_back();
      handles.pop_back();
    }).join();
  };
  std::vector<Handle> row;
  for (std::size_t index = 0; index < 6; ++index) row.push_back(filled_handle(*memory, 2_MiB, index));
  row[0].reset();
  row[2].reset();
  row[4].reset();
  memory->deallocate(memory->allocate(6_MiB, {.stream = stream.get()}));
  memory->rebalance({.stream = stream.get(), .free_bytes = 4_MiB});
  EXPECT_TRUE(row_is_intact(*memory, row));
  row.clear();
  memory->trim();
  backend->before = [](std::string_view /*call*/) {};

  EXPECT_THAT(calls, ::testing::IsSupersetOf(GetParam().calls));
  EXPECT_EQ(memory->stats().live_blocks, 2 * raw_blocks.size());
  detail::verify_bookkeeping(*memory);
  for (void* const block : raw_blocks) memory->deallocate(block);
  handles.clear();
  EXPECT_EQ(memory->stats().live_bytes, 0U);
  EXPECT_THAT(errors.take(), IsEmpty());
}

INSTANTIATE_TEST_SUITE_P(
    SlowWork, EachBackendCall,
    ::testing::Values(
        SlowCase{"caching", false, "caching", {"allocate", "deallocate"}},
        SlowCase{"direct", false, "direct", {"allocate", "deallocate"}},
        SlowCase{"paged", false, "paged", {"map", "remap", "unmap"}},
        SlowCase{"compacting", false, "compacting:capacity=14MiB", {"copy"}},
        SlowCase{"checked", false, "caching:check=on", {"fill", "read", "synchronize"}},
        SlowCase{"caching_on_a_device", true, "caching", {"allocate", "open_block", "record", "deallocate"}},
        SlowCase{"tiered_on_a_device", true, "tiered:capacity=8MiB", {"read", "write", "record"}}),
    [](const auto& test) { return test.param.name; });

TEST(SlowWork, ARequestGetsTheRoomThatWasFreedWhileTheBackendRefused) {
  const auto backend = std::make_shared<HookedBackend>();
  const auto memory = make_allocator(backend, "caching");
  void* const first = memory->allocate(40_MiB);
  std::once_flag once;
  backend->allows_segment = [&](std::size_t /*bytes*/) {
    std::call_once(once, [&] { std::thread([&] { memory->deallocate(first); }).join(); });
    return false;
  };
  void* const second = memory->try_allocate(40_MiB);
  EXPECT_EQ(second, first);
  memory->deallocate(second);
}

TEST(SlowWork, AnAllocationWaitsItsTurnAtThePolicy) {
  const auto backend = std::make_shared<WaitingBackend>(make_backend("host"));
  const auto memory = make_allocator(backend, "direct");
  std::future<void*> second;
  std::atomic<int> calls = 0;
  backend->before = [&](std::string_view /*call*/) {
    if (++calls != 1) return;
    second = std::async(std::launch::async, [&] { return memory->allocate(1_MiB); });
    EXPECT_EQ(second.wait_for(std::chrono::milliseconds(50)), std::future_status::timeout);
    EXPECT_EQ(calls, 1);
  };
  memory->deallocate(memory->allocate(1_MiB));
  memory->deallocate(second.get());
}

TEST(SlowWork, AnAllocationGetsInBetweenThoseOfAThreadThatNeverPauses) {
  constexpr int most_calls = 5000;
  const auto backend = std::make_shared<WaitingBackend>(make_backend("sim"));
  const auto memory = make_allocator(backend, "direct");
  std::atomic<int> calls = 0;
  backend->before = [&](std::string_view call) {
    if (call == "allocate" && ++calls < most_calls) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  };
  std::vector<Handle> kept;
  const std::jthread busy([&](const std::stop_token& token) {
    while (!token.stop_requested() && calls < most_calls) kept.push_back(memory->make_handle(100));
  });
  while (calls == 0) std::this_thread::yield();
  const Handle own = memory->make_handle(100);
  EXPECT_LT(calls, most_calls);
}

TEST(SlowWork, ATrimEndsOnlyOnceItsMemoryIsBackBehindAnotherThreads) {
  const auto host = std::make_shared<HookedBackend>();
  const auto backend = std::make_shared<WaitingBackend>(host);
  const auto memory = make_allocator(backend, "direct");
  void* const first = memory->allocate(1_MiB);
  void* const second = memory->allocate(1_MiB);
  std::future<std::size_t> held_after_trim;
  backend->before = [&](std::string_view /*call*/) {
    if (held_after_trim.valid()) return;
    std::thread([&] { memory->deallocate(second); }).join();
    held_after_trim = std::async(std::launch::async, [&] {
      memory->trim();
      return host->held_bytes.load();
    });
    EXPECT_EQ(held_after_trim.wait_for(std::chrono::milliseconds(50)), std::future_status::timeout);
  };
  memory->deallocate(first);
  EXPECT_EQ(held_after_trim.get(), 0U);
}

TEST(SlowWork, ADeviceThatIsLostAsMemoryGoesBackFailsTheRequest) {
  const auto backend = std::make_shared<WaitingBackend>(make_backend("sim"));
  const auto memory = make_allocator(backend, "caching:capacity=64MiB");
  memory->deallocate(memory->allocate(30_MiB));
  backend->before = [](std::string_view call) {
    if (call == "deallocate") throw Error(ErrorCode::device_lost, "it fell off the bus");
  };
  EXPECT_EQ(code_of([&] { return memory->allocate(50_MiB); }), ErrorCode::device_lost);
}

TEST(SlowWork, AFreeEndsWhileAForkWaitsForAnotherAllocator) {
  const auto backend = std::make_shared<WaitingBackend>(make_backend("host"));
  const auto older = make_allocator(backend, "caching");
  const auto newer = make_allocator("host", "caching");
  void* const block = newer->allocate(100);
  std::future<int> child_status;
  backend->before = [&](std::string_view /*call*/) {
    if (child_status.valid()) return;
    child_status = std::async(std::launch::async, [&] {
      const pid_t child = fork();
      if (child == 0) _exit(newer->stats().live_bytes == 0 && newer->allocate(100) != nullptr ? 0 : 1);
      int status = -1;
      waitpid(child, &status, 0);
      return status;
    });
    EXPECT_EQ(child_status.wait_for(std::chrono::milliseconds(200)), std::future_status::timeout);
    std::thread([&] { newer->deallocate(block); }).join();
  };
  older->deallocate(older->allocate(100));
  backend->before = [](std::string_view /*call*/) {};
  EXPECT_EQ(child_status.get(), 0);
  EXPECT_EQ(newer->stats().live_bytes, 0U);
}

TEST(SlowWork, AFreeEndsWhileARecordingIsBlockedAndItsRowFollows) {
  const ScratchFolder folder;
  const std::string path = folder.path() + "/pipe";
  ASSERT_EQ(mkfifo(path.c_str(), 0600), 0);
  const int pipe = open(path.c_str(), O_RDWR | O_NONBLOCK);
  const auto memory = make_allocator("host", "caching:record=" + path);
  void* const block = memory->allocate(12345);
  while (write(pipe, "\n", 1) == 1) continue;

  // The pipe is full, so this is stuck in its write.
  auto step = std::async(std::launch::async, [&] { memory->mark_step(); });
  EXPECT_EQ(step.wait_for(std::chrono::milliseconds(200)), std::future_status::timeout);
  auto free = std::async(std::launch::async, [&] { memory->deallocate(block); });
  while (memory->owns(block)) std::this_thread::yield();

  std::string rows;
  for (std::array<char, 4096> part{}; rows.find("free,0,12345,") == std::string::npos;)
    rows.append(part.data(),
                static_cast<std::size_t>(std::max<ssize_t>(read(pipe, part.data(), part.size()), 0)));
  step.get();
  free.get();
  close(pipe);
}

}  // namespace
}  // namespace berth::testing
