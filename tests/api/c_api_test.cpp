#include <fstream>
#include <thread>

#include <berth/c_allocator.hpp>

#include "tests/support/helpers.hpp"
#include "tests/support/surroundings.hpp"
#include "tests/support/test_device.hpp"

namespace berth::testing {
namespace {

class CApi : public ::testing::Test {
 protected:
  void SetUp() override {
    ASSERT_EQ(berth_make_allocator("host", "compacting:capacity=1MiB", &memory), BERTH_OK);
  }
  void TearDown() override {
    EXPECT_EQ(stats().live_blocks, 0U);
    berth_allocator_release(memory);
  }

  [[nodiscard]] berth_stats stats() const {
    berth_stats found = BERTH_STRUCT(berth_stats);
    EXPECT_EQ(berth_get_stats(memory, &found), BERTH_OK);
    return found;
  }

  [[nodiscard]] berth_handle* handle_of(std::size_t bytes) const {
    berth_handle* handle = nullptr;
    EXPECT_EQ(berth_make_handle(memory, bytes, nullptr, &handle), BERTH_OK);
    return handle;
  }

  berth_allocator* memory = nullptr;
};

TEST_F(CApi, RawBlocksComeGrowAndGo) {
  berth_allocate_options options = BERTH_STRUCT(berth_allocate_options);
  options.alignment = 4_KiB;
  options.flags = BERTH_ZEROED;
  void* block = nullptr;
  ASSERT_EQ(berth_allocate(memory, 100, &options, &block), BERTH_OK);
  EXPECT_EQ(reinterpret_cast<std::uintptr_t>(block) % 4_KiB, 0U);
  ASSERT_EQ(berth_reallocate(memory, &block, 5000, &options), BERTH_OK);
  EXPECT_TRUE(is_all(*from_c(memory), {block}, 5000, 0));
  EXPECT_EQ(berth_reallocate(memory, &block, 2_MiB, nullptr), BERTH_OUT_OF_MEMORY);
  std::size_t bytes = 0;
  EXPECT_EQ(berth_size_of(memory, block, &bytes), BERTH_OK);
  EXPECT_EQ(bytes, 5000U);
  EXPECT_EQ(berth_record_stream(memory, block, BERTH_DEFAULT_STREAM), BERTH_OK);
  EXPECT_LE(berth_available(memory), 1_MiB - 5000);
  EXPECT_EQ(berth_live_bytes(memory), 5000U);
  EXPECT_EQ(berth_reserved_bytes(memory), stats().reserved_bytes);
  EXPECT_TRUE(berth_owns(memory, block));
  EXPECT_EQ(berth_deallocate(memory, block), BERTH_OK);
  EXPECT_FALSE(berth_owns(memory, block));
  EXPECT_EQ(berth_reset_peaks(memory), BERTH_OK);
  EXPECT_EQ(stats().peak_live_bytes, 0U);
}

TEST_F(CApi, APoolSleepsAndWakesAndABlockGrowsInPlace) {
  berth_allocator_release(memory);
  ASSERT_EQ(berth_make_allocator("host", "paged", &memory), BERTH_OK);
  berth_pool_scope* scope = nullptr;
  EXPECT_EQ(berth_enter_pool(memory, "weights", BERTH_KEEP_PAGES | BERTH_SHARE_PAGES, &scope),
            BERTH_INVALID_ARGUMENT);
  ASSERT_EQ(berth_enter_pool(memory, "weights", BERTH_KEEP_PAGES, &scope), BERTH_OK);
  void* const weights = berth_try_allocate(memory, 1000, nullptr);
  berth_leave_pool(scope);
  berth_allocate_options options = BERTH_STRUCT(berth_allocate_options);
  options.pool = "cache";
  options.reserve = 1_GiB;
  void* cache = berth_try_allocate(memory, 1000, &options);
  int is_resized = 0;
  EXPECT_EQ(berth_try_resize(memory, cache, 4_MiB, &is_resized), BERTH_OK);
  EXPECT_EQ(is_resized, 1);
  for (void* const block : {weights, cache}) fill(*from_c(memory), block, 1000, 1);

  const char* const name = "cache";
  berth_sleep_options sleep = BERTH_STRUCT(berth_sleep_options);
  sleep.flags = BERTH_DISCARD;
  std::size_t bytes = 0;
  EXPECT_EQ(berth_sleep(memory, &name, 1, &sleep, &bytes), BERTH_OK);
  EXPECT_EQ(bytes, 4_MiB);
  EXPECT_EQ(berth_sleep(memory, nullptr, 1, nullptr, nullptr), BERTH_INVALID_ARGUMENT);
  EXPECT_EQ(berth_sleep(memory, nullptr, 0, nullptr, nullptr), BERTH_OK);
  EXPECT_EQ(berth_reallocate(memory, &cache, 1, nullptr), BERTH_POOL_ASLEEP);
  berth_pool_stats pool = BERTH_STRUCT(berth_pool_stats);
  EXPECT_EQ(berth_get_pool_stats(memory, "weights", &pool), BERTH_OK);
  EXPECT_TRUE(pool.asleep == 1 && pool.keeps_pages == 1 && pool.live_bytes == 1000 &&
              pool.reserved_bytes == 0);

  EXPECT_EQ(berth_wake(memory, nullptr, 0, nullptr, &bytes), BERTH_OK);
  EXPECT_EQ(bytes, 6_MiB);
  EXPECT_TRUE(holds(*from_c(memory), weights, 1000, 1) && is_all(*from_c(memory), {cache}, 4_MiB, 0));
  for (void* const block : {weights, cache}) EXPECT_EQ(berth_deallocate(memory, block), BERTH_OK);
}

TEST_F(CApi, AFailureHasAStatusAndAMessageForItsThreadAlone) {
  void* block = this;
  EXPECT_EQ(berth_allocate(memory, 2_MiB, nullptr, &block), BERTH_OUT_OF_MEMORY);
  EXPECT_EQ(block, nullptr);
  std::thread([] {
    EXPECT_STREQ(berth_last_error(), "");
    berth_allocator* none = nullptr;
    EXPECT_EQ(berth_make_allocator("host", "cashing", &none), BERTH_UNKNOWN_POLICY);
    EXPECT_THAT(berth_last_error(), HasSubstr("Did you mean 'caching'?"));
  }).join();
  EXPECT_THAT(berth_last_error(), HasSubstr("asked for 2.00 MiB"));
  EXPECT_EQ(berth_try_allocate(memory, 2_MiB, nullptr), nullptr);
}

TEST_F(CApi, ABadFreeIsReturnedAndReported) {
  berth_status heard = BERTH_OK;
  const auto hear = [](void* context, berth_status status, const char*) {
    *static_cast<berth_status*>(context) = status;
  };
  ASSERT_EQ(berth_set_error_handler(memory, hear, &heard, nullptr), BERTH_OK);
  EXPECT_EQ(berth_deallocate(memory, &heard), BERTH_FOREIGN_POINTER);
  EXPECT_EQ(heard, BERTH_FOREIGN_POINTER);
  EXPECT_EQ(berth_deallocate(memory, nullptr), BERTH_OK);
}

TEST_F(CApi, NullArgumentsAreNamed) {
  void* block = nullptr;
  berth_allocator* none = nullptr;
  for (const berth_status status :
       {berth_allocate(nullptr, 1, nullptr, &block), berth_allocate(memory, 1, nullptr, nullptr),
        berth_make_handle(memory, 1, nullptr, nullptr), berth_make_allocator(nullptr, "caching", &none),
        berth_get_stats(memory, nullptr), berth_deallocate(nullptr, &block), berth_load_plugin(nullptr),
        berth_handle_pin(nullptr, nullptr, BERTH_READ, nullptr),
        berth_copy(nullptr, nullptr, 1, nullptr, nullptr)}) {
    EXPECT_EQ(status, BERTH_INVALID_ARGUMENT);
  }
}

TEST_F(CApi, AStructOfAnEarlierOrALaterReleaseWorks) {
  berth_handle* const handle = handle_of(100);
  berth_stats earlier{};
  earlier.struct_size = offsetof(berth_stats, reserved_bytes);
  EXPECT_EQ(berth_get_stats(memory, &earlier), BERTH_OK);
  EXPECT_EQ(earlier.live_bytes, 100U);
  EXPECT_EQ(earlier.reserved_bytes, 0U);
  berth_handle_free(handle);

  struct {
    berth_allocate_options known{
        sizeof(berth_allocate_options) + sizeof(std::uint64_t), 0, nullptr, 0, nullptr, 0, 0};
    std::uint64_t added = 0;
  } later;
  void* block = nullptr;
  EXPECT_EQ(berth_allocate(memory, 1, &later.known, &block), BERTH_OK);
  EXPECT_EQ(berth_deallocate(memory, block), BERTH_OK);
  later.added = 1;
  EXPECT_EQ(berth_allocate(memory, 1, &later.known, &block), BERTH_UNSUPPORTED);
  later.known.struct_size = 0;
  EXPECT_EQ(berth_allocate(memory, 1, &later.known, &block), BERTH_INVALID_ARGUMENT);
}

TEST_F(CApi, APinHoldsABlockStillAndAReferenceFollowsIt) {
  berth_handle* const gap = handle_of(100_KiB);
  berth_handle* handle = handle_of(100_KiB);
  berth_reference* reference = nullptr;
  ASSERT_EQ(berth_make_reference(handle, &reference), BERTH_OK);
  berth_handle_free(gap);

  berth_pin pin = BERTH_STRUCT(berth_pin);
  ASSERT_EQ(berth_handle_try_pin(handle, nullptr, BERTH_READ_WRITE, &pin), BERTH_OK);
  fill(*from_c(memory), pin.address, pin.size, 1);
  EXPECT_EQ(berth_handle_pin(handle, nullptr, BERTH_READ, &pin), BERTH_INVALID_ARGUMENT);
  void* block = nullptr;
  EXPECT_EQ(berth_unbind(memory, &handle, &block), BERTH_BLOCK_PINNED);
  berth_rebalance_result result = BERTH_STRUCT(berth_rebalance_result);
  EXPECT_EQ(berth_rebalance(memory, nullptr, &result), BERTH_OK);
  EXPECT_EQ(result.skipped_pinned, 1U);
  berth_unpin(&pin);
  EXPECT_EQ(berth_rebalance(memory, nullptr, &result), BERTH_OK);
  EXPECT_EQ(result.moved_bytes, 100_KiB);

  ASSERT_EQ(berth_reference_pin(reference, nullptr, BERTH_READ, &pin), BERTH_OK);
  std::size_t offset = 1;
  EXPECT_EQ(berth_pin_region(&pin, &block, &offset), BERTH_OK);
  EXPECT_EQ(offset, 0U);
  berth_handle_free(handle);
  EXPECT_TRUE(berth_reference_expired(reference));
  EXPECT_TRUE(holds(*from_c(memory), pin.address, 100_KiB, 1));
  berth_unpin(&pin);
  berth_reference_free(reference);
}

TEST_F(CApi, BlocksBindUnbindAndCopy) {
  void* block = berth_try_allocate(memory, 1000, nullptr);
  fill(*from_c(memory), block, 1000, 1);
  berth_handle* handle = nullptr;
  ASSERT_EQ(berth_bind(memory, block, &handle), BERTH_OK);
  EXPECT_TRUE(berth_is_bound(memory, handle) && berth_is_bound_at(memory, block, handle));
  EXPECT_EQ(berth_bind(memory, block, &handle), BERTH_HANDLE_NOT_EMPTY);
  berth_handle* copy = nullptr;
  EXPECT_EQ(berth_bind(memory, block, &copy), BERTH_ALREADY_BOUND);
  ASSERT_EQ(berth_handle_deep_copy(handle, nullptr, &copy), BERTH_OK);
  EXPECT_EQ(berth_handle_size(copy), 1000U);
  EXPECT_EQ(berth_unbind_and_deallocate(memory, &handle), BERTH_OK);
  EXPECT_EQ(berth_unbind(memory, &copy, &block), BERTH_OK);
  EXPECT_TRUE(handle == nullptr && copy == nullptr);
  EXPECT_TRUE(holds(*from_c(memory), block, 1000, 1));
  EXPECT_EQ(berth_deallocate(memory, block), BERTH_OK);
}

TEST_F(CApi, BytesGoToADeviceAndComeBack) {
  BERTH_SKIP_WITHOUT("opencl");
  berth_allocator* device = nullptr;
  ASSERT_EQ(berth_make_allocator("opencl", "caching", &device), BERTH_OK);
  berth_backend_traits traits = BERTH_STRUCT(berth_backend_traits);
  EXPECT_EQ(berth_get_backend_traits(device, &traits), BERTH_OK);
  EXPECT_STREQ(traits.kind, "opencl");
  berth_handle* handle = handle_of(100);
  ASSERT_EQ(berth_handle_migrate(&handle, device, nullptr), BERTH_OK);

  const std::string text = "there and back";
  berth_span to = BERTH_STRUCT(berth_span);
  berth_span from = BERTH_STRUCT(berth_span);
  to.handle = handle;
  to.offset = 10;
  from.memory = text.c_str();
  EXPECT_EQ(berth_copy(&to, &from, 91, nullptr, nullptr), BERTH_INVALID_ARGUMENT);
  berth_completion* completion = nullptr;
  ASSERT_EQ(berth_copy(&to, &from, text.size() + 1, nullptr, &completion), BERTH_OK);
  EXPECT_EQ(berth_completion_hold_back(completion, nullptr), BERTH_OK);
  EXPECT_EQ(berth_completion_wait(completion), BERTH_OK);
  int is_done = 0;
  EXPECT_EQ(berth_completion_is_done(completion, &is_done), BERTH_OK);
  EXPECT_TRUE(is_done);
  berth_completion_free(completion);

  ASSERT_EQ(berth_handle_migrate(&handle, memory, nullptr), BERTH_OK);
  EXPECT_EQ(berth_synchronize(device, nullptr), BERTH_OK);
  std::size_t released = 0;
  EXPECT_EQ(berth_trim(device, 0, &released), BERTH_OK);
  EXPECT_GT(released, 0U);
  berth_allocator_release(device);
  void* address = nullptr;
  ASSERT_EQ(berth_handle_address(handle, &address), BERTH_OK);
  EXPECT_EQ(static_cast<const char*>(address) + 10, text);
  berth_handle_free(handle);
}

TEST_F(CApi, CallbacksMakeRoomAndHearEvents) {
  std::vector<std::uint32_t> kinds;
  const auto observe = [](void* context, const berth_event* event) {
    static_cast<std::vector<std::uint32_t>*>(context)->push_back(event->kind);
  };
  const auto relieve = [](void* context, const berth_pressure* pressure) -> int {
    berth_handle_free(std::exchange(*static_cast<berth_handle**>(context), nullptr));
    return pressure->earlier_calls == 0 ? 1 : 0;
  };
  berth_handle* spare = handle_of(1_MiB);
  ASSERT_EQ(berth_add_observer(memory, observe, &kinds, nullptr), BERTH_OK);
  ASSERT_EQ(berth_set_pressure_callback(memory, relieve, &spare, nullptr), BERTH_OK);
  berth_handle* const handle = handle_of(1_MiB);
  EXPECT_EQ(berth_try_allocate(memory, 1, nullptr), nullptr);
  ASSERT_EQ(berth_remove_observer(memory, observe, &kinds), BERTH_OK);
  berth_handle_free(handle);
  EXPECT_THAT(kinds, ElementsAre(BERTH_EVENT_FREE, BERTH_EVENT_ALLOCATE, BERTH_EVENT_OUT_OF_MEMORY));
}

TEST_F(CApi, AContextIsReleasedOnceWhenItsCallbackIsGone) {
  int releases = 0;
  const berth_context_release count = [](void* context) { ++*static_cast<int*>(context); };
  const berth_observer observe = [](void* /*context*/, const berth_event* /*event*/) {};
  ASSERT_EQ(berth_add_observer(memory, observe, &releases, count), BERTH_OK);
  ASSERT_EQ(berth_set_error_handler(
                memory, [](void*, berth_status, const char*) {}, &releases, count),
            BERTH_OK);
  ASSERT_EQ(berth_set_pressure_callback(
                memory, [](void*, const berth_pressure*) { return 0; }, &releases, count),
            BERTH_OK);
  EXPECT_EQ(releases, 0);
  berth_remove_observer(memory, observe, &releases);
  berth_set_error_handler(memory, nullptr, nullptr, nullptr);
  berth_set_pressure_callback(memory, nullptr, nullptr, nullptr);
  EXPECT_EQ(releases, 3);
  EXPECT_EQ(berth_add_observer(nullptr, observe, &releases, count), BERTH_INVALID_ARGUMENT);
  EXPECT_EQ(releases, 4);
}

TEST_F(CApi, TwoReferencesToOneAllocatorAreEqual) {
  berth_allocator* const second = to_c(from_c(memory));
  EXPECT_TRUE(berth_allocator_equal(memory, second));
  EXPECT_FALSE(berth_allocator_equal(memory, nullptr));
  berth_allocator_release(second);
}

TEST_F(CApi, NoExceptionCrossesIt) {
  from_c(memory)->set_pressure_callback([](const Pressure&) -> bool { throw std::logic_error("from C++"); });
  berth_handle* const full = handle_of(1_MiB);
  void* block = nullptr;
  EXPECT_NE(berth_allocate(memory, 1, nullptr, &block), BERTH_OK);
  EXPECT_THAT(berth_last_error(), HasSubstr("from C++"));
  berth_handle_free(full);
}

TEST_F(CApi, ARegionIsGivenBackAfterItsLastHandle) {
  std::vector<std::byte> bytes(4_KiB);
  int deletions = 0;
  const berth_region region{sizeof region, bytes.data(),
                            bytes.size(),  [](void* context, void*) { ++*static_cast<int*>(context); },
                            &deletions,    0};
  berth_allocator* arena = nullptr;
  EXPECT_EQ(berth_make_allocator_on_region(&region, "cashing", &arena), BERTH_UNKNOWN_POLICY);
  ASSERT_EQ(berth_make_allocator_on_region(&region, "arena", &arena), BERTH_OK);
  berth_handle* handle = nullptr;
  ASSERT_EQ(berth_make_handle(arena, 100, nullptr, &handle), BERTH_OK);
  berth_allocator_release(berth_allocator_retain(arena));
  berth_allocator_release(arena);
  EXPECT_EQ(deletions, 0);
  berth_handle_free(handle);
  EXPECT_EQ(deletions, 1);
}

TEST_F(CApi, DefaultsAndSnapshotsAreThoseOfCpp) {
  ASSERT_EQ(berth_set_default_allocator("host", memory), BERTH_OK);
  berth_allocator* found = nullptr;
  ASSERT_EQ(berth_default_allocator("host", &found), BERTH_OK);
  EXPECT_EQ(from_c(found), from_c(memory));
  char* text = nullptr;
  ASSERT_EQ(berth_snapshot_text(found, &text), BERTH_OK);
  EXPECT_EQ(text, to_string(default_allocator()->snapshot()));
  berth_text_free(text);
  ASSERT_EQ(berth_snapshot_json(found, &text), BERTH_OK);
  EXPECT_EQ(text, to_json(default_allocator()->snapshot()));
  berth_text_free(text);
  berth_allocator_release(found);
  EXPECT_EQ(berth_set_default_allocator("host", nullptr), BERTH_OK);
  EXPECT_EQ(berth_version(), version());
}

TEST(CStatuses, AreTheErrorCodesByNameAndNumber) {
  std::ifstream file(BERTH_SOURCE_DIR "/api/abi/include/berth/berth.h");
  const std::string header(std::istreambuf_iterator<char>(file), {});
  std::size_t known = 0;
  for (berth_status status = 1; status < 200; ++status) {
    std::string name = berth_status_name(status);
    if (name == berth_status_name(-2)) continue;
    ++known;
    EXPECT_EQ(name, to_string(static_cast<ErrorCode>(status)));
    for (char& letter : name) letter = static_cast<char>(std::toupper(letter));
    EXPECT_NE(header.find("BERTH_" + name + " = " + std::to_string(status) + ","), std::string::npos) << name;
  }
  EXPECT_GT(known, 30U);
}

}  // namespace
}  // namespace berth::testing
