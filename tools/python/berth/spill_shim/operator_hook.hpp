#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

#include "running_operator.hpp"

namespace berth::spill_shim {

/// Stands just before one operator's real kernel, on every thread. Unlike a profiler's callback it can throw,
/// and unlike a dispatch mode it is below all that decides which kernel runs, and so changes no result.
class OperatorHook final : public c10::OperatorKernel {
 public:
  /// Hooks each operator that touches its arguments' bytes, and has no hook yet.
  static void install_all() {
    c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
    // Never destroyed: operators run during exit.
    static auto* const registrations = new std::vector<c10::RegistrationHandleRAII>;
    for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
      const std::optional<c10::OperatorHandle> op = dispatcher.findSchema(name);
      if (!op || !needs_one(*op)) continue;
      auto kernel = c10::KernelFunction::makeFromBoxedFunctor(std::make_unique<OperatorHook>(op->schema()));
      registrations->push_back(
          dispatcher.registerImpl(name, key, std::move(kernel), std::nullopt, nullptr, "Berth"));
    }
  }

  explicit OperatorHook(const c10::FunctionSchema& schema)
      : name_(schema.name()),
        results_(schema.returns().size()),
        takes_lists_(
            starts_with({"aten::_foreach_", "aten::_fused_ada", "aten::_fused_sgd", "aten::_amp_foreach"}) &&
            results_ <= 1),
        takes_only_shapes_(name_.ends_with("_like")),
        passes_names_on_(takes_lists_ || makes_optimizer_state(name_)) {
    // The norms write their running statistics without saying so, and so may anyone's own operator.
    for (const c10::Argument& argument : schema.arguments()) {
      const bool says_so = argument.alias_info() != nullptr && argument.alias_info()->isWrite();
      const bool may_write = says_so || argument.name().starts_with("running_") || !starts_with({"aten::"});
      arguments_.push_back({says_so, may_write, argument.name() == "scalars"});
    }
  }

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack) const {
    keys = keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, key);
    const bool has_named = passes_names_on_ && has_named_argument(*stack);
    // On a GPU one call for a whole list is much faster, and on the host it is a loop anyway.
    const bool is_on_host = keys.highestBackendKey() == c10::BackendComponent::CPUBit;
    if (takes_lists_ && (has_named || is_on_host) && length_of_lists(*stack) > 1)
      return call_for_each_element(op, keys, *stack, has_named);
    call(op, keys, *stack, has_named);
  }

 private:
  struct Argument {
    bool writes;
    bool may_write;
    bool has_a_scalar_for_each_tensor;
  };

  static constexpr c10::DispatchKey key = c10::DispatchKey::BackendSelect;

  [[nodiscard]] static bool makes_optimizer_state(std::string_view name) {
    return name == "aten::zeros_like" || name == "aten::full_like" || name == "aten::clone";
  }

  [[nodiscard]] static bool needs_one(const c10::OperatorHandle& op) {
    const c10::FunctionSchema& schema = op.schema();
    const std::string_view name = std::string_view(schema.name()).substr(schema.name().find("::") + 2);
    const auto has_tensors = [](const c10::Argument& argument) {
      return argument.type()->str().find("Tensor") != std::string::npos;
    };
    const auto is_a_view = [](const c10::Argument& result) {
      return result.alias_info() != nullptr && !result.alias_info()->isWrite();
    };
    const bool is_composed = op.hasKernelForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd) &&
                             !op.hasKernelForDispatchKey(c10::DispatchKey::CPU) &&
                             !op.hasKernelForDispatchKey(c10::DispatchKey::CUDA);
    const bool takes_only_shapes = name.ends_with("_like") || name.starts_with("new_") ||
                                   name.starts_with("is_") || name == "_unsafe_view" ||
                                   name == "record_stream" ||
                                   (op.hasTag(at::Tag::inplace_view) && !name.starts_with("resize"));
    return !op.hasKernelForDispatchKey(key) && !is_composed &&
           std::ranges::any_of(schema.arguments(), has_tensors) &&
           std::ranges::none_of(schema.returns(), is_a_view) &&
           (!takes_only_shapes || makes_optimizer_state(schema.name()));
  }

  [[nodiscard]] bool starts_with(std::initializer_list<std::string_view> beginnings) const {
    return std::ranges::any_of(beginnings, [&](std::string_view one) { return name_.starts_with(one); });
  }

  template <class Visitor>
  static void for_each_tensor(const c10::IValue& value, const Visitor& visit) {
    const auto visit_one = [&](const c10::IValue& one) {
      if (one.isTensor() && one.toTensor().defined()) visit(*one.unsafeToTensorImpl());
    };
    value.isList() ? void(std::ranges::for_each(value.toListRef(), visit_one)) : visit_one(value);
  }

  [[nodiscard]] c10::ArrayRef<c10::IValue> arguments_on(const torch::jit::Stack& stack) const {
    return torch::jit::last(stack, arguments_.size());
  }

  [[nodiscard]] bool has_named_argument(const torch::jit::Stack& stack) const {
    if (!NamedStorage::has_any()) return false;
    bool has_one = false;
    for (const c10::IValue& value : arguments_on(stack)) {
      for_each_tensor(value, [&](const c10::TensorImpl& tensor) {
        c10::StorageImpl* const storage = storage_of(tensor);
        has_one = has_one || (storage != nullptr && NamedStorage::of(*storage) != nullptr);
      });
    }
    return has_one;
  }

  void call(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack& stack,
            bool names_results) const {
    RunningOperator running(name_.c_str());
    const c10::ArrayRef<c10::IValue> values = arguments_on(stack);
    for (std::size_t index = 0; index < values.size() && !takes_only_shapes_; ++index) {
      const Argument& argument = arguments_[index];
      for_each_tensor(values[index], [&](const c10::TensorImpl& tensor) {
        running.add(tensor, argument.writes, argument.may_write);
      });
    }
    running.fetch();
    op.redispatchBoxed(keys, &stack);
    running.end();
    if (!names_results || results_ == 0) return;
    for_each_tensor(stack.back(), [](const c10::TensorImpl& tensor) {
      if (c10::StorageImpl* const storage = storage_of(tensor)) NamedStorage::name(*storage);
    });
  }

  /// 0 unless all that are not empty have the same. PyTorch is left to say what is wrong with the others.
  [[nodiscard]] std::size_t length_of_lists(const torch::jit::Stack& stack) const {
    const c10::ArrayRef<c10::IValue> values = arguments_on(stack);
    const std::size_t length = values.front().isList() ? values.front().toListRef().size() : 0;
    const auto fits = [&](const c10::IValue& value) {
      return !value.isList() || value.toListRef().empty() || value.toListRef().size() == length;
    };
    return std::ranges::all_of(values, fits) ? length : 0;
  }

  /// An optimizer's lists hold the whole model, but each element needs only its own.
  void call_for_each_element(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                             torch::jit::Stack& stack, bool names_results) const {
    const std::size_t length = length_of_lists(stack);
    const std::vector<c10::IValue> values = torch::jit::pop(stack, arguments_.size());
    c10::List<at::Tensor> results;
    for (std::size_t element = 0; element < length; ++element) {
      for (std::size_t index = 0; index < values.size(); ++index)
        stack.push_back(part_of(values[index], arguments_[index], element));
      call(op, keys, stack, names_results);
      if (results_ != 0) results.append(torch::jit::pop(stack).toTensorList());
    }
    if (results_ != 0) stack.emplace_back(std::move(results));
  }

  [[nodiscard]] static c10::IValue part_of(const c10::IValue& value, const Argument& argument,
                                           std::size_t element) {
    if (value.isTensor() && argument.has_a_scalar_for_each_tensor)
      return value.toTensor().narrow(0, static_cast<std::int64_t>(element), 1);
    if (!value.isList() || value.toListRef().empty()) return value;
    c10::impl::GenericList one(value.toList().elementType());
    one.push_back(value.toListRef()[element]);
    return one;
  }

  std::string name_;
  std::vector<Argument> arguments_;
  std::size_t results_;
  bool takes_lists_;
  bool takes_only_shapes_;
  bool passes_names_on_;  ///< An optimizer makes its state with it, which is to spill as the weights do.
};

}  // namespace berth::spill_shim
