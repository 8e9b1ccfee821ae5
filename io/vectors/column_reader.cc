#include "io/vectors/column_reader.h"

#include <optional>
#include <string>
#include <utility>

#include "common/base/status_macros.h"
#include "io/vectors/text_records.h"
#include "io/vectors/word_reader.h"

namespace embank::io {
namespace {

class ColumnReader final : public WordReader {
 public:
  ColumnReader(Input input, TextLayout layout)
      : WordReader(std::move(input), layout.lines_before, layout.shape, std::move(layout.warnings)),
        dialect_(layout.dialect),
        has_index_(layout.has_index),
        records_(input_, lines_, dialect_) {}

 private:
  bool is_named() const { return shape_.has_words || shape_.has_ids; }

  absl::StatusOr<std::string_view> NextText() override {
    while (true) {
      EMBANK_ASSIGN_OR_RETURN(const std::string_view record, records_.Next());
      if (is_named() || !IsRemark(record)) return record;
    }
  }

  absl::StatusOr<std::string_view> ReadRow(std::span<float> row) override {
    EMBANK_ASSIGN_OR_RETURN(const std::string_view record, NextText());
    if (record.empty()) return EndsEarly();
    Fields fields(record, dialect_);
    if (has_index_) fields.Next();
    const Field word = is_named() ? fields.Next().value_or(Field{}) : Field{};
    bool is_padded = dialect_.separator == ' ';
    int64_t count = 0;
    for (std::optional<Field> field; (field = fields.Next()); ++count) {
      const std::optional<float> number = ParseNumber(field->text);
      if (!number) return NotANumber(*field, count);
      EMBANK_RETURN_IF_ERROR(CheckDecimalMarks(field->text));
      is_padded = is_padded || (!field->quoted && field->padded.size() != field->text.size());
      if (count < shape_.dim) row[count] = *number;
    }
    if (count != shape_.dim) {
      return Refuse(is_named() ? ShowText(word.text) : "it", " has ", Plural(count, "number"),
                    ", not ", shape_.dim);
    }
    // A tokenizer's " the" is not "the", so spaces go only if the numbers have them too.
    if (!word.quoted) return is_padded ? word.text : word.padded;
    word_ = word.Unescaped();
    return std::string_view(word_);
  }

  absl::Status NotANumber(const Field& field, int64_t position) const {
    if (field.text.empty()) return Refuse("number ", position + 1, " is missing");
    const char* advice = "";
    if (position == 0 && !is_named())
      advice = "; if the first column is words, give --has-words, or has_words=True";
    if (position == 0 && is_named()) advice = "; if it is part of the word, that needs quotes";
    return Refuse(ShowText(field.text), " is not a number", advice);
  }

  const Dialect dialect_;
  const bool has_index_;
  Records records_;
  std::string word_;
};

}  // namespace

std::unique_ptr<MatrixReader> ReadColumns(Input input, TextLayout layout) {
  return std::make_unique<ColumnReader>(std::move(input), std::move(layout));
}

}  // namespace embank::io
