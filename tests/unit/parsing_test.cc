// What people type, and what they are shown.
#include "cli/flags/units.h"
#include "common/base/address.h"
#include "common/base/text.h"
#include "tests/support/matchers.h"

namespace embank::test {
namespace {

TEST(Counts, TakeEveryUsualSpelling) {
  for (const char* text : {"2000000", "2_000_000", "2e6", "2M", "2m", "2000k", "0.002B", " 2 M "}) {
    EXPECT_EQ(Must(ParseCount(text)), 2'000'000) << text;
  }
  EXPECT_EQ(Must(ParseCount("1.1k")), 1100);
  EXPECT_EQ(Must(ParseCount("010")), 10);
  EXPECT_EQ(Must(ParseCount("9223372036854775807")), INT64_MAX);
  for (const char* text :
       {"", "M", "-1", "1.5", "2,000", "2MB", "0x10", "nan", "inf", "1e19", "1e99999"}) {
    EXPECT_ERROR(ParseCount(text), kInvalidArgument, "not a count") << text;
  }
}

TEST(Sizes, TellDecimalFromBinaryUnits) {
  EXPECT_EQ(Must(ParseSize("12GB", 0)), 12'000'000'000);
  EXPECT_EQ(Must(ParseSize("12GiB", 0)), 12'884'901'888);
  EXPECT_EQ(Must(ParseSize("12Gi", 0)), 12'884'901'888);
  EXPECT_EQ(Must(ParseSize("1.5 kib", 0)), 1536);
  EXPECT_EQ(Must(ParseSize("1_000", 0)), 1000);
  EXPECT_EQ(Must(ParseSize("80%", 1000)), 800);
  for (const char* text : {"", "0", "0%", "101%", "-1GB", "GB", "1iB", "1,5GB", "12XB", "1e30"}) {
    EXPECT_ERROR(ParseSize(text, 1000), kInvalidArgument, "not a size") << text;
  }
}

TEST(Addresses, AreAHostAndAPortAndNothingElse) {
  for (const char* text : {"ps0:7070", "a-b.c_d:1", "127.0.0.1:65535", "[::1]:0"}) {
    EXPECT_EQ(Must(ParseHostPort(text)).ToString(), text);
  }
  for (const char* text : {"", "ps0", "ps0:", ":1", "ps0:65536", "ps0:+1", "::1:7", "http://a:1",
                           "a/b:1", "a b:1", "a:1,b:1", "[]:1"}) {
    EXPECT_ERROR(ParseHostPort(text), kInvalidArgument, "HOST:PORT") << text;
  }
  EXPECT_THAT(SplitAddresses(" a:1, b:2 ,\n"), testing::ElementsAre("a:1", "b:2"));
}

TEST(Text, OnlyWellFormedPrintableUtf8Passes) {
  EXPECT_TRUE(IsPrintableUtf8("a é 表 😀"));
  for (const char* text : {"\n", "\x7f", "\xc2\x9b", "\x80", "\xc3", "\xc0\xaf", "\xed\xa0\x80",
                           "\xf4\x90\x80\x80", "\xff"}) {
    EXPECT_FALSE(IsPrintableUtf8(text)) << Quote(text);
  }
}

TEST(Text, QuotingKeepsWordsAndDefusesTheRest) {
  EXPECT_EQ(Quote("表 \"x\""), R"("表 \"x\"")");
  EXPECT_EQ(Quote("\x1b[0m\n\xff"), R"("\x1b[0m\n\xff")");
  EXPECT_EQ(FormatBytes(16e9), "14.9 GiB");
  EXPECT_EQ(FormatBytes(512), "512 B");
}

}  // namespace
}  // namespace embank::test
