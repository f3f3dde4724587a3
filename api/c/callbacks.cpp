#include "api/c/boundary.hpp"
#include "core/internal/allocator_access.hpp"

namespace berth::detail::c {
namespace {

using Context = std::shared_ptr<void>;

/// `release` is called even if this throws.
Context own(void* context, berth_context_release release) {
  return {context, release != nullptr ? release : [](void* /*borrowed*/) {}};
}

class CObserver final : public Observer {
 public:
  CObserver(berth_observer function, Context context) noexcept
      : function_(function), context_(std::move(context)) {}

  [[nodiscard]] bool is(berth_observer function, void* context) const noexcept {
    return function_ == function && context_.get() == context;
  }

  void on_allocate(const BlockEvent& event) override { pass(BERTH_EVENT_ALLOCATE, event); }
  void on_free(const BlockEvent& event) override { pass(BERTH_EVENT_FREE, event); }
  void on_move(const BlockEvent& event) override { pass(BERTH_EVENT_MOVE, event); }
  void on_out_of_memory(const OutOfMemory& failure) override {
    const Shortage& shortage = failure.shortage();
    pass(BERTH_EVENT_OUT_OF_MEMORY,
         {.bytes = shortage.requested_bytes,
          .live_bytes = shortage.live_bytes,
          .reserved_bytes = shortage.reserved_bytes},
         failure.what());
  }

 private:
  void pass(std::uint32_t kind, const BlockEvent& event, const char* message = nullptr) const {
    const berth_event told{sizeof(berth_event),
                           kind,
                           event.block,
                           event.address,
                           event.bytes,
                           event.old_address,
                           event.stream.native(),
                           event.live_bytes,
                           event.reserved_bytes,
                           event.sequence,
                           message,
                           event.user_word};
    function_(context_.get(), &told);
  }

  berth_observer function_;
  Context context_;
};

/// The one that stands for this function and context, or null.
std::shared_ptr<Observer> find_observer(const AllocatorInterface& memory, berth_observer function,
                                        void* context) {
  for (const std::shared_ptr<Observer>& observer : observers_of(memory)) {
    const auto* const found = dynamic_cast<const CObserver*>(observer.get());
    if (found != nullptr && found->is(function, context)) return observer;
  }
  return nullptr;
}

}  // namespace

BERTH_BEGIN_API
extern "C" {

berth_status berth_set_pressure_callback(berth_allocator* allocator, berth_pressure_callback callback,
                                         void* context, berth_context_release release) {
  return guarded([&] {
    const auto pass = [callback, owned = own(context, release)](const Pressure& pressure) {
      const berth_pressure told{sizeof(berth_pressure), pressure.requested_bytes, pressure.stream.native(),
                                pressure.earlier_calls};
      return callback(owned.get(), &told) != 0;
    };
    memory_of(allocator).set_pressure_callback(callback != nullptr ? pass : PressureCallback());
  });
}

berth_status berth_set_error_handler(berth_allocator* allocator, berth_error_handler handler, void* context,
                                     berth_context_release release) {
  return guarded([&] {
    const auto pass = [handler, owned = own(context, release)](const Error& error) {
      handler(owned.get(), static_cast<berth_status>(error.code()), error.what());
    };
    memory_of(allocator).set_error_handler(handler != nullptr ? pass : ErrorHandler());
  });
}

berth_status berth_add_observer(berth_allocator* allocator, berth_observer observer, void* context,
                                berth_context_release release) {
  return guarded([&] {
    const Context owned = own(context, release);
    AllocatorInterface& memory = memory_of(allocator);
    if (observer == nullptr) throw_null("observer");
    if (find_observer(memory, observer, context) == nullptr)
      memory.add_observer(std::make_shared<CObserver>(observer, owned));
  });
}

berth_status berth_remove_observer(berth_allocator* allocator, berth_observer observer, void* context) {
  return guarded([&] {
    AllocatorInterface& memory = memory_of(allocator);
    memory.remove_observer(find_observer(memory, observer, context));
  });
}

}  // extern "C"
BERTH_END_API
}  // namespace berth::detail::c
