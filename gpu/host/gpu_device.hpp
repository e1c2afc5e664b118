// A runtime as a device, and as a back end.
#pragma once

#include <cstddef>
#include <memory>
#include <ostream>

#include "egg/runtime/backend.hpp"
#include "gpu/host/runtime.hpp"

namespace egg::detail::gpu {

/// A block is as large as these and the device's memory allow. 32,768 members give a recurrent
/// product of width 256 four tiles for each of an H100's multiprocessors.
struct block_limits {
  std::size_t members = 32'768;
  std::size_t rows = 131'072;  ///< members times the positions that they take together
  u32 fused_widths = all_fused_widths;
  /// A fused kernel's groups each run for milliseconds, so its blocks are larger: then few
  /// multiprocessors stand idle while the last groups end.
  std::size_t fused_members = 262'144;
  std::size_t fused_rows = std::size_t{1} << 25;
};

std::unique_ptr<device> make_device(std::unique_ptr<runtime> stream, atom_kind atom,
                                    block_limits limits = {});

const char* name_of(atom_kind atom);

/// The best atom that passes the known-answer check. Each that fails gets a line of warning, and
/// the last one's failure is thrown.
atom_kind choose_atom(const platform& toolkit, int device, std::ostream& warnings);

/// The widths at which the atom's fused kernels are faster than separate operations. If they fail
/// their own check there are none, with a warning.
u32 choose_fused_widths(const platform& toolkit, int device, atom_kind atom,
                        std::ostream& warnings);

/// The platform must outlive it.
backend make_backend(const platform& toolkit, int device, atom_kind atom, block_limits limits = {});

}  // namespace egg::detail::gpu
