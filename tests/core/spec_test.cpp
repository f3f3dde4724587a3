#include "core/internal/text.hpp"
#include "tests/support/helpers.hpp"

namespace berth::testing {
namespace {

TEST(Size, ReadsEveryForm) {
  const std::vector<std::pair<std::string, std::size_t>> cases{{"0", 0},
                                                               {"4096", 4096},
                                                               {"7B", 7},
                                                               {"64KiB", 65'536},
                                                               {"64kib", 65'536},
                                                               {" 64 KIB ", 65'536},
                                                               {"2GB", 2'000'000'000},
                                                               {"1.5GiB", 1'610'612'736},
                                                               {".5MiB", 524'288},
                                                               {"1.1KiB", 1126},
                                                               {"0.1GB", 100'000'000},
                                                               {"8.000000001GB", 8'000'000'001},
                                                               {"15.5EiB", 17'870'283'321'406'128'128U},
                                                               {"18446744073709551615", SIZE_MAX}};
  for (const auto& [text, bytes] : cases) EXPECT_EQ(parse_size(text), bytes) << text;
}

TEST(Size, RefusesWhatIsWrongOrAmbiguous) {
  const std::vector<std::pair<std::string, std::string>> cases{{"", "write it like"},
                                                               {"GiB", "write it like"},
                                                               {"-1", "write it like"},
                                                               {"1e9", "write it like"},
                                                               {"1,000", "write it like"},
                                                               {"1.5", "no fraction"},
                                                               {"8G", "GiB for powers of 1024, or GB"},
                                                               {"16EiB", "64 bits"},
                                                               {"18446744073709551616", "64 bits"}};
  for (const auto& bad : cases) {
    const Failure failure = failure_of([&] { return parse_size(bad.first); });
    EXPECT_EQ(failure.code, ErrorCode::invalid_spec) << bad.first;
    EXPECT_THAT(failure.message, HasSubstr(bad.second));
  }
}

TEST(Size, IsWrittenForPeople) {
  EXPECT_EQ(format_size(1023), "1023 B");
  EXPECT_EQ(format_size(1536_MiB), "1.50 GiB");
  EXPECT_EQ(format_size(SIZE_MAX), "16.00 EiB");
}

TEST(Spec, ReadsAndWrites) {
  EXPECT_EQ(to_string(Spec::parse("direct")), "direct");
  EXPECT_EQ(to_string(Spec::parse(" arena : capacity = 1GiB , mode=bump ")), "arena:capacity=1GiB,mode=bump");
  EXPECT_EQ(to_string(Spec::parse("cuda:1,kind=managed")), "cuda:device=1,kind=managed");
  EXPECT_EQ(*Spec::parse("x:path=C:/a=b").find("path"), "C:/a=b");
}

TEST(Spec, NamesWhatIsMalformed) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"", "no name"},        {":a=1", "no name"},          {"arena,capacity=1", "needs a ':'"},
      {"a:", "empty option"}, {"a:b=1,", "empty option"},   {"arena:1GiB", "in place of key=value"},
      {"a:=1", "no key"},     {"a:b=", "no value for 'b'"}, {"a:b=1,b=2", "sets 'b' twice"}};
  for (const auto& bad : cases) {
    const Failure failure = failure_of([&] { return Spec::parse(bad.first); });
    EXPECT_EQ(failure.code, ErrorCode::invalid_spec) << bad.first;
    EXPECT_THAT(failure.message, HasSubstr(bad.second));
  }
}

Options options_of(std::string_view spec) {
  const std::vector<OptionInfo> declared{
      {.name = "step", .type = OptionType::size, .minimum = 1},
      {.name = "lanes", .type = OptionType::count, .default_value = "4"},
      {.name = "eager", .type = OptionType::flag, .default_value = "on"},
      {.name = "mode", .type = OptionType::choice, .choices = {"fit", "bump"}}};
  return {Spec::parse(spec), declared};
}

TEST(Options, HaveTypesAndDefaults) {
  const Options options = options_of("p:step=2KiB,eager=No,mode=BUMP");
  EXPECT_EQ(options.size("step"), 2048U);
  EXPECT_EQ(options.count("lanes"), 4U);
  EXPECT_FALSE(options.flag("eager"));
  EXPECT_EQ(options.text("mode"), "bump");
  EXPECT_FALSE(options_of("p").has("step"));
  EXPECT_EQ(code_of([] { return options_of("p").size("step"); }), ErrorCode::invalid_argument);
  EXPECT_EQ(code_of([&] { return options.flag("step"); }), ErrorCode::invalid_argument);
}

TEST(Options, ErrorsNameTheOption) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"p:stpe=1", "no option 'stpe'. Did you mean 'step'?"},
      {"p:step=0", "option 'step' of 'p': it must be at least 1"},
      {"p:lanes=2KiB", "option 'lanes' of 'p': '2KiB' is not a whole number"},
      {"p:eager=maybe", "neither 'on' nor 'off'"},
      {"p:mode=bmup", "not one of: fit, bump. Did you mean 'bump'?"}};
  for (const auto& bad : cases)
    EXPECT_THAT(failure_of([&] { return options_of(bad.first); }).message, HasSubstr(bad.second));
}

TEST(Text, ControlCharactersAreEscapedAndLettersKept) {
  EXPECT_EQ(detail::printable("a\x1b[2J\n\xc2\x9b\xff"), R"(a\x1b[2J\x0a\xc2\x9b\xff)");
  EXPECT_EQ(detail::printable("größe 量"), "größe 量");
}

TEST(Text, OnlyCloseNamesAreSuggested) {
  const std::vector<std::string> known{"direct", "caching", "arena", "compacting"};
  EXPECT_THAT(detail::suggestion("cache", known), HasSubstr("'caching'"));
  EXPECT_THAT(detail::suggestion("Compact", known), HasSubstr("'compacting'"));
  EXPECT_EQ(detail::suggestion("buddy", known), "");
}

}  // namespace
}  // namespace berth::testing
