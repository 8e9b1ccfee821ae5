#include "trainer.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <future>
#include <mutex>
#include <random>
#include <span>
#include <vector>

#include <absl/container/inlined_vector.h>
#include <absl/strings/str_format.h>
#include <absl/time/clock.h>

#include "common.h"

namespace {

constexpr size_t kBatch = 512;    // Centres in a step.
constexpr size_t kWindow = 5;     // The farthest context on each side.
constexpr double kSample = 1e-4;  // Words more frequent than this are thinned out.
// Each context word is set against 5 negatives. A group of centres shares one draw, weighted to
// match, which takes far fewer rows than separate draws would.
constexpr float kNegativesPerContext = 5;
constexpr size_t kNegatives = 40;
constexpr size_t kGroup = 8;
// With so large a first accumulator, Adagrad is plain SGD for rare rows and damps only the busy
// ones, which get the sum of many gradients in every step.
constexpr double kFirstAccumulator = 1000;
// One pass leaves the model undertrained. Higher rates score better on similarity, but worse on
// analogies.
constexpr double kInputRate = 5;
constexpr double kOutputRate = 0.8;

// A word, at a few of its places in the text. They share one fetch of its bag, which is most of the
// cost. A rare word takes its places singly, so that it still gets enough steps.
constexpr size_t kMostPlaces = 4;
constexpr size_t kEnoughSteps = 32;
using Centre = absl::InlinedVector<uint32_t, kMostPlaces>;

// One step's IDs, and room for its rows. This is all of the model that the trainer ever holds.
struct Batch {
  std::vector<int64_t> input_ids;  // A bag for each centre.
  std::vector<int64_t> offsets;
  std::vector<int64_t> output_ids;  // For each group: its negatives, then each centre's contexts.
  std::vector<size_t> context_counts;
  std::vector<float> centres, centre_gradients, outputs, output_gradients;
};

struct Loss {
  double sum = 0;
  size_t contexts = 0;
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

  // Thins out the text anew, and returns what is left in random order.
  std::vector<Centre> StartEpoch() {
    text_.clear();
    std::vector<std::vector<uint32_t>> places(corpus_.words.size());
    for (const int32_t word : corpus_.text) {
      if (word != kBreak) {
        const double rarity = kSample * static_cast<double>(corpus_.length) /
                              static_cast<double>(corpus_.counts[word]);
        if (rarity < 1 && uniform_(random_) > std::sqrt(rarity) + rarity) continue;
        places[word].push_back(text_.size());
      }
      text_.push_back(word);
    }
    std::vector<Centre> centres;
    for (std::vector<uint32_t>& all : places) {
      std::shuffle(all.begin(), all.end(), random_);
      const size_t share = std::clamp<size_t>(all.size() / kEnoughSteps, 1, kMostPlaces);
      for (size_t i = 0; i < all.size(); i += share) {
        centres.emplace_back(&all[i], all.data() + std::min(i + share, all.size()));
      }
    }
    std::shuffle(centres.begin(), centres.end(), random_);
    return centres;
  }

  void Fill(std::span<const Centre> centres, std::mt19937_64& random, Batch& batch) const {
    batch.input_ids.clear();
    batch.offsets.clear();
    batch.output_ids.clear();
    batch.context_counts.clear();
    for (const Centre& centre : centres) {
      for (size_t i = 0; batch.offsets.size() % kGroup == 0 && i < kNegatives; ++i) {
        batch.output_ids.push_back(negatives_[random() % negatives_.size()]);
      }
      const std::vector<int64_t>& bag = bags_[text_[centre[0]]];
      batch.offsets.push_back(std::ssize(batch.input_ids));
      batch.input_ids.insert(batch.input_ids.end(), bag.begin(), bag.end());
      const size_t before = batch.output_ids.size();
      for (const size_t place : centre)
        AddContexts(place, 1 + random() % kWindow, batch.output_ids);
      batch.context_counts.push_back(batch.output_ids.size() - before);
    }
    batch.centres.resize(centres.size() * kDim);
    batch.outputs.resize(batch.output_ids.size() * kDim);
  }

 private:
  void AddContexts(size_t place, size_t reach, std::vector<int64_t>& ids) const {
    for (size_t i = 1; i <= reach && i <= place && text_[place - i] != kBreak; ++i) {
      ids.push_back(text_[place - i]);
    }
    for (size_t i = 1; i <= reach && place + i < text_.size() && text_[place + i] != kBreak; ++i) {
      ids.push_back(text_[place + i]);
    }
  }

