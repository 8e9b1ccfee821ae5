// What embank knows about each initializer, optimizer and stored type, apart from its arithmetic.
// The checks, messages, sizes, checkpoints, protobuf conversions, Python bindings, flags and
// features are all driven from the declarations in declarations.cc.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include <absl/container/inlined_vector.h>
#include <embank/table_spec.h>

namespace embank {

// It leaves space in a float32 for a normal's farthest tail and for a uniform's width.
inline constexpr double kLargestSetting = 1e37;

struct SettingRange {
  double low = 0;
  double high = kLargestSetting;
  bool excludes_high = false;
};

// One number of an initializer or optimizer.
struct Setting {
  const char* name;  // In C++, Python and messages. The numbers of a tuple share one name.
  double* value;
  SettingRange range = {};
  const char* key = name;  // In the protobuf message and in a checkpoint's manifest.
  // 0 turns it off, and manifests and messages then leave it out. A setting that is added to a
  // released kind must be such a one.
  bool is_optional = false;

  bool is_off() const { return is_optional && *value == 0; }
};

// Optimizer state, in float32. A record holds its tensors after the weights, in the order in which
// they are declared.
struct StateTensor {
  enum Shape { kPerWeight, kPerRow };

  const char* name;  // In a checkpoint's files.
  Shape shape;
  double initial_value = 0;

  int64_t RowBytes(int64_t dim) const { return 4 * (shape == kPerWeight ? dim : 1); }
};

struct Declaration {
  const char* name;  // Of the C++ struct and the Python class. It is also the manifest's "kind".
  const char* key;   // Its field in the protobuf TableSpec. With dashes, it is the flag's value.
  absl::InlinedVector<Setting, 8> settings;
  // The kernels allow two tensors, of which only the last may be per row.
  absl::InlinedVector<StateTensor, 2> state = {};
  const char* alias = nullptr;  // Another value of the flag.

  // The settings as C++ and Python take them: each entry is one number, or the numbers of a tuple.
  std::vector<std::span<const Setting>> Arguments() const;

  double* Find(std::string_view setting_key) const;  // Null if it has no such setting.
};

// The settings of the result point into the argument, and can be used to change it.
Declaration Declare(Initializer& init);
Declaration Declare(Optimizer& optimizer);

// One of each kind of Initializer or of Optimizer, with its default settings.
template <typename Choice>
auto EachKind() {
  return []<typename... Kinds>(const std::variant<Kinds...>&) {
    return std::array{Choice(Kinds{})...};
  }(Choice());
}

struct StoredType {
  DType dtype;
  const char* name;
  int64_t bytes;            // Of one weight.
  const char* tensor_type;  // As safetensors names it.
  float limit = 0;  // If only frozen tables have it: every weight's magnitude is below this.
  int64_t scale_bytes = 0;  // Behind a row's weights. A file then has the whole row as bytes.

  bool trains() const { return limit == 0; }
};

std::span<const StoredType> StoredTypes();

// For a number that is no DType, the result has the name "unknown" and takes no bytes.
StoredType Declare(DType dtype);

// Of a row's weights, with their scale.
inline size_t RowBytes(DType dtype, size_t dim) {
  const StoredType type = Declare(dtype);
  return dim * type.bytes + type.scale_bytes;
}

std::optional<DType> FindStoredType(std::string_view name);

// For messages and help, as in "float32 or bfloat16".
std::string StoredTypeNames();

// The optimizers' keys as flags spell them, as in "sgd, adagrad or sparse-adam".
std::string OptimizerFlagNames();

}  // namespace embank
