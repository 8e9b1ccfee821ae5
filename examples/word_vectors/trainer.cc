#include "trainer.h"

#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <random>
#include <span>
#include <vector>

#include <absl/strings/str_format.h>

#include "common.h"

namespace {

constexpr size_t kBatch = 2048;   // Centre words in a step.
constexpr size_t kWindow = 5;     // The farthest context on each side.
constexpr double kSample = 1e-4;  // Words more frequent than this are thinned out.
// Each context word is set against 5 negatives. Drawing 30 for every 8 centres, and weighting them
// to match, needs an eighth of the rows that separate draws would.
constexpr float kNegativesPerContext = 5;
constexpr size_t kNegatives = 30;
constexpr size_t kGroup = 8;
constexpr double kInputRate = 0.5;
constexpr double kOutputRate = 0.3;

// One step's IDs, and room for its rows. This is all of the model that the trainer ever holds.
struct Batch {
  std::vector<int64_t> input_ids;  // A bag for each centre.
  std::vector<int64_t> offsets;
  std::vector<int64_t> output_ids;  // For each group: its negatives, then each centre's contexts.
  std::vector<size_t> context_counts;
  std::vector<float> centres, centre_gradients, outputs, output_gradients;
};

class Sampler {
 public:
  explicit Sampler(const Corpus& corpus) : corpus_(corpus) {
    for (int32_t word = 0; word < std::ssize(corpus.words); ++word) {
      bags_.push_back(corpus.Bag(word));
      // Negatives are drawn in proportion to count^0.75.
      const auto copies = static_cast<size_t>(std::pow(corpus.counts[word], 0.75));
      negatives_.insert(negatives_.end(), copies, word);
    }
  }

  // Thins out the text anew, and returns the positions of its words in random order.
  std::vector<uint32_t> StartEpoch() {
    text_.clear();
    std::vector<uint32_t> positions;
    for (const int32_t word : corpus_.text) {
      if (word != kBreak) {
        const double rarity = kSample * static_cast<double>(corpus_.length) /
                              static_cast<double>(corpus_.counts[word]);
        if (std::uniform_real_distribution()(random_) > std::sqrt(rarity) + rarity) continue;
        positions.push_back(text_.size());
      }
      text_.push_back(word);
    }
    std::shuffle(positions.begin(), positions.end(), random_);
    return positions;
  }

  void Fill(std::span<const uint32_t> positions, Batch& batch) {
    batch.input_ids.clear();
    batch.offsets.clear();
    batch.output_ids.clear();
    batch.context_counts.clear();
    for (const size_t centre : positions) {
      for (size_t i = 0; batch.offsets.size() % kGroup == 0 && i < kNegatives; ++i) {
        batch.output_ids.push_back(negatives_[random_() % negatives_.size()]);
      }
      const std::vector<int64_t>& bag = bags_[text_[centre]];
      batch.offsets.push_back(std::ssize(batch.input_ids));
      batch.input_ids.insert(batch.input_ids.end(), bag.begin(), bag.end());

      const size_t reach = 1 + random_() % kWindow;
      size_t first = centre;
      size_t last = centre;
      while (centre - first < reach && first > 0 && text_[first - 1] != kBreak) --first;
      while (last - centre < reach && last + 1 < text_.size() && text_[last + 1] != kBreak) ++last;
      for (size_t i = first; i <= last; ++i) {
        if (i != centre) batch.output_ids.push_back(text_[i]);
      }
      batch.context_counts.push_back(last - first);
    }
    batch.centres.resize(positions.size() * kDim);
    batch.outputs.resize(batch.output_ids.size() * kDim);
  }