  const Corpus& corpus_;
  std::vector<std::vector<int64_t>> bags_;
  std::vector<int32_t> negatives_;
  std::vector<int32_t> text_;
  std::mt19937_64 random_{1};
  std::uniform_real_distribution<double> uniform_;
};

// Logistic regression: does this output word occur near this centre? The loss is that of the first
// centre of each group.
VECTORIZED Loss ComputeGradients(Batch& batch) {
  batch.centre_gradients.assign(batch.centres.size(), 0);
  batch.output_gradients.assign(batch.outputs.size(), 0);
  Loss loss;
  size_t next_output = 0;
  size_t negatives = 0;
  for (size_t c = 0; c < batch.context_counts.size(); ++c) {
    const size_t contexts = batch.context_counts[c];
    if (c % kGroup == 0) {
      negatives = std::exchange(next_output, next_output + kNegatives);
      loss.contexts += contexts;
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
        loss.sum -= near ? std::log(p + 1e-7) : negative_weight * std::log(1 + 1e-7 - p);
      }
    }
  }
  return loss;
}

// One round trip fetches the batch's rows from both tables, and one sends their gradients back.
Loss Step(const embank::Client& client, const Model& model, Batch& batch, double rate_left) {
  const embank::Bags mean{.offsets = batch.offsets, .mode = embank::BagMode::kMean};
  Check(client.LookupMany({{model.input, batch.input_ids, absl::MakeSpan(batch.centres), mean},
                           {model.output, batch.output_ids, absl::MakeSpan(batch.outputs)}}));
  const Loss loss = ComputeGradients(batch);
  // As in fastText, each row of a bag takes the whole gradient, and not its share of the mean.
  const embank::Bags sum{.offsets = batch.offsets, .mode = embank::BagMode::kSum};
  Check(client.UpdateMany(
      {{model.input, batch.input_ids, batch.centre_gradients, sum, kInputRate * rate_left},
       {model.output, batch.output_ids, batch.output_gradients, {}, kOutputRate * rate_left}}));
  return loss;
}

Model CreateModel(const embank::Client& client, int64_t words) {
  const auto create = [&](const std::string& name, int64_t rows, const embank::Initializer& init) {
    client.DropTable(name).IgnoreError();  // An earlier run's, if there is one.
    return Check(client.CreateTable(
        {.name = name,
         .rows = rows,
         .dim = kDim,
         .init = init,
         .optimizer = embank::Adagrad{.initial_accumulator_value = kFirstAccumulator}}));
  };
  return {
      create("word_vectors/input", words + kNgramRows, embank::Uniform{-1.0 / kDim, 1.0 / kDim}),
      create("word_vectors/output", words, embank::Constant{0})};
}

class Progress {
 public:
  explicit Progress(double total_words) : total_words_(total_words) {}

  // Rewrites one line on a terminal, and otherwise prints one for each tenth.
  void Show(double done, Loss loss) {
    std::lock_guard lock(mutex_);
    loss_ = {loss_.sum + loss.sum, loss_.contexts + loss.contexts};
    const int percent = static_cast<int>(100 * done);
    if (percent < std::min(shown_ + (terminal_ ? 1 : 10), 100) || shown_ == 100) return;
    shown_ = percent;
    const double mean_loss = loss_.sum / static_cast<double>(std::max<size_t>(loss_.contexts, 1));
    loss_ = {};
    absl::FPrintF(stderr, "  %3d%%  loss %.3f  %6.0fk words/s%s", percent, mean_loss,
                  done * total_words_ / absl::ToDoubleMilliseconds(absl::Now() - start_),
                  terminal_ && percent < 100 ? "\r" : "\n");
  }

 private:
  const double total_words_;
  const bool terminal_ = isatty(STDERR_FILENO) != 0;
  const absl::Time start_ = absl::Now();
  std::mutex mutex_;
  int shown_ = 0;
  Loss loss_;  // Since the last line.
};

}  // namespace

Model Train(const embank::Client& client, const Corpus& corpus, int epochs, int threads) {
  Model model = CreateModel(client, std::ssize(corpus.words));
  Sampler sampler(corpus);
  // In a small vocabulary, a full batch would pile too many gradients on every row.
  const size_t batch_size = std::clamp<size_t>(corpus.words.size() / 8, kGroup, kBatch);
  Progress progress(static_cast<double>(corpus.length) * epochs);
  for (int epoch = 0; epoch < epochs; ++epoch) {
    const std::vector<Centre> centres = sampler.StartEpoch();
    const auto done_at = [&](size_t position) {
      return (epoch + static_cast<double>(position) / static_cast<double>(centres.size())) / epochs;
    };
    // The threads share the client and the tables, with no lock of their own: one computes while
    // another waits for the shards.
    std::atomic<size_t> next = 0;
    const auto work = [&](uint64_t seed) {
      std::mt19937_64 random(seed);
      Batch batch;
      for (size_t begin = 0; (begin = next.fetch_add(batch_size)) < centres.size();) {
        const size_t end = std::min(begin + batch_size, centres.size());
        sampler.Fill({centres.data() + begin, end - begin}, random, batch);
        progress.Show(done_at(end), Step(client, model, batch, 1 - done_at(begin)));
      }
    };
    std::vector<std::future<void>> workers(threads);
    for (int i = 0; i < threads; ++i) {
      workers[i] = std::async(std::launch::async, work, int64_t{epoch} * threads + i);
    }
    for (std::future<void>& worker : workers) worker.get();
  }
  return model;
}
