#include <zlib.h>

#include <filesystem>

#include "tests/bench/reading.hpp"

namespace berth::testing {
namespace {

using CsvReader = Reading;

const char* const clean =
    "op,id,bytes,stream\nalloc,1,100,0\nalloc,2,50,7\nmark,0,0,0\nfree,1,100,0\nalloc,1,20,0\n";

void expect_the_clean_trace(const bench::Trace& trace) {
  EXPECT_EQ(story_of(trace), "+100 +50@1 -100 +20");
  EXPECT_EQ(trace.allocations, 3U);
  EXPECT_EQ(trace.allocated_bytes, 170U);
  EXPECT_EQ(trace.peak_live_bytes, 150U);
  EXPECT_EQ(trace.slots, 2U);
  EXPECT_EQ(trace.streams.size(), 2U);
  EXPECT_EQ(trace.steps, 1U);
  EXPECT_EQ(trace.recorded_peak_reserved_bytes, std::nullopt);
}

TEST_F(CsvReader, ReadsTheFormat) { expect_the_clean_trace(read(clean)); }

TEST_F(CsvReader, ReadsItAsPeopleSaveIt) {
  for (const char* variant : {
           "\xef\xbb\xbfop,id,bytes,stream\r\nalloc,1,100,0\r\nalloc,2,50,7\r\nmark,0,0,0\r\nfree,1,100,"
           "0\r\nalloc,1,20,0",
           "op,id,bytes,stream\ralloc,1,100,0\ralloc,2,50,7\rmark,,,\rfree,1,,\ralloc,1,20,0\r",
           "My run\n\nOP; Id ;Bytes;STREAM\nAlloc; "
           "1;100;0\n;;;\nALLOC;2;50;7\nmark;0;0;0\n\nfree;1;100;0\nalloc;1;20;0;\n",
           "note\tstream\tbytes\tid\top\n\"a\n\"\"b\"\"\"\t0\t\"100\"\t0xA\talloc\n\t0x7f\t50."
           "0\t2\talloc\n\t\t\t\tmark\n"
           "\t0\t0\t10\tfree\n\t0\t20\t10\talloc\n",
       }) {
    SCOPED_TRACE(variant);
    expect_the_clean_trace(read(variant));
  }
}

TEST_F(CsvReader, ReadsUtf16WithOrWithoutAMark) {
  for (const bool is_big_endian : {false, true}) {
    std::string wide;
    for (const char letter : std::string(clean))
      wide += is_big_endian ? std::string{'\0', letter} : std::string{letter, '\0'};
    expect_the_clean_trace(read(wide));
    expect_the_clean_trace(read((is_big_endian ? "\xfe\xff" : "\xff\xfe") + wide));
  }
}

TEST_F(CsvReader, ReadsUtf16LongerThanItsBufferAndRefusesHalfACharacter) {
  constexpr std::size_t steps = 10'000;
  const std::u16string site(120, u'\u20ac');
  std::u16string text = u"op,id,bytes,stream,site\n";
  for (std::size_t step = 0; step < steps; ++step)
    text += u"alloc,1,8,0," + site + u"\U0001f600\nfree,1,8,0,\n";
  const std::string wide(reinterpret_cast<const char*>(text.data()), 2 * text.size());
  const bench::Trace trace = read(wide);
  EXPECT_EQ(trace.allocations, steps);
  EXPECT_THAT(trace.sites, ::testing::ElementsAre("", ::testing::EndsWith("\u20ac\U0001f600")));
  EXPECT_THAT(refusal_of(wide + 'x'), HasSubstr("starts as UTF-16 text, but is damaged"));
}

TEST_F(CsvReader, ReadsASpreadsheetsNumbersWhereTheyLeaveNoDoubt) {
  for (const std::string number : {"1.048.576", "1,048,576", "1 048 576", "1048576,00", "1,048576E+06",
                                   "'1048576", "=\"1048576\"", "0x100000"})
    EXPECT_EQ(read("op;id;bytes;stream\nalloc;1;" + number + ";0\n").peak_live_bytes, 1_MiB) << number;
  EXPECT_EQ(read("op,id,bytes,stream\nalloc,1,\"1,024\",0\n").peak_live_bytes, 1024U);
  EXPECT_THAT(refusal_of("op;id;bytes;stream\nalloc;1;1,024;0\n"), HasSubstr("line 2: bytes is '1,024'"));
}

TEST_F(CsvReader, ReadsAnRmmLog) {
  const bench::Trace trace = read(
      "Thread,Time,Action,Pointer,Size,Stream\n"
      "7,10:00:00.000001,allocate,0x7f00,256,0x0\n"
      "7,10:00:00.000002,allocate,7f10e0,512,55d0\n"
      "7,10:00:00.000003,allocate,(nil),0,0\n"
      "7,10:00:00.000004,free,0x7f00,256,0x55d0\n"
      "7,10:00:00.000005,allocate failure,(nil),4096,0\n"
      "7,10:00:00.000006,free,0x9000,64,0\n");
  EXPECT_EQ(trace.format, "RMM log");
  // The last free is of a block from before the log began.
  EXPECT_EQ(story_of(trace), "+64 +256 +512@1 u256@1 -256 !4096 -64");
  EXPECT_EQ(trace.peak_live_bytes, 832U);
  EXPECT_THAT(refusal_of("Thread,Time,Action,Pointer,Size,Stream\n1,2,resize,0x1,2,0\n"),
              HasSubstr("line 2: action is 'resize'"));
}

TEST_F(CsvReader, ReadsAStaticInstanceWithDeathsBeforeBirths) {
  const std::string header = "id,lower,upper,size\n";
  EXPECT_EQ(story_of(read(header + "b,2,5,20\na,0,2,10\nc,1,3,5\n")), "+10 +5 -10 +20 -5 -20");
  EXPECT_THAT(refusal_of(header + "a,0,1,1\na,1,2,1\n"),
              HasSubstr("line 3: the id 'a' is repeated from line 2"));
  EXPECT_THAT(refusal_of(header + "a,3,1,1\n"), HasSubstr("line 2: the lifetime of 'a' is reversed"));
}

TEST_F(CsvReader, ARowOfTotalsIsPassedOver) {
  const std::string buffers = "id,lower,upper,size\na,0,1,1\nb,1,2,2\n";
  EXPECT_EQ(story_of(read(buffers + "Sum,,,3\n")), "+1 -1 +2 -2");
  EXPECT_THAT(read(buffers + "Total,1,3,3\n").warnings,
              ElementsAre(HasSubstr("line 4 is passed over as the total")));
  EXPECT_EQ(read(buffers + "Total,1,3,3\n").allocations, 2U);
  EXPECT_EQ(read(buffers + "total,1,3,4\nsum,2,3,7\n").allocations, 4U);
  for (const char* const doubtful : {"Total,1,3,4\n", "Summe,1,3,3\n"})
    EXPECT_THAT(read(buffers + doubtful).warnings, ElementsAre(HasSubstr("if it is a total, delete it")));
  for (const char* const totals : {"Total,,270,\n", "TOTAL,5,270,7\n", "Total\n"})
    expect_the_clean_trace(read(clean + std::string(totals)));
}

TEST_F(CsvReader, ALogThatACrashCutShortIsReadUpToTheCut) {
  const std::string rmm = "Thread,Time,Action,Pointer,Size,Stream\n1,1,allocate,0x10,512,0x0\n";
  const std::string own = "# berth-recording 1\nop,id,bytes,stream,alignment\nalloc,0,512,0,\n";
  for (const auto& [whole, row] :
       {std::pair(rmm, std::string("1,2,allocate,0x2000,256,")), {own, "frame,\"'a b.py:1 f\",1"}}) {
    for (std::size_t length = 1; length <= row.size(); ++length) {
      for (const std::size_t zeros : {0U, 100U}) {
        const bench::Trace trace = read(whole + row.substr(0, length) + std::string(zeros, '\0'));
        EXPECT_EQ(story_of(trace), "+512");
        EXPECT_THAT(trace.gap(), HasSubstr("cut short in line")) << row.substr(0, length);
      }
    }
    EXPECT_THAT(read(whole + std::string(100, '\0')).gap(), HasSubstr("has zero bytes"));
    EXPECT_THAT(refusal_of(whole + row.substr(0, 5) + "\n"), HasSubstr("the row has"));

    const std::string path = folder.path() + "/log.gz";
    gzFile file = gzopen(path.c_str(), "wb");
    gzputs(file, whole.c_str());
    gzclose(file);
    std::filesystem::resize_file(path, std::filesystem::file_size(path) - 6);
    EXPECT_THAT(bench::read_trace(path).gap(), HasSubstr("cut short"));
  }
}

TEST_F(CsvReader, AnEmptyBlockOfRmmsLeavesALiveOneAlone) {
  const bench::Trace trace = read(
      "Action,Pointer,Size,Stream\nallocate,0x10,0,0\nallocate,0x10,512,0\nfree,0x10,0,0\nallocate,0x900,64,"
      "0\n");
  EXPECT_EQ(story_of(trace), "+512 +64");
  EXPECT_THAT(trace.warnings, IsEmpty());
}

TEST_F(CsvReader, ErrorsGiveTheLineAndTheCause) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"aloc,2,1,0",
       "op is 'aloc'; it must be alloc, free, mark or one that Berth records. Did you mean 'alloc'?"},
      {"alloc,1,1,0", "block 1 is allocated while it is still live"},
      {"free,2,1,0", "block 2 is freed, but is not live"},
      {"free,1,99,0", "block 1 is freed with 99 bytes, but was allocated with 100"},
      {"alloc,2,-5,0", "bytes is '-5'; it must be a whole number"},
      {"alloc,2,1.05E+06,0", "bytes is '1.05E+06', which a spreadsheet may have rounded"},
      {"alloc,2,1.000,0", "bytes is '1.000', which could be thousands or a fraction"},
      {"alloc,2,,0", "bytes is empty"},
      {"alloc,2,\x1b[31m,0", R"(bytes is '\x1b[31m')"},
      {"alloc,2,99999999999999999999,0", "bytes is '99999999999999999999', which does not fit in 64 bits"},
      {"alloc,2,18446744073709551615,0", "a block of 18446744073709551615 bytes takes the live bytes past"},
      {"stack,1,4,0", "no earlier row has the frame 4"},
      {"gradient,2,,0", "block 2 is not live"},
      {"alloc,2", "the row has 2 fields where the header has 4"},
      {"alloc,2,1,000,0", "the row has 5 fields"},
      {"alloc,2,\"1,0\nfree,1,100,0", "a quote is never closed"},
      {std::string(2_MiB, 'x'), "the line is longer than 1 MiB"}};
  for (const auto& [row, cause] : cases) {
    EXPECT_THAT(refusal_of("op,id,bytes,stream\nalloc,1,100,0\n" + row + "\n"),
                HasSubstr("/trace: line 3: " + cause));
  }
}