 private:
  const Corpus& corpus_;
  std::vector<std::vector<int64_t>> bags_;
  std::vector<int32_t> negatives_;
  std::vector<int32_t> text_;
  std::mt19937_64 random_{1};
};

// Logistic regression: does this output word occur near this centre? Returns the mean loss for a
// context word and its negatives, estimated from the first centre of each group.
VECTORIZED double ComputeGradients(Batch& batch) {
  batch.centre_gradients.assign(batch.centres.size(), 0);
  batch.output_gradients.assign(batch.outputs.size(), 0);
  double loss = 0;
  size_t scored = 0;
  size_t next_output = 0;
  size_t negatives = 0;
  for (size_t c = 0; c < batch.context_counts.size(); ++c) {
    const size_t contexts = batch.context_counts[c];
    if (c % kGroup == 0) {
      negatives = std::exchange(next_output, next_output + kNegatives);
      scored += contexts;
    }
    const float negative_weight = kNegativesPerContext * static_cast<float>(contexts) / kNegatives;
    for (size_t i = 0; i < contexts + kNegatives; ++i) {
      const bool near = i < contexts;
      const size_t o = near ? next_output++ : negatives + i - contexts;
      const float* centre = &batch.centres[c * kDim];
      const float* output = &batch.outputs[o * kDim];
      const float p = 1 / (1 + std::exp(-Dot(centre, output)));
      const float error = near ? p - 1 : p * negative_weight;
      AddScaled(&batch.centre_gradients[c * kDim], error, output);
      AddScaled(&batch.output_gradients[o * kDim], error, centre);
      if (c % kGroup == 0) {
        loss -= near ? std::log(p + 1e-7) : negative_weight * std::log(1 + 1e-7 - p);
      }
    }
  }
  return loss / static_cast<double>(std::max<size_t>(scored, 1));
}

// One round trip fetches the batch's rows from both tables, and one sends their gradients back.
double Step(const embank::Client& client, const Model& model, Batch& batch, double rate_left) {
  const embank::Bags mean{.offsets = batch.offsets, .mode = embank::BagMode::kMean};
  Check(client.LookupMany({{model.input, batch.input_ids, absl::MakeSpan(batch.centres), mean},
                           {model.output, batch.output_ids, absl::MakeSpan(batch.outputs)}}));
  const double loss = ComputeGradients(batch);
  // As in fastText, each row of a bag takes the whole gradient, and not its share of the mean.
  const embank::Bags sum{.offsets = batch.offsets, .mode = embank::BagMode::kSum};
  Check(client.UpdateMany(
      {{model.input, batch.input_ids, batch.centre_gradients, sum, kInputRate * rate_left},
       {model.output, batch.output_ids, batch.output_gradients, {}, kOutputRate * rate_left}}));
  return loss;
}

Model CreateModel(const embank::Client& client, int64_t words) {
  // Starting from 0, Adagrad's first step on a row would be a full-sized one in every column.
  const embank::Adagrad optimizer{.initial_accumulator_value = 10};
  return {Check(client.CreateTable({.name = "word_vectors/input",
                                    .rows = words + kNgramRows,
                                    .dim = kDim,
                                    .init = embank::Uniform{-1.0 / kDim, 1.0 / kDim},
                                    .optimizer = optimizer},
                                   {.replace = true})),
          Check(client.CreateTable({.name = "word_vectors/output",
                                    .rows = words,
                                    .dim = kDim,
                                    .init = embank::Constant{0},
                                    .optimizer = optimizer},
                                   {.replace = true}))};
}

}  // namespace

Model Train(const embank::Client& client, const Corpus& corpus, int epochs) {
  Model model = CreateModel(client, std::ssize(corpus.words));
  const bool terminal = isatty(STDERR_FILENO) != 0;
  const absl::Time start = absl::Now();
  Sampler sampler(corpus);
  Batch batch;
  double done = 0;
  int shown = 0;
  for (int epoch = 0; epoch < epochs; ++epoch) {
    const std::vector<uint32_t> positions = sampler.StartEpoch();
    for (size_t begin = 0, end = 0; begin < positions.size(); begin = end) {
      end = std::min(begin + kBatch, positions.size());
      sampler.Fill({positions.data() + begin, end - begin}, batch);
      const double loss = Step(client, model, batch, 1 - done);

      done = (epoch + static_cast<double>(end) / static_cast<double>(positions.size())) / epochs;
      const int percent = static_cast<int>(100 * done);
      if (percent < shown + (terminal ? 1 : 10) && percent < 100) continue;
      shown = percent;
      const double words = done * epochs * static_cast<double>(corpus.length);
      absl::FPrintF(stderr, "  %3d%%  loss %.3f  %6.0fk words/s%s", percent, loss,
                    words / absl::ToDoubleMilliseconds(absl::Now() - start),
                    terminal && percent < 100 ? "\r" : "\n");
    }
  }
  return model;
}
