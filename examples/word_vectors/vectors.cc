#include "vectors.h"

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <fstream>
#include <numeric>
#include <system_error>

#include <absl/container/flat_hash_map.h>
#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include "common.h"
#include "text.h"

namespace {

constexpr size_t kCommonWords = 30'000;

embank::Table CreateCommonWords(const embank::Client& client, size_t words) {
  const std::string name = "word_vectors/common";
  client.DropTable(name).IgnoreError();  // An earlier run's, if there is one.
  return Check(client.CreateTable({.name = name,
                                   .rows = static_cast<int64_t>(std::min(words, kCommonWords)),
                                   .dim = kDim,
                                   .optimizer = embank::Frozen{}}));
}

std::vector<float> LookUpWords(const embank::Table& table, const Corpus& corpus) {
  std::vector<float> vectors(corpus.words.size() * kDim);
  constexpr size_t kWordsPerLookup = 2048;
  for (size_t begin = 0; begin < corpus.words.size(); begin += kWordsPerLookup) {
    std::vector<int64_t> ids;
    std::vector<int64_t> offsets;
    for (size_t word = begin; word < std::min(begin + kWordsPerLookup, corpus.words.size());
         ++word) {
      offsets.push_back(std::ssize(ids));
      for (const int64_t id : corpus.Bag(static_cast<int32_t>(word))) ids.push_back(id);
    }
    Check(table.LookupBags(ids, {.offsets = offsets, .mode = embank::BagMode::kMean},
                           {&vectors[begin * kDim], offsets.size() * kDim}));
  }
  return vectors;
}

}  // namespace

std::vector<Analogy> ReadAnalogies(const std::string& path) {
  std::vector<Analogy> analogies;
  size_t number = 0;
  ForEachLine(path, [&](const std::string& line) {
    ++number;
    std::vector<std::string> words =
        absl::StrSplit(line, absl::ByAnyChar(" \t"), absl::SkipEmpty());
    if (words.empty() || words[0].starts_with(':')) return;
    if (words.size() != 4) words = SplitWords(line);  // Other kinds of space.
    if (words.size() != 4) {
      throw std::runtime_error(
          absl::StrCat(path, ":", number, ": an analogy has 4 words, not ", words.size()));
    }
    for (std::string& word : words) word = absl::StrJoin(SplitWords(word), " ");
    analogies.push_back({words[0], words[1], words[2], words[3]});
  });
  if (analogies.empty()) throw std::runtime_error(path + " has no analogies");
  return analogies;
}

Vectors::Vectors(const embank::Client& client, embank::Table table, const Corpus& corpus)
    : table_(std::move(table)),
      corpus_(corpus),
      common_(CreateCommonWords(client, corpus.words.size())),
      vectors_(LookUpWords(table_, corpus)),
      whitener_(vectors_, corpus.counts) {
  whitener_.Apply(vectors_);
  std::vector<int64_t> common(common_.rows());
  std::iota(common.begin(), common.end(), 0);
  Check(common_.Assign(common, {vectors_.data(), common.size() * kDim}));
}

void Vectors::Write(const std::string& path) const {
  std::ofstream out(path);
  out << corpus_.words.size() << ' ' << kDim << '\n';
  for (size_t word = 0; word < corpus_.words.size(); ++word) {
    const auto vector = absl::MakeSpan(&vectors_[word * kDim], kDim);
    out << corpus_.words[word] << ' ' << absl::StrJoin(vector, " ") << '\n';
  }
  out.close();
  if (!out) throw std::system_error(errno, std::generic_category(), "cannot write " + path);
}

std::vector<int64_t> Vectors::Nearest(const std::vector<float>& queries, int64_t k,
                                      std::vector<std::vector<int64_t>> exclude) const {
  return Check(common_.Nearest(queries, k, {embank::Metric::kCosine, std::move(exclude)})).ids;
}

void Vectors::PrintNeighbours(const std::string& word) const {
  const auto found = std::find(corpus_.words.begin(), corpus_.words.end(), word);
  const bool known = found != corpus_.words.end();
  const auto index = static_cast<int32_t>(found - corpus_.words.begin());
  std::vector<float> vector(kDim);
  Check(table_.LookupBags(known ? corpus_.Bag(index) : corpus_.NgramRows(word),
                          {.offsets = {0}, .mode = embank::BagMode::kMean},
                          absl::MakeSpan(vector)));
  whitener_.Apply(vector);

  std::vector<int64_t> itself;
  if (index < common_.rows()) itself.push_back(index);
  std::vector<std::string> nearest;
  for (const int64_t id : Nearest(vector, 6, {itself})) {
    if (id >= 0) nearest.push_back(corpus_.words[id]);
  }
  absl::PrintF("  %s%s: %s\n", word, known ? "" : " (not in the vocabulary)",
               absl::StrJoin(nearest, ", "));
}

void Vectors::PrintScore(const std::vector<Analogy>& analogies) const {
  absl::flat_hash_map<std::string, int64_t> index;
  for (int64_t word = 0; word < common_.rows(); ++word) index[corpus_.words[word]] = word;
  std::vector<float> directions;  // b - a + c
  std::vector<std::vector<int64_t>> given;
  std::vector<int64_t> answers;
  for (const Analogy& words : analogies) {
    if (!std::all_of(words.begin(), words.end(), [&](auto& w) { return index.contains(w); }))
      continue;
    given.push_back({index[words[0]], index[words[1]], index[words[2]]});
    answers.push_back(index[words[3]]);
    directions.resize(answers.size() * kDim);
    for (size_t i = 0; i < 3; ++i) {
      const float* const vector = &vectors_[given.back()[i] * kDim];
      AddScaled(&directions[directions.size() - kDim],
                (i == 0 ? -1.0F : 1.0F) / std::sqrt(Dot(vector, vector)), vector);
    }
  }
  const std::vector<int64_t> found = Nearest(directions, 1, std::move(given));
  const int asked = static_cast<int>(answers.size());
  int right = 0;
  for (int i = 0; i < asked; ++i) right += found[i] == answers[i] ? 1 : 0;
  absl::PrintF(
      "Analogies: %.1f%% right (%d of %d; %d more have a word outside the %d most frequent)\n",
      100.0 * right / std::max(asked, 1), right, asked, analogies.size() - asked, index.size());
}
