#include <fcntl.h>
#include <unistd.h>

#include <functional>

#include <berth/berth.hpp>

#include "bench/suites/suites.hpp"

namespace berth::bench {
namespace {

constexpr const char* sleep_folder = "/var/tmp";

/// Those of a transformer's layer, in a model of about 400 MiB.
const std::vector<std::size_t>& tensor_sizes() {
  static const std::vector<std::size_t> sizes = [] {
    std::vector<std::size_t> all;
    for (int layer = 0; layer < 8; ++layer)
      all.insert(all.end(), {4_KiB, 12_MiB, 12_KiB, 4_MiB, 4_KiB, 16_MiB, 16_KiB, 16_MiB});
    return all;
  }();
  return sizes;
}

struct SleepCase {
  std::string backend;
  std::string tier;
  bool keeps_space = false;
};

/// The tensors of a model, and a way out of the device's memory and back.
class Model {
 public:
  explicit Model(const SleepCase& test, const char* policy) : memory(make_allocator(test.backend, policy)) {
    const PoolScope scope = memory->pool(std::string_view(policy) == "paged" ? "weights" : "");
    for (const std::size_t bytes : tensor_sizes()) {
      tensors.push_back(memory->make_handle(bytes));
      memory->backend()->fill({*tensors.back()}, std::byte{1}, bytes, {});
    }
  }
  Model(const Model&) = delete;
  Model& operator=(const Model&) = delete;
  virtual ~Model() = default;

  virtual void leave() = 0;
  virtual void come_back() = 0;

 protected:
  std::shared_ptr<AllocatorInterface> memory;
  std::vector<Handle> tensors;
};

class Sleeping final : public Model {
 public:
  explicit Sleeping(const SleepCase& test) : Model(test, "paged"), test_(test) {}
  void leave() override { memory->sleep({}, {.tiers = test_.tier, .dir = sleep_folder}); }
  void come_back() override { memory->wake({}, {.keep_space = test_.keeps_space}); }

 private:
  SleepCase test_;
};

/// One call for each tensor, between memory that is there already: the device gets nothing back. Unless the
/// space is kept, the other end is new each time.
class PlainCopy final : public Model {
 public:
  explicit PlainCopy(const SleepCase& test) : Model(test, "direct"), test_(test) {}

  void leave() override {
    if (store_ == nullptr) test_.tier == "file" ? open_file() : take_memory();
    copy_all(true);
  }
  void come_back() override {
    copy_all(false);
    if (!test_.keeps_space) store_.reset();
  }

 private:
  void open_file() {
    descriptor_ = open(sleep_folder, O_TMPFILE | O_RDWR, S_IRUSR | S_IWUSR);
    if (descriptor_ < 0) throw std::runtime_error(std::string("cannot make a file in ") + sleep_folder);
    store_ = std::shared_ptr<std::FILE>(fdopen(descriptor_, "r+"), std::fclose);
  }

  void take_memory() {
    other_ = memory->backend()->make_staging_backend();
    if (other_ == nullptr) other_ = make_backend("host:huge_pages=on");
    const std::size_t bytes = memory->stats().live_bytes;
    store_ = {other_->allocate(bytes, 2_MiB),
              [other = other_, bytes](void* old) { other->deallocate(old, bytes, {}); }};
  }

  void copy_all(bool is_out) const {
    Backend& device = *memory->backend();
    std::size_t offset = 0;
    for (const Handle& tensor : tensors) {
      const std::size_t bytes = tensor.size();
      if (test_.tier == "file") {
        const auto at = static_cast<off_t>(offset);
        if ((is_out ? pwrite(descriptor_, *tensor, bytes, at) : pread(descriptor_, *tensor, bytes, at)) !=
            static_cast<ssize_t>(bytes))
          throw std::runtime_error("the file failed");
      } else if (is_out) {
        device.copy_between(*other_, {store_.get(), offset}, device, {*tensor}, bytes, {});
      } else {
        device.copy_between(device, {*tensor}, *other_, {store_.get(), offset}, bytes, {});
      }
      offset += bytes;
    }
    device.synchronize({});
  }

  SleepCase test_;
  std::shared_ptr<Backend> other_;
  std::shared_ptr<void> store_;
  int descriptor_ = -1;
};

/// An item is one mebibyte.
template <class Way>
void time_sleep(benchmark::State& state, const SleepCase& test, bool is_sleep) {
  Way model(test);
  model.leave();
  model.come_back();
  for ([[maybe_unused]] auto iteration : state) {
    if (!is_sleep) state.PauseTiming();
    model.leave();
    is_sleep ? state.PauseTiming() : state.ResumeTiming();
    model.come_back();
    if (is_sleep) state.ResumeTiming();
  }
  std::size_t bytes = 0;
  for (const std::size_t size : tensor_sizes()) bytes += size;
  count_items(state, bytes / 1_MiB);
}

}  // namespace

void register_sleep_suites() {
  std::vector<std::pair<const char*, const char*>> ways{{"host", "file"}, {"host", "pinned"}};
  try {
    static_cast<void>(make_backend("cuda"));
    ways.emplace_back("cuda", "pinned");
  } catch (const Error&) {
    // The device suites say why it is missing.
  }
  for (const auto& [backend, tier] : ways) {
    for (const bool keeps_space : {false, true}) {
      for (const bool is_sleep : {true, false}) {
        const SleepCase test{backend, tier, keeps_space};
        const std::string name = std::string(is_sleep ? "sleep/" : "wake/") + backend + " to " + tier +
                                 (keeps_space ? ", space kept" : "");
        add_benchmark(name + "/berth", time_sleep<Sleeping>, test, is_sleep);
        add_benchmark(name + "/plain", time_sleep<PlainCopy>, test, is_sleep);
      }
    }
  }
}

}  // namespace berth::bench
