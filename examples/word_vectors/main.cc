// Trains word vectors on an embank cluster. trainer.cc is the part to read.
#include <sys/resource.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <system_error>

#include <CLI/CLI.hpp>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include "common.h"
#include "text.h"
#include "trainer.h"
#include "vectors.h"

namespace {

struct Flags {
  std::string corpus;
  std::string output;
  std::string analogies;
  std::string save_text;
  std::vector<std::string> queries;
  int epochs = 0;
  int min_count = 5;
  int threads = 2;
};

// Finds out before training, and without emptying the file, whether it can be written.
void CheckWritable(const std::string& path, const Flags& flags) {
  if (path.empty()) return;
  std::error_code missing;
  for (const std::string& input : {flags.corpus, flags.analogies}) {
    if (std::filesystem::equivalent(path, input, missing)) {
      throw std::runtime_error(path + " is an input, and would be overwritten");
    }
  }
  const bool existed = std::filesystem::exists(std::filesystem::symlink_status(path, missing));
  if (!std::ofstream(path, std::ios::app)) {
    throw std::system_error(errno, std::generic_category(), "cannot write " + path);
  }
  if (!existed) std::filesystem::remove(path);
}

void SaveText(const Corpus& corpus, const std::string& path) {
  std::ofstream out(path);
  for (const int32_t word : corpus.text) {
    word == kBreak ? out << '\n' : out << corpus.words[word] << ' ';
  }
  out.close();
  if (!out) throw std::system_error(errno, std::generic_category(), "cannot write " + path);
}

std::vector<std::string> Queries(const Flags& flags, const Corpus& corpus) {
  if (!flags.queries.empty()) return SplitWords(absl::StrJoin(flags.queries, " "));
  if (flags.corpus.empty()) return {"king", "guitar", "oxygen", "france", "astronomey"};
  // Some fairly common words, and the longest of them with its last character doubled.
  std::vector<std::string> words;
  for (const size_t divisor : {40, 20, 10, 5}) {
    words.push_back(corpus.words[corpus.words.size() / divisor]);
  }
  words.erase(std::unique(words.begin(), words.end()), words.end());
  const std::string longest = *std::max_element(
      words.begin(), words.end(), [](const auto& a, const auto& b) { return a.size() < b.size(); });
  size_t last = longest.size() - 1;
  while ((longest[last] & 0xc0) == 0x80) --last;
  words.push_back(longest + longest.substr(last));
  return words;
}

void Run(const Flags& flags) {
  if (!flags.output.empty() && !flags.save_text.empty() &&
      std::filesystem::weakly_canonical(std::filesystem::absolute(flags.output)) ==
          std::filesystem::weakly_canonical(std::filesystem::absolute(flags.save_text))) {
    throw std::runtime_error("--output and --save-text name the same file");
  }
  for (const std::string& query : flags.queries) {
    if (SplitWords(query).empty())
      throw std::runtime_error("--query " + query + " has no word in it");
  }
  CheckWritable(flags.output, flags);
  CheckWritable(flags.save_text, flags);
  std::vector<Analogy> analogies;
  if (!flags.analogies.empty()) analogies = ReadAnalogies(flags.analogies);
  const embank::Client client = Check(embank::Client::ConnectFromEnvironment());

  const absl::Time start = absl::Now();
  const Corpus corpus = flags.corpus.empty() ? Corpus::FromDictionaries(flags.min_count)
                                             : Corpus::FromFile(flags.corpus, flags.min_count);
  // A short text is too few steps to learn anything from in one pass.
  const int epochs = flags.epochs > 0
                         ? flags.epochs
                         : static_cast<int>(std::clamp<int64_t>(4'000'000 / corpus.length, 1, 200));
  absl::PrintF("Training on %d words, with a vocabulary of %d; epochs: %d; shards: %d\n",
               corpus.length, corpus.words.size(), epochs, client.addresses().size());
  const Model model = Train(client, corpus, epochs, flags.threads);
  absl::PrintF("Read and trained in %.1f s\n\nNearest neighbours:\n",
               absl::ToDoubleSeconds(absl::Now() - start));

  const Vectors vectors(client, model.input, corpus);
  for (const std::string& word : Queries(flags, corpus)) vectors.PrintNeighbours(word);
  absl::PrintF("\n");
  if (!flags.output.empty()) vectors.Write(flags.output);
  if (!flags.save_text.empty()) SaveText(corpus, flags.save_text);
  if (!analogies.empty()) vectors.PrintScore(analogies);

  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  absl::PrintF(
      "Input table: %d rows x %d floats; %.0f MiB on the shards, with its optimizer state\n"
      "Trainer's peak memory: %d MiB\n",
      model.input.rows(), model.input.dim(), embank::TableBytes(model.input.spec()) / (1 << 20),
      usage.ru_maxrss / 1024);
}

}  // namespace

int main(int argc, char** argv) try {
  Flags flags;
  CLI::App app("Trains word vectors with subwords on the cluster in EMBANK_CLUSTER");
  const auto positive = CLI::Range(1, 1'000'000'000).description("");
  app.add_option("--corpus", flags.corpus,
                 "Text in any script, gzipped or not (default: dict-gcide and dict-wn)")
      ->type_name("FILE");
  app.add_option("--output", flags.output, "Write the vectors as word2vec text")->type_name("FILE");
  app.add_option("--analogies", flags.analogies, "Score analogies: four words a line")
      ->type_name("FILE");
  app.add_option("--query", flags.queries, "Show these words' neighbours")->type_name("WORD");
  app.add_option("--epochs", flags.epochs, "Passes over the text (default: 1, more if it is short)")
      ->check(positive);
  app.add_option("--min-count", flags.min_count, "Leave out rarer words (default: 5)")
      ->check(positive);
  app.add_option("--threads", flags.threads, "Batches in flight; 1 is repeatable (default: 2)")
      ->check(CLI::Range(1, 256).description(""));
  app.add_option("--save-text", flags.save_text, "Write the words trained on, a passage a line")
      ->type_name("FILE");
  app.footer("Example:\n  embank local --shards 3 -- word_vectors --corpus book.txt --query whale");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  setlinebuf(stdout);
  Run(flags);
  return 0;
} catch (const std::exception& error) {
  std::cerr << "word_vectors: " << error.what() << '\n';
  return 1;
}
