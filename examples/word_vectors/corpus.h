// The text to train on, as numbers, and the table rows that make up each word.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

constexpr int64_t kNgramRows = 2'000'000;
constexpr int32_t kBreak = -1;  // Between passages. No context reaches across it.

struct Corpus {
  std::vector<std::string> words;  // Most frequent first. A word's index is its row.
  std::vector<int64_t> counts;
  std::vector<int32_t> text;  // Indexes into `words`, and breaks. Rare words are left out.
  int64_t length = 0;         // In words, the rare ones included.

  // Each line of the file is a passage.
  static Corpus FromFile(const std::string& path, int min_count);

  // Each entry of Debian's dict-gcide and dict-wn is a passage.
  static Corpus FromDictionaries(int min_count);

  // The rows of the word's character n-grams, which lie after the words' own. Any string has them.
  std::vector<int64_t> NgramRows(const std::string& word) const;

  // The rows whose mean is the vector of words[index]: its own and its n-grams'.
  std::vector<int64_t> Bag(int32_t index) const;
};
