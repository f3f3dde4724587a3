// A small convolutional network in 8-bit integers, for a microcontroller. Its arena has only the bytes that
// `berth fit` finds for it, so its tensors must move. `tools/firmware` runs it on a Cortex-M4 under QEMU.

#include <berth/micro.hpp>
#include <berth/micro_recorder.hpp>

#include "board.hpp"

#ifndef ARENA_BYTES
#define ARENA_BYTES 6336
#endif

namespace {

using berth::micro::Handle;
using berth::micro::Pin;

constexpr size_t dma_alignment = 32;
constexpr size_t most_blocks = 4;
constexpr int image_side = 24;
constexpr int classes = 10;

alignas(dma_alignment) berth::micro::Arena<ARENA_BYTES, most_blocks> arena;
#ifdef RECORD
berth::micro::Recorder<most_blocks> recorder(arena, print);
#endif

/// A square image. It is empty if it, or anything that it was made from, did not fit.
struct Tensor {
  Handle values;
  int side;
  int channels;

  int8_t& at(int y, int x, int channel) const {
    return static_cast<int8_t*>(*values)[(y * side + x) * channels + channel];
  }
};

Tensor make_tensor(int side, int channels, size_t alignment = 0) {
  const int count = side * side * channels;
  return {arena.make_handle(static_cast<size_t>(count), alignment), side, channels};
}

/// The weights and the images are made up, from -8 to 7.
int made_up(int seed, int index) {
  uint32_t bits = static_cast<uint32_t>(seed * 7919 + index) * 2654435761U;
  bits = (bits ^ bits >> 15U) * 2246822519U;
  return static_cast<int>(bits >> 28U) - 8;
}

int8_t rectified(int value) { return static_cast<int8_t>(value < 0 ? 0 : value > 127 ? 127 : value); }

/// Makes a tensor of `value(y, x, channel)`. It allocates first, so no block moves while the values are read.
template <class Value>
Tensor layer(bool has_inputs, int side, int channels, Value value) {
  Tensor out = make_tensor(has_inputs ? side : 0, channels);
  for (int index = 0; out.values && index < side * side * channels; ++index) {
    const int y = index / channels / side;
    const int x = index / channels % side;
    out.at(y, x, index % channels) = rectified(value(y, x, index % channels));
  }
  return out;
}

Tensor convolve(const Tensor& in, int channels, int stride, int seed) {
  return layer(static_cast<bool>(in.values), in.side / stride, channels, [&](int y, int x, int channel) {
    int sum = 0;
    for (int tap = 0; tap < 9 * in.channels; ++tap) {
      const int from_y = y * stride + tap / in.channels / 3 - 1;
      const int from_x = x * stride + tap / in.channels % 3 - 1;
      if (from_y >= 0 && from_y < in.side && from_x >= 0 && from_x < in.side)
        sum += in.at(from_y, from_x, tap % in.channels) * made_up(seed + channel, tap);
    }
    return sum / (12 + 2 * in.channels) + 8;
  });
}

Tensor add(const Tensor& left, const Tensor& right) {
  return layer(left.values && right.values, left.side, left.channels,
               [&](int y, int x, int channel) { return left.at(y, x, channel) + right.at(y, x, channel); });
}

/// Widens, narrows, and adds its input.
Tensor residual(const Tensor& in, int width, int seed) {
  Tensor inner = convolve(in, width, 1, seed);
  inner = convolve(inner, in.channels, 1, seed + 100);
  return add(in, inner);
}

/// Stands for a camera, which writes by DMA to a block that must hold still meanwhile.
void capture(const Pin& target, int frame) {
  for (int index = 0; target && index < image_side * image_side; ++index)
    static_cast<int8_t*>(target.get())[index] = static_cast<int8_t>(8 * made_up(-frame, index));
}

void print_scores(const Tensor& features) {
  print("scores:");
  for (int label = 0; label < classes; ++label) {
    size_t sum = 0;
    for (int pixel = 0; pixel < features.side * features.side; ++pixel)
      sum += static_cast<uint8_t>(features.at(pixel / features.side, pixel % features.side, label));
    print(" ");
    print_number(sum);
  }
  print("\n");
}

}  // namespace

int run() {
#ifdef RECORD
  const bool prints_results = false;
#else
  const bool prints_results = true;
#endif
  Tensor image = make_tensor(image_side, 1, dma_alignment);
  capture(image.values.pin(), 1);
  for (int frame = 2; frame <= 4; ++frame) {
    Tensor features = convolve(image, 4, 1, 0);
    image = make_tensor(image_side, 1, dma_alignment);
    {
      // The next frame arrives while the first layers work on this one.
      const Pin transfer = image.values.pin();
      features = convolve(features, 8, 2, 1000);
      capture(transfer, frame);
    }
    features = residual(features, 24, 2000);
    features = convolve(features, 16, 2, 3000);
    features = residual(features, 96, 4000);
    features = convolve(features, classes, 2, 5000);
    if (!features.values || !image.values) {
      print("the arena is too small\n");
      return 1;
    }
    if (prints_results) print_scores(features);
  }
  if (!prints_results) return 0;
  print("bytes moved: ");
  print_number(arena.stats().moved_bytes);
  print("\n");
  return 0;
}
