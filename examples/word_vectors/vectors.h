// What to do with a trained table.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include <embank/client.h>

#include "corpus.h"
#include "whitener.h"

// a is to b as c is to d.
using Analogy = std::array<std::string, 4>;

// Reads four words a line. Lines that start with a colon are headings.
std::vector<Analogy> ReadAnalogies(const std::string& path);

// The vocabulary's vectors, whitened. The most frequent go into a frozen table, which the shards
// search.
class Vectors {
 public:
  Vectors(const embank::Client& client, embank::Table table, const Corpus& corpus);

  // In word2vec's text format.
  void Write(const std::string& path) const;

  // `word` need not be in the vocabulary: its n-grams give it a vector.
  void PrintNeighbours(const std::string& word) const;

  // Among the 30,000 most frequent words, skipping questions with any other, as gensim can.
  void PrintScore(const std::vector<Analogy>& analogies) const;

 private:
  // The `k` common words nearest to each of `queries`, by their cosines.
  std::vector<int64_t> Nearest(const std::vector<float>& queries, int64_t k,
                               std::vector<std::vector<int64_t>> exclude) const;

  const embank::Table table_;
  const Corpus& corpus_;
  const embank::Table common_;
  std::vector<float> vectors_;
  const Whitener whitener_;
};
