// Files that are not what they should be. Run these under AddressSanitizer too.

#include <fusewright.h>
#include <gmock/gmock.h>

#include <cstring>

#include "base/checksum.h"
#include "mock_driver/with_mock.h"
#include "saved/scratch_folder.h"

namespace fusewright::test {
namespace {

using ::testing::HasSubstr;

// Where the header has them.
constexpr size_t kVersion = 12;
constexpr size_t kChecksum = 16;
constexpr size_t kJsonBytes = 24;
constexpr size_t kContents = 40;

std::string samplePath() { return buildFolder() + "/version1.fusewright"; }

uint64_t wordAt(const std::string& bytes, size_t place) {
  uint64_t word = 0;
  std::memcpy(&word, &bytes[place], sizeof(word));
  return word;
}

void setWord(std::string& bytes, size_t place, uint64_t word) {
  std::memcpy(&bytes[place], &word, sizeof(word));
}

Arguments sampleArguments(int64_t batch) {
  return {Tensor::empty({batch, 1, 64, 64}, DataType::Half), Tensor::empty({2}, DataType::Int64),
          Tensor::empty({2})};
}

class SavedFile : public ::testing::Test, public ScratchFolder {
 protected:
  static std::string errorOf(const std::function<void()>& action) {
    try {
      action();
    } catch (const Error& error) {
      return error.what();
    }
    return "no error";
  }
  std::string errorOfLoading(const std::string& bytes) const {
    return errorOf([&] { SavedProgram{fileOf(bytes)}; });
  }
};

TEST_F(SavedFile, TheErrorSaysWhatIsWrongWithAFile) {
  const std::string sample = readFile(samplePath());
  EXPECT_THAT(errorOfLoading("PK and so on"), HasSubstr("not a saved Fusewright program"));
  EXPECT_THAT(errorOfLoading(sample.substr(0, 20)), HasSubstr("truncated"));
  EXPECT_THAT(errorOfLoading(sample.substr(0, sample.size() - 1)), HasSubstr("truncated"));
  EXPECT_THAT(errorOfLoading(sample + "x"), HasSubstr("checksum"));
  std::string newer = sample;
  newer[kVersion] = 99;
  EXPECT_THAT(errorOfLoading(newer), HasSubstr("version 99 of the format"));
  EXPECT_THAT(errorOf([&] { SavedProgram{folder}; }), HasSubstr("not a regular file"));
  EXPECT_THAT(errorOf([&] { SavedProgram{folder + "/none"}; }), HasSubstr("No such file"));
}

TEST_F(SavedFile, AnotherGpuIsRefused) {
  SavedProgram program(samplePath());
  EXPECT_GT(program.planFor(sampleArguments(3), Target::named("h200")).steps.size(), 1);
  EXPECT_THAT(errorOf([&] { program.planFor(sampleArguments(3), Target::named("a100")); }),
              HasSubstr("saved for h100 (sm_90), but a100 is sm_80"));
}

// Most changes go to one number or name, since any other only breaks the JSON.
void alterJson(std::string& text, std::mt19937& random) {
  const std::vector<std::string> words = {"0",
                                          "1",
                                          "2",
                                          "7",
                                          "-1",
                                          "64",
                                          "4294967296",
                                          "9223372036854775807",
                                          "null",
                                          "true",
                                          "[]",
                                          "{}",
                                          "1e99",
                                          "\"product\"",
                                          "-9223372036854775808",
                                          "[[[[0]]]]"};
  const size_t at = random() % text.size();
  const size_t start = std::min(text.find_first_of(":,[", at), text.size() - 1) + 1;
  const size_t length = std::min(text.find_first_of(",]}", start), text.size()) - start;
  switch (random() % 8) {
    case 0: text[at] = static_cast<char>(random()); break;
    case 1: text.erase(start, length + 1); break;
    case 2: text.insert(start, text.substr(start, length + 1)); break;
    case 3: text.replace(start, length, str(random() % 300)); break;
    default: text.replace(start, length, words[random() % words.size()]);
  }
}

TEST_F(SavedFile, ThousandsOfAlteredFilesLoadOrAreRefused) {
  const std::string sample = readFile(samplePath());
  const size_t json_bytes = wordAt(sample, kJsonBytes);
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): failures must repeat
  int loaded = 0;
  constexpr int kFiles = 4000;
  for (int i = 0; i < kFiles; ++i) {
    std::string text = sample.substr(kContents, json_bytes);
    for (int changes = 1 + i % 2; changes > 0; --changes) alterJson(text, random);
    std::string bytes = sample.substr(0, kContents) + text + sample.substr(kContents + json_bytes);
    setWord(bytes, kJsonBytes, text.size());
    if (i % 10 == 0) bytes.resize(kContents + random() % (bytes.size() - kContents));
    if (i % 10 == 1) bytes[random() % kContents] = static_cast<char>(random());
    if (i % 50 != 2)
      setWord(bytes, kChecksum, checksumOf(std::string_view(bytes).substr(kContents)));
    try {
      SavedProgram program(fileOf(bytes));
      ++loaded;
      EXPECT_FALSE(program.describe().empty());
      program.planFor(sampleArguments(1 + i % 3), Target{});
    } catch (const Error& error) {
      EXPECT_STRNE(error.what(), "");
    }
  }
  EXPECT_GT(loaded, kFiles / 50);
  EXPECT_LT(loaded, kFiles / 2);
}

}  // namespace
}  // namespace fusewright::test
