#include "api/check/fault.hpp"

#include <concepts>
#include <utility>

#include <berth/error.hpp>

namespace berth::detail {
namespace {

constinit thread_local Fault* armed_fault = nullptr;
constinit thread_local unsigned backend_depth = 0;

bool is_armed_for(std::same_as<Fault::Kind> auto... kinds) noexcept {
  return armed_fault != nullptr && ((armed_fault->kind() == kinds) || ...);
}

}  // namespace

Fault::Armed::Armed(Fault* fault) noexcept : fault_(fault), outer_(std::exchange(armed_fault, fault)) {}

Fault::Armed::~Armed() {
  if (fault_ != nullptr) fault_->is_lasting_ = false;
  armed_fault = outer_;
}

Fault::InBackend::InBackend() noexcept { ++backend_depth; }
Fault::InBackend::~InBackend() { --backend_depth; }

void Fault::strike_backend(std::string_view call) {
  if (is_armed_for(Kind::backend_once, Kind::backend_lasting) && armed_fault->strikes(call))
    throw Error(ErrorCode::backend_failure, std::string(planned_failure).append(call));
  if (plans_a_loss() && armed_fault->strikes(call))
    throw Error(ErrorCode::device_lost, "a planned loss of the device in " + std::string(call));
}

bool Fault::plans_a_loss() noexcept { return is_armed_for(Kind::device_lost); }

bool Fault::strikes_segment() noexcept {
  return is_armed_for(Kind::refusal) && armed_fault->strikes("allocate");
}

bool Fault::strikes_heap(bool is_own_code) noexcept {
  return is_armed_for(Kind::heap_once, Kind::heap_lasting) && (is_own_code || backend_depth == 0) &&
         armed_fault->strikes("new");
}

bool Fault::strikes(std::string_view call) noexcept {
  if (calls_++ == position_) {
    struck_call_ = call;
    is_lasting_ = kind_ == Kind::backend_lasting || kind_ == Kind::heap_lasting;
  } else if (!(is_lasting_ && call == struck_call_) && !(kind_ == Kind::device_lost && strikes_ != 0)) {
    return false;
  }
  ++strikes_;
  return true;
}

std::string Fault::describe() const {
  const char* effect = strikes_ == 1 ? "fails once" : "keeps failing";
  if (kind_ == Kind::refusal) effect = "finds no memory";
  if (kind_ == Kind::device_lost) effect = "loses the device";
  return (kind_ >= Kind::heap_once ? "heap call " : "backend call ") + std::to_string(position_ + 1) + " (" +
         std::string(struck_call_) + ") " + effect;
}

}  // namespace berth::detail