TEST_F(CsvReader, OtherFilesAreNamedForWhatTheyAre) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"", "it is empty"},
      {"op,id,bytes,stream\n", "it has no allocations"},
      {"op,id,size,stream\n", "line 1: the header has no column 'bytes'"},
      {"op,id,bytes,bytes,stream\n", "the column 'bytes' twice"},
      {"name,age\n", "it is no PyTorch snapshot or profile, and its first lines have no CSV header"},
      {"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"},
      {"\n{\"traceEvents\": []}", "profile_memory=True"},
      {"run.csv" + std::string(250, '\0') + "ustar", "a tar archive"},
      {std::string("memray\0", 7), "a capture of memray"},
      {"\n\x04\x08\x01\x10\x02", "binary data"},
      {"{\"event\": 1}\n{\"event\": 2}\n", "a JSON value on each line"},
      {"PK\x03\x04", "zip archive"}};
  for (const auto& [contents, cause] : cases) EXPECT_THAT(refusal_of(contents), HasSubstr(cause));
  EXPECT_THAT(refusal_of(clean, 1), HasSubstr("a CSV trace has one device"));
  EXPECT_THAT(refusal_at(folder.path()), HasSubstr("it is a folder"));
  EXPECT_THAT(refusal_at(folder.path() + "/absent"), HasSubstr("No such file"));
}

