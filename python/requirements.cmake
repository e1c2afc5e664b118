# Finds Python and nanobind. Under pip, the headers of xsimd and nlohmann-json, and PCRE2, come from
# the build requirements in pyproject.toml, so that the machine needs only a compiler.

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)

# Sets `variable` to the folder of a Python package, without importing it.
function(egg_find_python_package variable package)
  execute_process(COMMAND ${Python_EXECUTABLE} -c
    "import importlib.util as u; print(u.find_spec('${package}').submodule_search_locations[0])"
    OUTPUT_VARIABLE folder OUTPUT_STRIP_TRAILING_WHITESPACE RESULT_VARIABLE status ERROR_QUIET)
  if(NOT status EQUAL 0)
    message(FATAL_ERROR "EGG_BUILD_PYTHON needs the Python package ${package}: install the build "
      "requirements of pyproject.toml for ${Python_EXECUTABLE}")
  endif()
  set(${variable} ${folder} PARENT_SCOPE)
endfunction()

egg_find_python_package(egg_nanobind_folder nanobind)
find_package(nanobind CONFIG REQUIRED PATHS ${egg_nanobind_folder}/cmake NO_DEFAULT_PATH)

if(SKBUILD)
  egg_find_python_package(egg_pythran_folder pythran)
  add_library(xsimd INTERFACE IMPORTED)
  target_include_directories(xsimd INTERFACE ${egg_pythran_folder})
  egg_find_python_package(egg_json_folder nlohmann_json)

  # The archive is installed outside the package's folder, in a place that its record gives. Where a
  # platform's wheel has none, Findpcre2.cmake looks for the system's.
  egg_find_python_package(egg_pcre2_folder pcre2)
  execute_process(COMMAND ${Python_EXECUTABLE} -c
    "import importlib.metadata as m; print(next(f.locate().resolve() for f in m.files('pcre2') if f.name == 'libpcre2-8.a'))"
    OUTPUT_VARIABLE egg_pcre2_archive OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  if(EXISTS "${egg_pcre2_archive}")
    set(pcre2_INCLUDE_DIR ${egg_pcre2_folder})
    set(pcre2_LIBRARY ${egg_pcre2_archive})
  endif()
endif()
