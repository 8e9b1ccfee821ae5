#include <iostream>
#include <vector>

#include <embank/client.h>
#include <embank/device_rows.h>

absl::Status Train() {
  absl::StatusOr<embank::Client> client = embank::Client::ConnectFromEnvironment();
  if (!client.ok()) return client.status();
  absl::StatusOr<embank::Table> words = client->CreateTable(
      {.name = "words", .rows = 2'000'000, .dim = 4, .optimizer = embank::Adagrad{.lr = 0.05}});
  if (!words.ok()) return words.status();

  const std::vector<int64_t> ids = {7, 1'999'999};
  std::vector<float> before(8);
  std::vector<float> after(8);
  absl::Status status = words->Lookup(ids, absl::MakeSpan(before));
  status.Update(words->Update(ids, std::vector<float>(8, 1.0F)));
  status.Update(words->Lookup(ids, absl::MakeSpan(after)));
#ifdef HAS_CUDA
  status.Update(embank::DeviceRows().Lookup(*words, {}, nullptr, nullptr));  // It needs no GPU.
#endif
  std::cout << "moved by " << after[7] - before[7] << "\n";  // Adagrad's first step is -lr.
  return status;
}

int main() {
  const absl::Status status = Train();
  if (!status.ok()) std::cerr << status << "\n";
  return status.ok() ? 0 : 1;
}