TEST_F(CsvReader, GzipIsKnownByContentAndCheckedToTheEnd) {
  const std::string path = folder.path() + "/zipped.csv";
  gzFile file = gzopen(path.c_str(), "wb");
  gzputs(file, clean);
  gzclose(file);
  expect_the_clean_trace(bench::read_trace(path));

  std::ostringstream contents;
  contents << std::ifstream(path, std::ios::binary).rdbuf();
  std::string zipped = contents.str();
  EXPECT_THAT(refusal_of(zipped.substr(0, zipped.size() - 4)), HasSubstr("the gzip data is cut short"));
  zipped[zipped.size() - 6] ^= 1;
  EXPECT_THAT(refusal_of(zipped), HasSubstr("the gzip data is damaged"));
}

TEST_F(CsvReader, RowsAcrossItsBuffersAreWhole) {
  std::string contents = "op,id,bytes,stream\r\n";
  for (std::size_t id = 0; contents.size() < 5_MiB; ++id)
    contents.append("alloc,").append(std::to_string(id)).append(",123,0\r\n");
  const bench::Trace trace = read(contents);
  EXPECT_EQ(trace.allocations,
            static_cast<std::size_t>(std::count(contents.begin(), contents.end(), '\n') - 1));
  EXPECT_EQ(trace.allocated_bytes, 123 * trace.allocations);
  EXPECT_THAT(refusal_of(contents + "oops,0,0,0"),
              HasSubstr("line " + std::to_string(trace.allocations + 2) + ":"));
}

}  // namespace
}  // namespace berth::testing
