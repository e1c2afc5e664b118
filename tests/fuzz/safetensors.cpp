// A libFuzzer target for the safetensors reader. tests/fuzz/check builds and runs it.

#include "egg/io/safetensors.hpp"

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <span>
#include <string>
#include <string_view>

#include "egg/io/float_tensor.hpp"

namespace {

namespace detail = egg::detail;

void require(bool holds) {
  if (!holds) std::abort();
}

/// A file is either refused in one harmless line, or its tensors lie within it and can be read.
void read(std::string_view bytes) {
  try {
    const detail::safetensors_contents file("fuzzed", std::as_bytes(std::span(bytes)));
    std::size_t total = 0;
    for (const detail::tensor_record& tensor : file.tensors()) {
      require(&file.at(tensor.name) == &tensor);
      require(detail::expected_size(tensor) == tensor.bytes.size());
      const volatile std::size_t copied =
          detail::float_tensor::can_read(tensor)
              ? detail::float_tensor(tensor).all().size()
              : std::basic_string(reinterpret_cast<const char*>(tensor.bytes.data()),
                                  tensor.bytes.size())
                    .size();
      require(copied <= tensor.bytes.size());
      total += tensor.bytes.size();
    }
    require(total < bytes.size());
  } catch (const egg::error& refusal) {
    require(detail::printable(refusal.what(), false) == refusal.what());
  }
}

}  // namespace

/// Each input is tried as a file, and as a header and data with a zero byte between them, so that a
/// change to the header's length does not end every input at the first check.
// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const std::string_view input(reinterpret_cast<const char*>(data), size);
  read(input);
  const std::uint64_t length = input.find('\0');
  if (length == std::string_view::npos) return 0;
  std::string framed(reinterpret_cast<const char*>(&length), sizeof(length));
  read(framed.append(input.substr(0, length)).append(input.substr(length + 1)));
  return 0;
}
