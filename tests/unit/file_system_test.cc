// The local file system, and files of vectors on another one.
#include <sys/stat.h>

#include <filesystem>

#include <embank/files.h>

#include "io/base/folder.h"
#include "io/base/input.h"
#include "io/base/output.h"
#include "io/checkpoint/writer.h"
#include "io/vectors/matrix_writer.h"
#include "io/vectors/open_matrix.h"
#include "tests/support/matchers.h"
#include "tests/support/scratch_directory.h"
#include "tests/unit/memory_file_system.h"

namespace embank::test {
namespace {

TEST(LocalFiles, AUrlIsRefusedAndNothingIsMadeForIt) {
  for (const char* url : {"s3://bucket/c.npy", "s3:/bucket/c.npy", "simplecache::gs://b/c.npy"}) {
    EXPECT_ERROR(io::CheckpointWriter::Begin(io::Path(url), {}), kInvalidArgument, url, "fsspec");
    EXPECT_ERROR(InspectCheckpoint(url), kInvalidArgument, "is a URL");
    EXPECT_ERROR(LatestCheckpoint(url), kInvalidArgument, "is a URL");
    EXPECT_ERROR(io::OpenMatrix(nullptr, url), kInvalidArgument, "is a URL");
    EXPECT_ERROR(io::Output::Create(url), kInvalidArgument, "is a URL");
    EXPECT_FALSE(std::filesystem::exists(*io::Path(url).begin()));
  }
  EXPECT_ERROR(LocalFileSystem()->Open("./s3:/bucket"), kNotFound);
}

TEST(LocalFiles, AFileThatIsNotClosedLeavesNothing) {
  const ScratchDirectory scratch;
  const std::string path = scratch.Write("old", "old");
  const io::Folder folder(scratch.path());
  ASSERT_OK(io::WriteTo(*Must(LocalFileSystem()->Replace(path)), io::BytesOf("new")));
  ASSERT_OK(io::WriteTo(*Must(LocalFileSystem()->Create(path + "er")), io::BytesOf("new")));
  EXPECT_EQ(Must(folder.List()).size(), 1U);
  EXPECT_EQ(Must(folder.ReadText("old", 100)), "old");
  EXPECT_EQ(FileErrorNumber(LocalFileSystem()->Create(path).status()), EEXIST);
}

TEST(LocalFiles, APipeIsRefusedWithoutWaiting) {
  const ScratchDirectory scratch;
  const std::string path = scratch.path() / "pipe";
  ASSERT_EQ(mkfifo(path.c_str(), 0600), 0);
  EXPECT_ERROR(LocalFileSystem()->Open(path), kInvalidArgument, "pipe or a device");
  EXPECT_ERROR(LocalFileSystem()->Replace(path), kInvalidArgument, "pipe or a device");
}

TEST(Folders, ABucketAndARootHaveNothingAboveThem) {
  MemoryStore store(StoreKind::kObjects);
  const auto above = [&](const char* path) -> std::string {
    const std::optional<io::Folder> found = Must(io::Folder(path, HostOf(store)).Resolve()).Above();
    return found ? found->path() : "none";
  };
  EXPECT_EQ(above("s3://bucket/run/1/"), "s3://bucket/run");
  EXPECT_EQ(above("s3://bucket/1"), "s3://bucket");
  EXPECT_EQ(above("s3://bucket/"), "none");
  EXPECT_EQ(above("/1"), "/");
  EXPECT_EQ(above("/"), "none");
}

TEST(StoredVectors, ComeBackFromAnotherFileSystem) {
  MemoryStore store(StoreKind::kObjects);
  const std::shared_ptr<FileSystem> host = HostOf(store);
  const io::MatrixShape shape{50'000, 4, false, true};
  io::Vectors rows;
  for (int64_t i = 0; i < shape.rows; ++i) rows.ids.push_back(i * i - 7);
  for (int64_t i = 0; i < shape.rows * shape.dim; ++i)
    rows.values.push_back(1 / static_cast<float>(i + 1));
  for (const char* path : {"s3://bucket/v.safetensors", "s3://bucket/v.safetensors.gz"}) {
    ASSERT_OK(io::WriteMatrix(host, path, FileFormat::kSafetensors, shape,
                              [&](const auto& write) { return write(rows); }));
    const auto reader = Must(io::OpenMatrix(host, path));
    io::Vectors read;
    ASSERT_OK(reader->Read(shape.rows, read));
    EXPECT_TRUE(read.values == rows.values && read.ids == rows.ids);
    EXPECT_OK(reader->Finish());
  }
  EXPECT_EQ(store.files.size(), 2U);
}

TEST(Gzip, MembersAreJoinedPaddingIsIgnoredAndACutIsRefused) {
  MemoryStore store(StoreKind::kObjects);
  const auto output = Must(io::Output::Create("a.gz", HostOf(store)));
  ASSERT_OK(output->Write("text"));
  ASSERT_OK(output->Commit());
  const std::string member = *store.files.at("a.gz");
  const auto unpack = [&](const std::string& packed) -> absl::StatusOr<std::string> {
    *store.files.at("a.gz") = packed;
    EMBANK_ASSIGN_OR_RETURN(io::Input input, io::Input::Open("a.gz", HostOf(store)));
    EMBANK_ASSIGN_OR_RETURN(const std::string_view text, input.Peek(100));
    return std::string(text);
  };
  EXPECT_EQ(Must(unpack(member + member + std::string(9, 0))), "texttext");
  for (size_t size = 3; size < member.size(); ++size)
    EXPECT_ERROR(unpack(member.substr(0, size)), kInvalidArgument, "cut short");
}

}  // namespace
}  // namespace embank::test
