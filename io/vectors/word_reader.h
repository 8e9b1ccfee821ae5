// What the readers of text and of word2vec's binary format share. They read a row at a time.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "io/vectors/matrix_reader.h"
#include "io/vectors/repeats.h"
#include "io/vectors/text_lines.h"

namespace embank::io {

// If the shape has IDs, they are the words.
class WordReader : public MatrixReader {
 public:
  WordReader(Input input, int64_t lines_read, MatrixShape shape,
             std::vector<std::string> warnings = {})
      : input_(std::move(input)),
        lines_(input_, lines_read),
        shape_(shape),
        warnings_(std::move(warnings)) {}

  const MatrixShape& shape() const final { return shape_; }
  absl::Status Read(size_t count, Vectors& vectors) final;
  absl::StatusOr<std::vector<std::string>> Finish() override;

 protected:
  // The words that a warning is about: how many there are, and which came first.
  struct FlaggedWords {
    int64_t count = 0;
    std::string first;
  };

  // Returns its word, which is valid until the next use of the input.
  virtual absl::StatusOr<std::string_view> ReadRow(std::span<float> row) = 0;
  // The text of the next row, or nothing at the end.
  virtual absl::StatusOr<std::string_view> NextText() { return lines_.Next(); }
  virtual std::string Place() const { return absl::StrCat("line ", lines_.number()); }

  template <typename... Words>
  absl::Status Refuse(const Words&... problem) const {
    return input_.Refuse(Place(), ": ", problem...);
  }

  absl::Status EndsEarly() const;
  // Refuses a file that has numbers of both kinds, of which one may have its thousands marked.
  absl::Status CheckDecimalMarks(std::string_view numbers);
  void Flag(FlaggedWords& flagged, std::string_view word) const;
  void Warn(const FlaggedWords& flagged, const char* what,
            std::vector<std::string>& warnings) const;

  Input input_;
  Lines lines_;
  const MatrixShape shape_;
  int64_t rows_read_ = 0;

 private:
  absl::Status Keep(std::string_view word, Vectors& vectors);

  std::vector<std::string> warnings_;
  Repeats repeats_;
  FlaggedWords repeated_;
  bool has_points_ = false;
  bool has_commas_ = false;
};

}  // namespace embank::io
