// The readers and writers of vector files, for the sanitizers. test_vectors.py has the breadth.
#include <algorithm>
#include <cmath>
#include <random>
#include <set>
#include <utility>

#include <absl/time/clock.h>

#include "common/base/status_macros.h"
#include "io/base/safetensors.h"
#include "io/vectors/matrix_writer.h"
#include "io/vectors/open_matrix.h"
#include "io/vectors/repeats.h"
#include "io/vectors/source_reader.h"
#include "tests/support/matchers.h"
#include "tests/support/scratch_directory.h"

namespace embank::test {
namespace {

absl::StatusOr<io::Vectors> ReadAll(const std::string& path) {
  EMBANK_ASSIGN_OR_RETURN(const auto reader, io::OpenMatrix(nullptr, path));
  const io::MatrixShape shape = reader->shape();
  io::Vectors all;
  io::Vectors some;
  for (int64_t left = shape.rows; left > 0; left -= std::ssize(some.values) / shape.dim) {
    EMBANK_RETURN_IF_ERROR(reader->Read(std::min<int64_t>(left, 100), some));
    all.values.insert(all.values.end(), some.values.begin(), some.values.end());
    all.words.insert(all.words.end(), some.words.begin(), some.words.end());
  }
  EMBANK_RETURN_IF_ERROR(reader->Finish().status());
  return all;
}

TEST(VectorFiles, AnyTableComesBackAndAnyDamageIsRefusedOrLeavesItFinite) {
  const ScratchDirectory scratch;
  const std::vector<std::string> words = {"the", "1990", "-0.5", "nan", "\xff", "a\xc2\xa0z", ","};
  std::mt19937 random(1);
  for (int round = 0; round < 60; ++round) {
    SCOPED_TRACE(round);
    const auto format = static_cast<FileFormat>(round % 5);
    const io::MatrixShape shape{1 + round * 7 % 130, 3 + round % 7, io::HoldsWords(format)};
    io::Vectors rows;
    for (int64_t id = 0; id < shape.rows; ++id) {
      rows.ids.push_back(id);
      if (shape.has_words) rows.words.push_back(words[random() % words.size()]);
      for (int64_t c = 0; c < shape.dim; ++c)
        rows.values.push_back(std::normal_distribution<float>()(random));
    }
    const std::string path = scratch.path() / (round % 2 == 0 ? "whole" : "whole.gz");
    ASSERT_OK(io::WriteMatrix(nullptr, path, format, shape,
                              [&](const auto& write) { return write(rows); }));
    const io::Vectors read = Must(ReadAll(path));
    ASSERT_TRUE(read.values == rows.values && read.words == rows.words);

    std::ifstream file(path, std::ios::binary);
    const std::string whole(std::istreambuf_iterator<char>(file), {});
    for (int trial = 0; trial < 20; ++trial) {
      std::string damaged = whole;
      const size_t place = random() % std::min<size_t>(whole.size(), trial < 10 ? 150 : SIZE_MAX);
      damaged.replace(place, trial % 4 == 0 ? whole.size() : 1, trial % 3, "\n 9-\xff"[trial % 5]);
      const absl::StatusOr<io::Vectors> result = ReadAll(scratch.Write("damaged", damaged));
      if (result.ok()) {
        for (float value : result->values) ASSERT_TRUE(std::isfinite(value));
      } else {
        EXPECT_ERROR(result, kInvalidArgument, "/damaged\": ");
      }
    }
  }
}

TEST(VectorFiles, LongWordsComeInSmallerBatches) {
  const ScratchDirectory scratch;
  const std::string line = std::string(3 << 20, 'w') + " 0.5\n";
  const std::string path = scratch.Write("long", line + line + line);
  io::Vectors vectors;
  ASSERT_OK(Must(io::OpenMatrix(nullptr, path))->Read(3, vectors));
  EXPECT_EQ(vectors.values.size(), 2U);
  EXPECT_ERROR(ReadAll(scratch.Write("longer", line + std::string(5 << 20, 'w'))), kInvalidArgument,
               "line 2 is over 4 MiB");
}

TEST(VectorFiles, HugeOrDeepHeadersAreRefusedQuickly) {
  std::string many = "[{}";
  while (many.size() < 300'000) many += ",{}";
  const absl::Time start = absl::Now();
  EXPECT_ERROR(io::safetensors::Parse(many + "]"), kInvalidArgument, "malformed");
  EXPECT_LT(absl::Now() - start, absl::Seconds(5));
  EXPECT_ERROR(io::safetensors::Parse(std::string(100'000, '[')), kInvalidArgument, "too deeply");
  EXPECT_OK(io::safetensors::Parse(R"({"__metadata__": {"a": "\"[[[[[[[[[[[[[[[[[[[["}})"));
}

TEST(VectorFiles, QuotedCsvIsReadAndAnyRefusalOfItsDamageNamesTheFile) {
  const ScratchDirectory scratch;
  const std::string whole = ",0,1\r\n\"a,\"\"b\"\"\n\",0.5,1.5\r\n c,\"2.5\",3.5\r\n";
  const io::Vectors read = Must(ReadAll(scratch.Write("whole", whole)));
  EXPECT_EQ(read.words, (std::vector<std::string>{"a,\"b\"\n", " c"}));
  EXPECT_EQ(read.values, (std::vector<float>{0.5, 1.5, 2.5, 3.5}));
  for (size_t place = 0; place < whole.size(); ++place) {
    for (const char* damage : {"", "\"", ",", "\n", " ", "\t", "# "}) {
      const auto result =
          ReadAll(scratch.Write("damaged", std::string(whole).replace(place, 1, damage)));
      if (result.ok()) continue;
      EXPECT_ERROR(result, kInvalidArgument, "/damaged\": ");
    }
  }
}

TEST(ImportSource, MustGiveTheRowsThatItPromises) {
  const std::vector<float> values = {1, 2, 3, 4};
  const auto read = [&](int64_t rows, int64_t dim, bool has_ids) -> absl::Status {
    ImportSource::Batch batch{values};
    const ImportSource source{rows, dim, has_ids, [&] { return std::exchange(batch, {}); }};
    EMBANK_ASSIGN_OR_RETURN(const auto reader, io::OpenSource(source, "t"));
    io::Vectors some;
    for (int64_t row = 0; row < rows; ++row) EMBANK_RETURN_IF_ERROR(reader->Read(1, some));
    return reader->Finish().status();
  };
  EXPECT_OK(read(2, 2, false));
  EXPECT_ERROR(read(3, 2, false), kInvalidArgument, "they end after 2");
  EXPECT_ERROR(read(1, 2, false), kInvalidArgument, "more follows the 1 row");
  EXPECT_ERROR(read(1, 3, false), kInvalidArgument, "a row has 3 numbers");
  EXPECT_ERROR(read(2, 2, true), kInvalidArgument, "and 0 IDs");
}

TEST(Repeats, AreAllCountedBeyondWhatMemoryHolds) {
  std::mt19937 random(1);
  io::Repeats repeats(20'000);
  std::set<uint64_t> distinct;
  int64_t found = 0;
  for (int i = 0; i < 100'000; ++i) {
    const uint64_t hash = random() % 300'000;
    distinct.insert(hash);
    found += Must(repeats.Add(hash)) ? 1 : 0;
  }
  EXPECT_EQ(found + Must(repeats.CountTheRest()), 100'000 - std::ssize(distinct));
}

}  // namespace
}  // namespace embank::test
