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
#include <utility>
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
    if constexpr (std::is_floating_point_v<Value>) {
      (*this)(std::bit_cast<std::uint64_t>(double{value}));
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

  void require_end() const { require_sound(rest.empty()); }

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
    if constexpr (std::is_floating_point_v<Value>) {
      value = static_cast<Value>(std::bit_cast<double>(first));
    } else if constexpr (std::is_same_v<Value, std::string>) {
      value = text(first);
    } else if constexpr (std::is_scalar_v<Value>) {
      if constexpr (std::is_enum_v<Value>) require_sound(first < names_of(value).size());
      value = static_cast<Value>(first);
    } else if constexpr (requires { value.resize(first); }) {
      require_sound(first <= rest.size() / sizeof(value[0]));
      value.resize(first);
      std::ranges::copy(take(first * sizeof(value[0])),
                        std::as_writable_bytes(std::span(value)).begin());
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

/// Eight bytes that name a format, its version, what `write(out)` adds, and a checksum of it all.
template <class Write>
std::vector<std::byte> write_sealed(std::string_view magic, std::uint64_t version,
                                    const Write& write) {
  byte_writer out;
  out.append(std::as_bytes(std::span(magic)));
  out(version);
  write(out);
  const std::string checksum = checksum_of(out.bytes);
  out.append(std::as_bytes(std::span(checksum)));
  return std::move(out.bytes);
}

/// Checks such bytes, which should hold `what`, and gives a reader of what `write` added.
inline byte_reader unsealed(std::string_view magic, std::uint64_t version, const char* what,
                            std::span<const std::byte> bytes) {
  byte_reader in{bytes};
  if (in.text(std::min(bytes.size(), magic.size())) != magic) {
    throw error("restore: these are not the bytes of " + std::string(what) +
                ": give what `save` returned");
  }
  require(in.word() <= version, "restore: a newer egg saved these bytes: upgrade egg");
  byte_reader::require_sound(in.rest.size() >= checksum_size);
  byte_reader::require_sound(byte_reader{bytes.last(checksum_size)}.text(checksum_size) ==
                             checksum_of(bytes.first(bytes.size() - checksum_size)));
  return {in.rest.first(in.rest.size() - checksum_size)};
}

inline std::vector<std::byte> write_saved(const saved_optimizer& saved) {
  return write_sealed(saved_magic, saved_version, [&](byte_writer& out) { transfer(out, saved); });
}

inline saved_optimizer read_saved(std::span<const std::byte> bytes) {
  saved_optimizer saved;
  byte_reader in = unsealed(saved_magic, saved_version, "an optimiser", bytes);
  transfer(in, saved);
  in.require_end();
  // No parameter may ask for more memory than the bytes could fill.
  for (const parameter& spec : saved.parameters) {
    byte_reader::require_sound(spec.rows != 0 && spec.cols <= bytes.size() / spec.rows);
  }
  return saved;
}

}  // namespace detail::inline EGG_TARGET
}  // namespace egg
