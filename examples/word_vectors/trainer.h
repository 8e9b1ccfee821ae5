// Skip-gram with negative sampling and subwords, as in Bojanowski et al., "Enriching Word Vectors
// with Subword Information". Both of the model's tables live on the shards.
#pragma once

#include <embank/client.h>

#include "corpus.h"

struct Model {
  embank::Table input;   // A row for each word, then kNgramRows for hashed n-grams.
  embank::Table output;  // A row for each word as a context.
};

Model Train(const embank::Client& client, const Corpus& corpus, int epochs, int threads);
