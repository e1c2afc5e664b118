// An optimiser as bytes. docs/checkpoints.md gives the format.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "egg/core/digest.hpp"
#include "egg/core/error.hpp"
#include "egg/es/options.hpp"

namespace egg {

/// One array of an optimiser's state: little-endian signed integers, row-major.
struct state_view {
  std::string name{};
  std::size_t element_size = 1;
  std::vector<std::uint64_t> shape{};
  std::span<const std::byte> bytes{};
};

namespace detail::inline EGG_TARGET {

/// All that a saved optimiser holds. The arrays point into memory that someone else owns.
struct saved_optimizer {
  optimizer_options options;
  std::uint64_t steps = 0;
  std::vector<parameter> parameters;
  std::vector<state_view> arrays;
};

inline constexpr std::string_view saved_magic = "egg-opt\n";
inline constexpr std::uint64_t saved_version = 1;
inline constexpr std::size_t checksum_size = 16;

inline std::string checksum_of(std::span<const std::byte> bytes) {
  digest hash;
  hash.add(bytes);
  return hash.hex();
}

/// The one list of what is stored, for both directions.
template <class Archive, class Saved>
void transfer(Archive& archive, Saved& saved) {
  for_each_optimizer_option(
      [&](const char* /*name*/, const char* /*description*/, auto& field) { archive(field); },
      saved.options);
  archive(saved.options.fitness_bits);
  archive(saved.steps);
  archive.list(saved.parameters, [&](auto& spec) {
    [&](auto&... fields) { (archive(fields), ...); }(spec.name, spec.kind, spec.rows, spec.cols,
                                                     spec.mean, spec.deviation, spec.sigma_scale,
                                                     spec.lr_scale, spec.decay_scale);
  });
  archive.list(saved.arrays, [&](auto& array) {
    archive(array.name);
    archive(array.element_size);
    archive.list(array.shape, [&](auto& extent) { archive(extent); });
    archive(array.bytes);
  });
}

struct byte_writer {
  std::vector<std::byte> bytes;

  EGG_SELF_CONTAINED void append(std::span<const std::byte> more) {
    bytes.resize(bytes.size() + more.size());
    std::ranges::copy_backward(more, bytes.end());
  }

  template <class Value>
  void operator()(const Value& value) {
    if constexpr (std::is_same_v<Value, double>) {
      (*this)(std::bit_cast<std::uint64_t>(value));
    } else if constexpr (std::is_scalar_v<Value>) {
      const auto word = static_cast<std::uint64_t>(value);
      append(std::as_bytes(std::span(&word, 1)));
    } else {
      (*this)(value.size());
      append(std::as_bytes(std::span(value)));
    }
  }

  template <class Item, class Each>
  void list(const std::vector<Item>& items, Each each) {
    (*this)(items.size());
    std::ranges::for_each(items, each);
  }
};

struct byte_reader {
  std::span<const std::byte> rest;

  static void require_sound(bool condition) {
    require(condition, "restore: the bytes are cut short or altered: use another copy");
  }

  std::span<const std::byte> take(std::uint64_t size) {
    require_sound(size <= rest.size());
    const auto taken = rest.first(size);
    rest = rest.subspan(size);
    return taken;
  }

  std::uint64_t word() {
    std::uint64_t value = 0;
    std::memcpy(&value, take(sizeof(value)).data(), sizeof(value));
    return value;
  }

  std::string text(std::uint64_t size) {
    return {reinterpret_cast<const char*>(take(size).data()), size};
  }

  template <class Value>
  void operator()(Value& value) {
    const std::uint64_t first = word();
    if constexpr (std::is_same_v<Value, double>) {
      value = std::bit_cast<double>(first);
    } else if constexpr (std::is_same_v<Value, std::string>) {
      value = text(first);
    } else if constexpr (std::is_scalar_v<Value>) {
      if constexpr (std::is_enum_v<Value>) require_sound(first < names_of(value).size());
      value = static_cast<Value>(first);
    } else {
      value = take(first);
    }
  }

  /// It grows item by item, so a false count runs out of bytes before it takes much memory.
  template <class Item, class Each>
  EGG_SELF_CONTAINED void list(std::vector<Item>& items, Each each) {
    for (std::uint64_t left = word(); left > 0; --left) each(items.emplace_back());
  }
};

inline std::vector<std::byte> write_saved(const saved_optimizer& saved) {
  byte_writer out;
  out.append(std::as_bytes(std::span(saved_magic)));
  out(saved_version);
  transfer(out, saved);
  const std::string checksum = checksum_of(out.bytes);
  out.append(std::as_bytes(std::span(checksum)));
  return out.bytes;
}

inline saved_optimizer read_saved(std::span<const std::byte> bytes) {
  byte_reader in{bytes};
  require(in.text(std::min(bytes.size(), saved_magic.size())) == saved_magic,
          "restore: these are not the bytes of an optimiser: give what `save` returned");
  require(in.word() <= saved_version, "restore: a newer egg saved these bytes: upgrade egg");
  byte_reader::require_sound(in.rest.size() >= checksum_size);
  byte_reader::require_sound(byte_reader{bytes.last(checksum_size)}.text(checksum_size) ==
                             checksum_of(bytes.first(bytes.size() - checksum_size)));
  saved_optimizer saved;
  transfer(in, saved);
  byte_reader::require_sound(in.rest.size() == checksum_size);
  // No parameter may ask for more memory than the bytes could fill.
  for (const parameter& spec : saved.parameters) {
    byte_reader::require_sound(spec.rows != 0 && spec.cols <= bytes.size() / spec.rows);
  }
  return saved;
}

}  // namespace detail::inline EGG_TARGET
}  // namespace egg
