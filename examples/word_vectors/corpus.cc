#include "corpus.h"

#include <algorithm>
#include <iostream>
#include <stdexcept>
#include <utility>

#include <absl/container/flat_hash_map.h>
#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>

#include "text.h"

namespace {

constexpr size_t kShortestNgram = 3;
constexpr size_t kLongestNgram = 6;

// Numbers words as they come, and renumbers them by frequency at the end.
class Builder {
 public:
  void Add(const std::string& line) {
    for (std::string& word : SplitWords(line)) {
      const auto [found, is_new] = index_.try_emplace(word, words_.size());
      if (is_new) words_.emplace_back(std::move(word), 0);
      ++words_[found->second].second;
      corpus_.text.push_back(found->second);
      ++corpus_.length;
    }
  }

  void Break() { corpus_.text.push_back(kBreak); }

  Corpus Finish(int min_count) && {
    constexpr int32_t kRare = -2;
    std::stable_sort(words_.begin(), words_.end(),
                     [](const auto& a, const auto& b) { return a.second > b.second; });
    std::vector<int32_t> rank(words_.size(), kRare);
    for (const auto& [word, count] : words_) {
      if (count < min_count) break;
      rank[index_[word]] = static_cast<int32_t>(corpus_.words.size());
      corpus_.words.push_back(word);
      corpus_.counts.push_back(count);
    }
    if (corpus_.words.size() < 2) {
      throw std::runtime_error(absl::StrCat("of the text's ", corpus_.length,
                                            " words, fewer than two occur at least ", min_count,
                                            " times; give more text, or lower --min-count"));
    }
    for (int32_t& word : corpus_.text) word = word == kBreak ? kBreak : rank[word];
    std::erase(corpus_.text, kRare);
    const auto both_words = [](int32_t a, int32_t b) { return a != kBreak && b != kBreak; };
    if (std::adjacent_find(corpus_.text.begin(), corpus_.text.end(), both_words) ==
        corpus_.text.end()) {
      throw std::runtime_error("no line of the text has two words, so no word has a context");
    }
    return std::move(corpus_);
  }

 private:
  absl::flat_hash_map<std::string, int32_t> index_;
  std::vector<std::pair<std::string, int64_t>> words_;  // With their counts.
  Corpus corpus_;
};

}  // namespace

Corpus Corpus::FromFile(const std::string& path, int min_count) {
  Builder builder;
  const size_t not_utf8 = ForEachLine(path, [&](const std::string& line) {
    builder.Add(line);
    builder.Break();
  });
  if (not_utf8 > 0) {
    std::cerr << path << ":" << not_utf8 << ": not UTF-8; such lines are read as Windows-1252\n";
  }
  return std::move(builder).Finish(min_count);
}

Corpus Corpus::FromDictionaries(int min_count) {
  Builder builder;
  for (const char* path : {"/usr/share/dictd/gcide.dict.dz", "/usr/share/dictd/wn.dict.dz"}) {
    int brackets = 0;            // Inside [a note].
    bool pronunciation = false;  // Inside \a pronunciation\ .
    ForEachLine(path, [&](std::string& line) {
      const bool new_entry = !line.empty() && line[0] != ' ';
      if (new_entry) builder.Break();
      if (new_entry || line.empty()) {
        brackets = 0;
        pronunciation = false;
      }
      for (char& c : line) {
        if (c == '[') ++brackets;
        if (c == ']' && brackets > 0) --brackets;
        if (c == '\\') pronunciation = !pronunciation;
        if (brackets > 0 || pronunciation || !absl::ascii_isalpha(c)) c = ' ';
      }
      builder.Add(line);
    });
  }
  return std::move(builder).Finish(min_count);
}

std::vector<int64_t> Corpus::NgramRows(const std::string& word) const {
  const std::string marked = "<" + word + ">";
  const auto starts_character = [&](size_t i) {
    return i == marked.size() || (marked[i] & 0xc0) != 0x80;
  };
  std::vector<int64_t> rows;
  for (size_t begin = 0; begin < marked.size(); ++begin) {
    if (!starts_character(begin)) continue;
    uint32_t hash = 2166136261;  // FNV-1a.
    for (size_t i = begin, length = 0; i < marked.size() && length < kLongestNgram; ++i) {
      hash = (hash ^ static_cast<uint8_t>(marked[i])) * 16777619;
      if (starts_character(i + 1) && ++length >= kShortestNgram) {
        rows.push_back(std::ssize(words) + hash % kNgramRows);
      }
    }
  }
  return rows;
}

std::vector<int64_t> Corpus::Bag(int32_t index) const {
  std::vector<int64_t> rows = NgramRows(words[index]);
  rows.push_back(index);
  return rows;
}
