// examples/word_vectors, on small texts in which words of one topic keep each other's company.
#include <cmath>
#include <fstream>
#include <map>
#include <numeric>
#include <random>

#include "tests/support/scratch_directory.h"
#include "tests/support/test_cluster.h"

namespace embank::test {
namespace {

using testing::HasSubstr;

class WordVectors : public testing::Test {
 protected:
  static CommandResult Run(Words arguments) {
    arguments.insert(arguments.begin(), {"local", "--shards", "2", "--", Program("word_vectors")});
    return RunEmbank(arguments);
  }

  // Returns the words of the output file in order, and keeps their vectors.
  Words Train(const std::string& text, Words flags) {
    const std::string output = scratch_.path() / "vectors.txt";
    flags.insert(flags.end(), {"--corpus", scratch_.Write("text", text), "--output", output});
    result_ = Run(flags);
    EXPECT_EQ(result_.status, 0) << result_.err;
    std::ifstream in(output);
    size_t count = 0;
    size_t dim = 0;
    in >> count >> dim;
    Words words(count);
    for (std::string& word : words) {
      in >> word;
      vectors_[word].resize(dim);
      for (float& value : vectors_[word]) in >> value;
    }
    EXPECT_TRUE(in);
    return words;
  }

  Words Vocabulary(const std::string& text) {
    return Train(text, {"--min-count", "1", "--epochs", "1"});
  }

  double Dot(const std::string& a, const std::string& b) {
    return std::inner_product(vectors_[a].begin(), vectors_[a].end(), vectors_[b].begin(), 0.0);
  }

  double Cosine(const std::string& a, const std::string& b) {
    return Dot(a, b) / std::sqrt(Dot(a, a) * Dot(b, b));
  }

  ScratchDirectory scratch_;
  CommandResult result_;
  std::map<std::string, Floats> vectors_;
};

TEST_F(WordVectors, LearnsWhichWordsGoTogether) {
  // 40 topics of 10 words, with random spellings so that their n-grams give nothing away.
  std::mt19937 random(1);
  std::vector<Words> topics(40, Words(10));
  for (Words& topic : topics) {
    for (std::string& word : topic) {
      while (word.size() < 7) word += static_cast<char>('a' + random() % 26);
    }
  }
  std::string text;
  for (int line = 0; line < 8000; ++line) {
    for (int i = 0; i < 20; ++i) text += topics[line % 40][random() % 10] + " ";
    text += "\n";
  }
  const std::string analogies = scratch_.Write(
      "analogies", ": heading\r\n" + topics[0][0] + " " + topics[0][1] + " " + topics[1][0] + " " +
                       topics[1][1] + "\r\nnot in the vocabulary\r\n");
  EXPECT_EQ(Train(text, {"--epochs", "3", "--analogies", analogies}).size(), 400);
  for (size_t t = 0; t + 1 < topics.size(); ++t) {
    EXPECT_GT(Cosine(topics[t][0], topics[t][1]), Cosine(topics[t][0], topics[t + 1][1]) + 0.2);
  }
  EXPECT_THAT(result_.out,
              testing::AllOf(HasSubstr("(not in the vocabulary): "), HasSubstr(" of 1; 1 more"),
                             HasSubstr("2000400 rows"), HasSubstr("peak memory")));
}

TEST_F(WordVectors, WhitensByTheWordsCounts) {
  // Two points with weights 4/5 and 1/5 have mean 0 and variance 1 only at -1/2 and 2.
  Vocabulary("a a b a a");
  EXPECT_NEAR(Cosine("a", "b"), -1, 1e-3);
  EXPECT_NEAR(std::sqrt(Dot("a", "a")), 0.5, 0.01);
  EXPECT_NEAR(std::sqrt(Dot("b", "b")), 2, 0.01);
}

TEST_F(WordVectors, SplitsAnyScriptAndPutsTheMostFrequentFirst) {
  EXPECT_EQ(
      Vocabulary("Hello, «ПРИВЕТ» привет—привет\u00a0हिन्दी café CAFE\u0301 我们喜欢音乐。don’t"),
      (Words{"привет", "café", "hello", "हिन्दी", "我们", "喜欢", "音乐", "don", "t"}));
}

TEST_F(WordVectors, ReadsTextAsWindowsSavesIt) {
  const Words words = {"one", "café"};
  EXPECT_EQ(Vocabulary("\uFEFFone\r\ncafé one"), words);
  EXPECT_EQ(Vocabulary(std::string("\xff\xfeo\0n\0e\0 \0c\0a\0f\0\xe9\0\r\0\n\0", 22)), words);
  EXPECT_EQ(Vocabulary("one\r\ncaf\xe9 one"), words);
  EXPECT_THAT(result_.err, HasSubstr("text:2: not UTF-8"));
}

TEST_F(WordVectors, BadFilesAreRefusedByNameAndAnOldOutputSurvives) {
  const std::string old = scratch_.Write("old", "precious");
  const std::string text = scratch_.Write("text", "too few words");
  const auto error = [](const Words& flags) {
    const CommandResult result = Run(flags);
    EXPECT_EQ(result.status, 1);
    return result.err;
  };
  EXPECT_THAT(error({"--corpus", text + "x", "--output", old}), HasSubstr("textx: No such file"));
  EXPECT_THAT(error({"--corpus", text, "--output", old}), HasSubstr("--min-count"));
  EXPECT_THAT(error({"--corpus", old, "--output", old}), HasSubstr("would be overwritten"));
  EXPECT_THAT(error({"--corpus", text, "--output", text + "/x"}), HasSubstr("cannot write"));
  EXPECT_THAT(error({"--corpus", text, "--analogies", text}),
              HasSubstr("text:1: an analogy has 4"));
  EXPECT_THAT(error({"--corpus", scratch_.Write("binary", std::string(9, 0))}),
              HasSubstr("not text"));
  EXPECT_THAT(error({"--corpus", scratch_.Write("cut.gz", "\x1f\x8b\x08\x01\x01")}),
              HasSubstr("end of file"));
  EXPECT_THAT(error({"--corpus", scratch_.Write("list", "a\nb\n"), "--min-count", "1"}),
              HasSubstr("no word has a context"));
  EXPECT_THAT(error({"--output", old, "--save-text", old}), HasSubstr("the same file"));
  EXPECT_EQ(std::filesystem::file_size(old), 8);
}

}  // namespace
}  // namespace embank::test
