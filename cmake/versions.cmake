# The versions of egg's dependencies. The installed package reads this file too.

set(egg_xsimd_oldest 8.1)
set(egg_xsimd_newest_major 14)
set(egg_zstd_oldest 1.4)
set(egg_nlohmann_json_oldest 3.10)
set(egg_pcre2_oldest 10.32)
set(egg_utf8proc_oldest 2.4)
set(egg_CLI11_oldest 2.1)
set(egg_fmt_oldest 8.1)
set(egg_tomlplusplus_oldest 3.0)
set(egg_doctest_oldest 2.4)
set(egg_Boost_oldest 1.74)
set(egg_benchmark_oldest 1.6)
set(egg_MPI_oldest 3.0)
set(egg_CUDAToolkit_oldest 12.0)

# Downloaded when no suitable xsimd is installed.
set(egg_xsimd_pinned 14.2.0)
set(egg_xsimd_pinned_sha256 21e841ab684b05331e81e7f782431753a029ef7b7d9d6d3ddab837e7782a40ee)
