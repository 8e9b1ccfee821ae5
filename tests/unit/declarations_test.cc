// The declarations of initializers and optimizers, and what is driven from them.
#include "common/model/declarations.h"

#include <cmath>
#include <cstddef>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include <absl/strings/str_join.h>

#include "cli/flags/table_flags.h"
#include "common/model/features.h"
#include "common/model/spec.h"
#include "common/wire/convert.h"
#include "io/checkpoint/manifest.h"
#include "io/checkpoint/row_block.h"
#include "server/kernels/device.h"
#include "server/kernels/rules.h"
#include "tests/support/matchers.h"

namespace embank::test {
namespace {

TableSpec SpecWith(const Initializer& init, const Optimizer& optimizer) {
  return {.name = "t", .rows = 1, .dim = 10, .init = init, .optimizer = optimizer, .seed = 1};
}

// Gives each setting a valid value that no other has.
template <typename Choice>
Choice WithDistinctSettings(Choice choice) {
  double next = 0;
  for (const Setting& setting : Declare(choice).settings) *setting.value = next += 0.0625;
  return choice;
}

std::vector<TableSpec> SpecsOfEachKind() {
  std::vector<TableSpec> specs;
  for (const Initializer& init : EachKind<Initializer>()) {
    for (const Optimizer& optimizer : EachKind<Optimizer>())
      specs.push_back(SpecWith(WithDistinctSettings(init), WithDistinctSettings(optimizer)));
  }
  return specs;
}

template <typename Choice>
void ExpectEveryFieldIsDeclared() {
  for (Choice& choice : EachKind<Choice>()) {
    const Declaration declaration = Declare(choice);
    const size_t bytes = std::visit([](const auto& kind) { return sizeof(kind); }, choice);
    EXPECT_EQ(std::max<size_t>(declaration.settings.size() * sizeof(double), 1), bytes)
        << declaration.name;

    const auto* field = v1::TableSpec::descriptor()->FindFieldByName(declaration.key);
    ASSERT_NE(field, nullptr) << declaration.key;
    std::vector<std::string> in_proto(field->message_type()->field_count());
    for (size_t i = 0; i < in_proto.size(); ++i)
      in_proto[i] = field->message_type()->field(static_cast<int>(i))->name();
    std::vector<std::string> declared;
    for (const Setting& setting : declaration.settings) declared.emplace_back(setting.key);
    EXPECT_THAT(declared, testing::UnorderedElementsAreArray(in_proto));
  }
}

TEST(Declarations, CoverEveryFieldOfTheStructAndOfTheMessage) {
  ExpectEveryFieldIsDeclared<Initializer>();
  ExpectEveryFieldIsDeclared<Optimizer>();
}

TEST(Declarations, GiveTheKernelsTheStateThatTheirRulesUse) {
  for (Optimizer& optimizer : EachKind<Optimizer>()) {
    std::vector<StateTensor::Shape> declared;
    for (const StateTensor& tensor : Declare(optimizer).state) declared.push_back(tensor.shape);
    const auto used = []<typename Rule>(const Rule&) {
      std::vector shapes(Rule::kStateTensors, StateTensor::kPerWeight);
      if (RowWiseRule<Rule>) shapes.push_back(StateTensor::kPerRow);
      return shapes;
    };
    EXPECT_EQ(declared, std::visit(used, MakeUpdateRule(optimizer, 1, 1).step))
        << ToString(optimizer);
  }
}

TEST(Declarations, EachStateTensorStartsAtItsOwnValue) {
  const TableSpec spec{.dim = 2, .optimizer = SparseAdam{}};
  std::vector<float> record(6);
  auto* const address = reinterpret_cast<std::byte*>(record.data());
  const uint64_t key = 0;
  HostDevice().Initialize(MakeRecordFormat(spec), {ConstantRule{1}, {&key, 1}}, {2, 3},
                          {&address, 1});
  EXPECT_THAT(record, testing::ElementsAre(1, 1, 2, 2, 3, 3));
  EXPECT_EQ(InitialState(Adagrad{.initial_accumulator_value = 0.5}).first, 0.5F);
}

TEST(Declarations, PrintAsInPython) {
  EXPECT_EQ(ToString(Initializer(Uniform{-1, 2})), "Uniform(low=-1, high=2)");
  EXPECT_EQ(ToString(Optimizer(SGD{0.5})), "SGD(lr=0.5)");
  EXPECT_EQ(ToString(Optimizer(SparseAdam{})),
            "SparseAdam(lr=0.001, betas=(0.9, 0.999), eps=1e-08, weight_decay=0)");
}

TEST(Declarations, RefuseASettingOutsideItsRange) {
  const std::vector<std::pair<TableSpec, std::string>> cases = {
      {SpecWith(Normal{.std = -1}, SGD{}), "std must be from 0 to 1e+37, not -1"},
      {SpecWith(Constant{1e38}, SGD{}), "value must be from -1e+37 to 1e+37, not 1e+38"},
      {SpecWith(Uniform{2, 1}, SGD{}), "high must be from 2 to 1e+37, not 1"},
      {SpecWith(Normal{}, Adagrad{.lr = NAN, .eps = -1}), "lr must be from 0 to 1e+37, not nan"},
      {SpecWith(Normal{}, SparseAdam{.betas = {0, 1}}),
       "betas must be at least 0 and below 1, not 1"}};
  for (const auto& [spec, message] : cases)
    EXPECT_ERROR(ResolveSpec(spec), kInvalidArgument, message);
  EXPECT_OK(ResolveSpec(SpecWith(Uniform{-3, -3}, SparseAdam{.lr = 0, .betas = {0, 0}, .eps = 0})));
}

TEST(Declarations, LayOutRecordsAndCheckpointTensors) {
  EXPECT_EQ(RecordBytes(SpecWith(Normal{}, SGD{})), 40);
  EXPECT_EQ(RecordBytes(SpecWith(Normal{}, Adagrad{})), 80);
  EXPECT_EQ(RecordBytes(SpecWith(Normal{}, RowWiseAdagrad{})), 44);
  TableSpec spec = SpecWith(Normal{}, SparseAdam{});
  spec.dtype = DType::kBFloat16;
  EXPECT_EQ(RecordBytes(spec), 100);

  const io::RowBlock block(spec);
  std::vector<std::string> tensors;
  for (const auto& [tensor, data] : block.columns())
    tensors.push_back(tensor.name + " " + tensor.dtype + " at " + std::to_string(tensor.begin));
  EXPECT_THAT(tensors, testing::ElementsAre("exp_avg F32 at 20", "exp_avg_sq F32 at 60",
                                            "weights BF16 at 0"));
}

TEST(Declarations, CarryEverySettingThroughProtobufAndTheManifest) {
  for (const TableSpec& spec : SpecsOfEachKind()) {
    EXPECT_EQ(Must(wire::FromProto(wire::ToProto(TableEntry{1, spec}))).spec, spec);
    const io::Manifest manifest{.tables = {{spec, 1, 0, {{"rows", 1, "", 1}}}}, .extra = {"extra"}};
    EXPECT_EQ(Must(io::ParseManifest(io::Compose(manifest))).tables[0].spec, spec);
  }
  v1::TableEntry proto = wire::ToProto(TableEntry{1, SpecWith(Normal{}, SparseAdam{})});
  EXPECT_EQ(proto.spec().sparse_adam().beta2(), 0.999);
  proto.mutable_spec()->clear_optimizer();
  EXPECT_ERROR(wire::FromProto(proto), kInvalidArgument, "no known optimizer");
}

TEST(Declarations, NameTheValuesOfTheFlags) {
  // Python's `plan` passes the name of the class.
  for (Optimizer& optimizer : EachKind<Optimizer>())
    EXPECT_EQ(Must(cli::ParseOptimizer(Declare(optimizer).name)), optimizer);
  EXPECT_EQ(Must(cli::ParseOptimizer("adam")), Optimizer(SparseAdam{}));
  EXPECT_ERROR(cli::ParseOptimizer(""), kInvalidArgument, "is not sgd, adagrad, row-wise-adagrad");
  EXPECT_ERROR(cli::ParseDType("int4"), kInvalidArgument,
               "is not float32, bfloat16, float16, int8 or");
}

// Shards of the release go on running, so what is assumed of them can never change.
TEST(Features, OfTheReleaseAreFrozen) {
  EXPECT_EQ(absl::StrJoin(ReleaseFeatures(), " "),
            "dtype:float32 dtype:bfloat16 init:normal init:normal.std init:normal.mean "
            "init:uniform init:uniform.low init:uniform.high init:constant init:constant.value "
            "optimizer:sgd optimizer:sgd.lr optimizer:adagrad optimizer:adagrad.lr "
            "optimizer:adagrad.eps optimizer:adagrad.initial_accumulator_value "
            "optimizer:row_wise_adagrad optimizer:row_wise_adagrad.lr "
            "optimizer:row_wise_adagrad.eps optimizer:sparse_adam optimizer:sparse_adam.lr "
            "optimizer:sparse_adam.beta1 optimizer:sparse_adam.beta2 optimizer:sparse_adam.eps "
            "optimizer:sparse_adam.weight_decay table:grow table:admit_probability");
}

TEST(Features, OfAShardIncludeThoseOfTheReleaseAndOfEveryTable) {
  EXPECT_THAT(ShardFeatures(), testing::IsSupersetOf(ReleaseFeatures()));
  for (const TableSpec& spec : SpecsOfEachKind())
    EXPECT_THAT(ShardFeatures(), testing::IsSupersetOf(FeaturesOf(spec)));
}

// An older shard would ignore a new field that has no feature.
TEST(Features, CoverEveryFieldThatATableNeedNotUse) {
  const auto& message = *v1::TableSpec::descriptor();
  for (int i = 0; i < message.field_count(); ++i) {
    const std::string name(message.field(i)->name());
    if (name == "name" || name == "rows" || name == "dim" || name == "seed" || name == "dtype")
      continue;
    const auto* const choice = message.field(i)->real_containing_oneof();
    const std::string group(choice != nullptr ? choice->name() : "table");
    EXPECT_THAT(ShardFeatures(), testing::Contains(absl::StrJoin({group, name}, ":")));
  }
}

TEST(Features, OfATableLeaveOutSettingsAtTheirDefaults) {
  TableSpec spec = SpecWith(Normal{}, SparseAdam{.betas = {0.9, 0.5}});
  spec.grow = true;
  EXPECT_THAT(FeaturesOf(spec),
              testing::ElementsAre("dtype:float32", "init:normal", "optimizer:sparse_adam",
                                   "optimizer:sparse_adam.beta2", "table:grow"));
}

TEST(Features, OfTheReleaseAreAssumedOnlyOfAShardThatListsNone) {
  EXPECT_OK(CheckFeatures("ps1:7070", {}, {"table:grow"}));
  EXPECT_OK(CheckFeatures("ps1:7070", {"new"}, {"new"}));
  EXPECT_ERROR(CheckFeatures("ps1:7070", {"new"}, {"table:grow"}), kUnimplemented, "table:grow");
  EXPECT_ERROR(CheckFeatures("ps1:7070", {}, {"table:grow", "new"}), kUnimplemented,
               "shard ps1:7070 lacks the feature \"new\"; upgrade it");
}

}  // namespace
}  // namespace embank::test
