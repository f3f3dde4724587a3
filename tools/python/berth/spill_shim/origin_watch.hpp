#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/record_function.h>

#include <bitset>
#include <string>
#include <string_view>
#include <vector>

#include "running_operator.hpp"

namespace berth::spill_shim {

/// Tells a recording which operator each thread is in, on any device, and what its tensors are to the model.
/// It draws the lines between the categories where PyTorch's profiler does.
class OriginWatch {
 public:
  /// With null it stops.
  static void set(const berth_torch_origin_calls* calls) {
    static at::CallbackHandle callback = 0;
    if (callback != 0) at::removeCallback(std::exchange(callback, 0));
    if (calls == nullptr) return;
    origins = calls;
    // The scope of backward functions would hold their arguments, which autograd then has to copy.
    callback = at::addGlobalCallback(
        at::RecordFunctionCallback(begin, end).needsInputs(true).scopes({at::RecordScope::FUNCTION}));
  }

  static void set_category(const c10::TensorImpl& tensor, berth_torch_category category) {
    if (const void* const block = block_of(tensor))
      origins->set_category(number_of(tensor.device()), block, category);
  }

 private:
  static constexpr std::string_view node_prefix = "autograd::engine::evaluate_function: ";

  static inline const berth_torch_origin_calls* origins = nullptr;
  static inline thread_local int depth = 0;  ///< Of operators.
  /// The name of the backward pass's node that the thread is in. It is that of a running `RecordFunction`.
  static inline thread_local const char* node = nullptr;

  struct NodeScope final : at::ObserverContext {
    const char* outer_node = node;
  };

  [[nodiscard]] static const void* block_of(const c10::TensorImpl& tensor) {
    c10::StorageImpl* const storage = storage_of(tensor);
    return storage != nullptr ? storage->_mutable_data_ptr_no_checks().get() : nullptr;
  }

  static std::unique_ptr<at::ObserverContext> begin(const at::RecordFunction& function) {
    const std::string_view name = function.name();
    if (function.isAsync()) return nullptr;
    if (depth == 0 && name.starts_with(node_prefix)) {
      auto scope = std::make_unique<NodeScope>();
      node = function.name() + node_prefix.size();
      return scope;
    }
    // One with no namespace is a program's own autograd function, whose lines of Python say more.
    if (depth == 0 && name.find("::") == std::string_view::npos) return nullptr;
    if (depth++ != 0) return nullptr;
    const char* const own_name = function.name() + (name.starts_with("aten::") ? 6 : 0);
    origins->begin_operator(node != nullptr ? node : own_name,
                            node != nullptr ? results_in_backward(function) : results_in_forward(function));
    return nullptr;
  }

  static void end(const at::RecordFunction& function, at::ObserverContext* scope) {
    if (scope != nullptr) {
      node = static_cast<NodeScope*>(scope)->outer_node;
    } else if (!function.isAsync() && depth != 0) {
      if (--depth == 0) origins->end_operator();
    }
  }

  /// A gradient is what autograd leaves with a parameter: the tensor that it was given, or a copy.
  [[nodiscard]] static berth_torch_category results_in_backward(const at::RecordFunction& function) {
    if (!std::string_view(node).ends_with("AccumulateGrad")) return BERTH_TORCH_OTHER;
    const std::string_view name = function.name();
    if ((name == "aten::detach" || name == "aten::add_") && function.inputs().front().isTensor())
      set_category(*function.inputs().front().unsafeToTensorImpl(), BERTH_TORCH_GRADIENT);
    return BERTH_TORCH_GRADIENT;
  }

  /// An activation comes from another, or from data and parameters together.
  [[nodiscard]] static berth_torch_category results_in_forward(const at::RecordFunction& function) {
    std::bitset<BERTH_TORCH_ACTIVATION + 1> has;
    const auto look_at = [&](const c10::IValue& value) {
      if (!value.isTensor() || !value.toTensor().defined()) return;
      const int category = category_of(value.toTensor());
      if (category != BERTH_TORCH_OTHER || !value.unsafeToTensorImpl()->is_wrapped_number())
        has.set(static_cast<std::size_t>(category));
    };
    for (const c10::IValue& value : function.inputs())
      value.isList() ? void(std::ranges::for_each(value.toListRef(), look_at)) : look_at(value);
    if (has[BERTH_TORCH_GRADIENT] || has[BERTH_TORCH_OPTIMIZER_STATE]) return BERTH_TORCH_OTHER;
    const bool is_one = has[BERTH_TORCH_ACTIVATION] || (has[BERTH_TORCH_PARAMETER] && has[BERTH_TORCH_OTHER]);
    return is_one ? BERTH_TORCH_ACTIVATION : BERTH_TORCH_OTHER;
  }

  /// It also notes a parameter, which may be frozen, or may be a plain tensor that is trained.
  [[nodiscard]] static int category_of(const at::Tensor& tensor) {
    c10::TensorImpl& own = *tensor.unsafeGetTensorImpl();
    const void* const block = block_of(own);
    if (block == nullptr) return BERTH_TORCH_OTHER;
    const int known = origins->category_of(number_of(tensor.device()), block);
    if (known == BERTH_TORCH_PARAMETER) return known;
    const bool is_trained =
        known == BERTH_TORCH_OTHER && own.requires_grad() && !tensor.is_view() && tensor.is_leaf();
    if (!is_trained && !origins->is_a_parameter(object_in(*own.pyobj_slot()))) return known;
    set_category(own, BERTH_TORCH_PARAMETER);
    return BERTH_TORCH_PARAMETER;
  }

  template <class Slot>
  [[nodiscard]] static void* object_in(Slot& slot) {
    if constexpr (requires { slot.load_pyobj(); }) {
      return slot.load_pyobj();
    } else {
      return slot._unchecked_untagged_pyobj();
    }
  }
};

}  // namespace berth::spill_shim
