#include <zlib.h>

#include <filesystem>

#include "bench/trace/input_file.hpp"
#include "tests/bench/reading.hpp"
#include "tests/support/pickle_writer.hpp"

// Files that are made to cost a reader time or memory.

namespace berth::testing {
namespace {

using Limits = Reading;

std::string repeated(std::string_view piece, std::size_t count) {
  std::string text;
  for (std::size_t i = 0; i < count; ++i) text += piece;
  return text;
}

TEST_F(Limits, AFileOverTheSizeIsRefusedUnread) {
  const std::string path = folder.write("op,id,bytes,stream\n");
  std::filesystem::resize_file(path, bench::InputFile::most_bytes + 1);
  EXPECT_THAT(refusal_at(path), HasSubstr("more than the limit of 16.00 GiB"));
}

TEST_F(Limits, AGzipBombIsRefusedButASmallRepetitiveTraceIsNot) {
  const auto zipped_with = [&](std::size_t mebibytes) {
    std::string path = folder.path() + "/zipped";
    gzFile file = gzopen(path.c_str(), "wb");
    gzputs(file, "op,id,bytes,stream\nalloc,1,1,0\n");
    const std::string padding = std::string(512_KiB - 1, ' ') + '\n';
    for (std::size_t i = 0; i < 2 * mebibytes; ++i) gzputs(file, padding.c_str());
    gzclose(file);
    return path;
  };
  EXPECT_EQ(refusal_at(zipped_with(3)), "");
  EXPECT_THAT(refusal_at(zipped_with(20)), HasSubstr("it unzips to more than 400 times its size"));
}

TEST_F(Limits, ALineMayHaveAMebibyte) {
  const std::string start = "op,id,bytes,stream,note\nalloc,1,1,0,";
  // Each quote once looked at the whole of its field again.
  EXPECT_EQ(refusal_of(start + std::string(500'000, ' ') + 'x' + std::string(500'000, '"')), "");
  EXPECT_THAT(refusal_of(start + std::string(1_MiB, 'x')),
              HasSubstr("line 2: the line is longer than 1 MiB"));
}

TEST_F(Limits, APickleMayNestAHundredDeep) {
  EXPECT_THAT(refusal_of(pickled::file(")" + std::string(99, '\x85'))),
              HasSubstr("not a PyTorch memory snapshot"));
  for (const std::string& deep :
       {")" + std::string(100, '\x85'), std::string(101, ']') + std::string(100, 'a'), std::string(101, '(')})
    EXPECT_THAT(refusal_of(pickled::file(deep)), HasSubstr("nests deeper than the limit of 100"));
}

TEST_F(Limits, APickleMayNotPileValuesUp) {
  EXPECT_THAT(refusal_of(pickled::file(std::string(1'000'001, 'N'))),
              HasSubstr("offset 1000002: the pickle has more than the limit"));
}

TEST_F(Limits, APickleMayNotNameOneLongListOverAndOver) {
  // '2' repeats the value before it.
  const std::string events = "](" + pickled::event("alloc", 1, 1) + repeated("2", 20'000) + 'e';
  EXPECT_THAT(refusal_of(pickled::snapshot({}, {events + repeated("2", 20'000)})),
              HasSubstr("repeats the same data"));
  EXPECT_EQ(read(pickled::snapshot({}, {events})).allocations, 20'001U);
}

}  // namespace
}  // namespace berth::testing
