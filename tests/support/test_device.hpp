#pragma once

#include <memory>
#include <string>
#include <vector>

#include <berth/backend.hpp>

#include "tests/cuda/stand_in/controls.hpp"
#include "tests/opencl/strict_layer.hpp"

namespace berth::testing {

/// The streams of any asynchronous backend, as a program would make them. Those that are left end with this.
class TestDevice {
 public:
  /// Null for a synchronous backend.
  [[nodiscard]] static std::unique_ptr<TestDevice> of(const std::shared_ptr<Backend>& backend);

  TestDevice() = default;
  TestDevice(const TestDevice&) = delete;
  TestDevice& operator=(const TestDevice&) = delete;
  virtual ~TestDevice() = default;

  /// One that no other stream waits for by itself.
  [[nodiscard]] virtual Stream create_stream() = 0;
  /// Its work still runs.
  virtual void destroy_stream(Stream stream) = 0;
  /// Holds the stream's later work back for some milliseconds, so that a missing fence shows on a real
  /// driver. No test needs this to pass.
  virtual void delay(Stream stream) = 0;
};

[[nodiscard]] std::unique_ptr<TestDevice> make_cuda_test_device(const Backend& backend);
[[nodiscard]] std::unique_ptr<TestDevice> make_opencl_test_device(const Backend& backend);

/// Whether `BERTH_REQUIRED_BACKENDS`, a list with spaces, has this spec.
[[nodiscard]] bool is_required(const std::string& spec);
/// Why this machine cannot make the backend, or nothing if it can. If it is required, that fails the test.
[[nodiscard]] std::string why_missing(const std::string& spec);

/// Null unless the CUDA driver is the stand-in.
[[nodiscard]] const stand_in::Controls* stand_in_driver();
/// Null unless the OpenCL loader has loaded it.
[[nodiscard]] const StrictLayer* strict_layer();

}  // namespace berth::testing

// NOLINTNEXTLINE(bugprone-macro-parentheses): it ends the test.
#define BERTH_SKIP_WITHOUT(spec) \
  if (const std::string why = ::berth::testing::why_missing(spec); !why.empty()) GTEST_SKIP() << why
