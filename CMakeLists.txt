cmake_minimum_required(VERSION 3.26)
project(thapi_py LANGUAGES C ASM)

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_VISIBILITY_PRESET hidden)
add_compile_options("$<$<COMPILE_LANGUAGE:C>:-Wall;-Wextra>")

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.SABIModule)
find_package(PkgConfig)
if(PkgConfig_FOUND)
  pkg_check_modules(LTTNG_UST IMPORTED_TARGET lttng-ust>=2.13)
  pkg_check_modules(BABELTRACE2 IMPORTED_TARGET babeltrace2)
endif()

# Libraries from modules or Spack must still be found once the module is unloaded.
set(CMAKE_INSTALL_RPATH "$ORIGIN")
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)

# A part whose library is missing is left out, and `thapi doctor` says so.
if(LTTNG_UST_FOUND)
  add_subdirectory(tracepoints)
else()
  message(WARNING "lttng-ust 2.13 or later was not found: this build cannot record")
endif()
add_subdirectory(thapi_py/reader/native)
add_subdirectory(thapi_py/views/native)
