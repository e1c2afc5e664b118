// egg as those who include it directly get it.

#include "bench/kernel_rows.hpp"
#include "bench/small_shapes.hpp"

namespace egg::bench {

const char* native_name() { return arch::native::name; }

backend directly_included_backend() { return native_backend(); }

std::vector<kernel_row> native_rows() { return kernel_rows<arch::native>(); }

std::vector<kernel_row> static_rows(shape size) {
  if (size.n == 256 && size.k == 256) return kernel_rows<arch::native, 256, 256>();
  if (size.n == 1024 && size.k == 256) return kernel_rows<arch::native, 1024, 256>();
  if (size.n == 256 && size.k == 1024) return kernel_rows<arch::native, 256, 1024>();
  if (size.n == 2048 && size.k == 512) return kernel_rows<arch::native, 2048, 512>();
  if (size.n == 64 && size.k == 64) return kernel_rows<arch::native, 64, 64>();
  return {};
}

std::vector<small_shape> native_small_shapes() { return small_shapes<arch::native>(); }

work native_attention(attention_operands& in, bool is_static) {
  return is_static ? bind_attention<arch::native, static_head_size>(in)
                   : bind_attention<arch::native>(in);
}

}  // namespace egg::bench
