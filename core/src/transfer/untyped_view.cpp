#include <new>

#include <berth/copy.hpp>
#include <berth/detail/untyped_buffer.hpp>

#include "core/src/transfer/route.hpp"

namespace berth::detail {

class UntypedView::Ending {
 public:
  /// Hears of a failure, and keeps the buffer's backend alive.
  std::shared_ptr<AllocatorInterface> allocator;
  std::function<void()> finish;
  bool is_in_place = true;  ///< Whether the buffer's own elements may be used meanwhile.
  std::shared_ptr<void> host_copy;
  Pin device_copy;
};

/// Opens one view, by the cheapest means that works.
class Viewer {
 public:
  Viewer(const UntypedBuffer& buffer, const std::shared_ptr<AllocatorInterface>& where, Stream stream,
         Access access, bool after_all_uses = true)
      : buffer_(buffer), where_(where), stream_(stream), access_(access), operand_(buffer.operand()) {
    operand_.after_all_uses = after_all_uses;
  }

  [[nodiscard]] UntypedView open(std::size_t alignment) {
    if (operand_.bytes == 0) return {};
    const bool is_for_host = where_ == nullptr || is_ordinary_host(*where_->backend());
    if (!(is_for_host ? show_to_host() : show_to_device())) show_copy(alignment);
    if (is_for_host) {
      view_.operand_ = {.location = {view_.address_}, .bytes = operand_.bytes};
    } else {
      view_.is_pointer_ = where_->backend()->traits().addressable;
      view_.is_on_host_ = view_.is_pointer_ && device_of(view_.operand_)->traits().host_accessible;
    }
    return std::move(view_);
  }

 private:
  [[nodiscard]] bool show_to_host() {
    Backend* const device = device_of(operand_);
    if (device != nullptr && !device->traits().host_accessible && !device->traits().has(Feature::map))
      return false;
    HeldOperand held(operand_, std::nullopt, access_);
    view_.hold_ = held.take_hold();
    if (held.is_host_accessible()) {
      view_.address_ = held.settle();
      return true;
    }
    void* const block = held.location().segment;
    // All that can fail comes before the mapping, which must not be left open.
    const auto mapped = std::make_shared<void*>();
    UntypedView::Ending& ending = add_ending();
    ending.is_in_place = false;
    ending.finish = [device, block, mapped] {
      if (*mapped != nullptr) device->unmap(block, *mapped, {});
    };
    view_.address_ = *mapped = device->map(block, operand_.bytes, access_, {});
    return true;
  }

  [[nodiscard]] bool show_to_device() {
    Backend* const device = device_of(operand_);
    const Reach reach = device != nullptr ? where_->backend()->reach(*device) : Reach();
    if (!reach.kernels) return false;
    HeldOperand held(operand_, reach.streams ? std::optional(stream_) : std::nullopt, access_);
    view_.hold_ = held.take_hold();
    view_.address_ = held.location().segment;
    view_.operand_ = operand_;
    view_.operand_.after_all_uses = false;
    if (reach.streams) return true;
    where_->backend()->follow(stream_, *device, {});
    add_ending().finish = [device, user = where_->backend(), stream = lasting_stream()] {
      device->follow({}, *user, stream);
    };
    return true;
  }

  void show_copy(std::size_t alignment) {
    UntypedView::Ending& ending = add_ending();
    ending.is_in_place = false;
    Operand copy;
    if (where_ != nullptr) {
      ending.device_copy = where_->make_handle(operand_.bytes, {alignment, stream_}).pin(stream_);
      view_.address_ = ending.device_copy.get();
      view_.operand_ = copy = Operand::of(ending.device_copy);
      copy.stream = lasting_stream();
    } else {
      const std::align_val_t aligned{alignment};
      ending.host_copy = {::operator new(operand_.bytes, aligned),
                          [aligned](void* bytes) { ::operator delete(bytes, aligned); }};
      view_.address_ = copy.location.segment = ending.host_copy.get();
    }
    view_.is_copy_ = true;
    copy_bytes(copy, operand_, operand_.bytes);
    if (access_ == Access::read) return;
    view_.hold_ = HeldOperand(operand_, std::nullopt).take_hold();
    ending.finish = [copy, original = operand_] {
      copy_elements(original, copy, original.bytes, {}, {}).wait();
    };
  }

  /// The view may end on another thread.
  [[nodiscard]] Stream lasting_stream() const { return where_->backend()->resolve(stream_).stream; }

  UntypedView::Ending& add_ending() {
    view_.ending_ = std::make_shared<UntypedView::Ending>();
    view_.ending_->allocator = buffer_.allocator() != nullptr ? buffer_.allocator() : where_;
    return *view_.ending_;
  }

  const UntypedBuffer& buffer_;
  const std::shared_ptr<AllocatorInterface>& where_;
  Stream stream_;
  Access access_;
  Operand operand_;
  UntypedView view_;
};

UntypedView UntypedBuffer::pin(Stream stream) const {
  // On the host there is no stream to come after a running copy.
  return Viewer(*this, allocator_, stream, Access::read_write, device_of(operand()) == nullptr).open(1);
}

UntypedView UntypedBuffer::view(const std::shared_ptr<AllocatorInterface>& where, Stream stream,
                                std::size_t alignment) const {
  return Viewer(*this, where, stream, Access::read).open(alignment);
}

UntypedView UntypedBuffer::edit(const std::shared_ptr<AllocatorInterface>& where, Stream stream,
                                std::size_t alignment) {
  UntypedView view = Viewer(*this, where, stream, Access::read_write).open(alignment);
  if (view.ending_ != nullptr && !view.ending_->is_in_place) edit_ = view.ending_;
  return view;
}

UntypedView::UntypedView() noexcept = default;

UntypedView::UntypedView(UntypedView&& other) noexcept { swap(other); }

UntypedView& UntypedView::operator=(UntypedView&& other) noexcept {
  UntypedView(std::move(other)).swap(*this);
  return *this;
}

UntypedView::~UntypedView() {
  if (ending_ == nullptr || !ending_->finish) return;
  try {
    ending_->finish();
  } catch (...) {
    report_current_exception(*ending_->allocator);
  }
}

void UntypedView::close() {
  if (ending_ != nullptr && ending_->finish) ending_->finish();
  ending_.reset();
  *this = {};
}

void* UntypedView::refuse_access() {
  throw Error(ErrorCode::unsupported,
              "this view is for a device, and the host cannot touch it: pass get() to a kernel, or take "
              "view() or edit() with no arguments");
}

void UntypedView::swap(UntypedView& other) noexcept {
  std::swap(address_, other.address_);
  std::swap(operand_, other.operand_);
  std::swap(is_copy_, other.is_copy_);
  std::swap(is_pointer_, other.is_pointer_);
  std::swap(is_on_host_, other.is_on_host_);
  std::swap(hold_, other.hold_);
  std::swap(ending_, other.ending_);
}

}  // namespace berth::detail
