#include "vectors.h"

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <fstream>
#include <limits>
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
constexpr float kExcluded = -std::numeric_limits<float>::infinity();

size_t IndexOfBest(const std::vector<float>& scores) {
  return std::max_element(scores.begin(), scores.end()) - scores.begin();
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

Vectors::Vectors(embank::Table table, const Corpus& corpus)
    : table_(std::move(table)), corpus_(corpus), vectors_(corpus.words.size() * kDim) {
  constexpr size_t kBatch = 2048;
  for (size_t begin = 0; begin < corpus.words.size(); begin += kBatch) {
    std::vector<int64_t> ids;
    std::vector<int64_t> offsets;
    for (size_t word = begin; word < std::min(begin + kBatch, corpus.words.size()); ++word) {
      offsets.push_back(std::ssize(ids));
      for (const int64_t id : corpus.Bag(static_cast<int32_t>(word))) ids.push_back(id);
    }
    Check(table_.LookupBags(ids, {.offsets = offsets, .mode = embank::BagMode::kMean},
                            {&vectors_[begin * kDim], offsets.size() * kDim}));
  }
  for (size_t i = 0; i < vectors_.size(); i += kDim) {
    inverse_lengths_.push_back(1 / std::sqrt(Dot(&vectors_[i], &vectors_[i])));
  }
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

VECTORIZED std::vector<float> Vectors::Similarities(const float* direction, size_t count) const {
  std::vector<float> scores(std::min(count, corpus_.words.size()));
  for (size_t word = 0; word < scores.size(); ++word) {
    scores[word] = Dot(direction, &vectors_[word * kDim]) * inverse_lengths_[word];
  }
  return scores;
}

void Vectors::PrintNeighbours(const std::string& word) const {
  const auto found = std::find(corpus_.words.begin(), corpus_.words.end(), word);
  const bool known = found != corpus_.words.end();
  const auto index = static_cast<int32_t>(found - corpus_.words.begin());
  std::array<float, kDim> vector{};
  Check(table_.LookupBags(known ? corpus_.Bag(index) : corpus_.NgramRows(word),
                          {.offsets = {0}, .mode = embank::BagMode::kMean},
                          absl::MakeSpan(vector)));

  std::vector<float> scores = Similarities(vector.data(), kCommonWords);
  if (index < std::ssize(scores)) scores[index] = kExcluded;
  std::vector<std::string> nearest;
  for (size_t best = 0; nearest.size() < 6 && scores[best = IndexOfBest(scores)] != kExcluded;) {
    nearest.push_back(corpus_.words[best]);
    scores[best] = kExcluded;
  }
  absl::PrintF("  %s%s: %s\n", word, known ? "" : " (not in the vocabulary)",
               absl::StrJoin(nearest, ", "));
}

void Vectors::PrintScore(const std::vector<Analogy>& analogies) const {
  absl::flat_hash_map<std::string, size_t> index;
  for (size_t word = 0; word < std::min(kCommonWords, corpus_.words.size()); ++word) {
    index[corpus_.words[word]] = word;
  }
  int asked = 0;
  int right = 0;
  for (const Analogy& words : analogies) {
    if (!std::all_of(words.begin(), words.end(), [&](auto& w) { return index.contains(w); }))
      continue;
    std::array<float, kDim> direction{};  // b - a + c
    for (size_t i = 0; i < 3; ++i) {
      const size_t word = index[words[i]];
      AddScaled(direction.data(), (i == 0 ? -1.0F : 1.0F) * inverse_lengths_[word],
                &vectors_[word * kDim]);
    }
    std::vector<float> scores = Similarities(direction.data(), kCommonWords);
    for (size_t i = 0; i < 3; ++i) scores[index[words[i]]] = kExcluded;
    ++asked;
    if (IndexOfBest(scores) == index[words[3]]) ++right;
  }
  absl::PrintF(
      "Analogies: %.1f%% right (%d of %d; %d more have a word outside the %d most frequent)\n",
      100.0 * right / std::max(asked, 1), right, asked, analogies.size() - asked, index.size());
}
