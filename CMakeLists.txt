cmake_minimum_required(VERSION 3.26)
project(thapi_py LANGUAGES C ASM)

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_VISIBILITY_PRESET hidden)
add_compile_options("$<$<COMPILE_LANGUAGE:C>:-Wall;-Wextra>")

option(THAPI_BUNDLED "LTTng and libunwind are those that scripts/build-wheel adds to the package" OFF)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.SABIModule)
find_package(PkgConfig)
if(PkgConfig_FOUND)
  pkg_check_modules(LTTNG_UST IMPORTED_TARGET lttng-ust>=2.13)
  pkg_check_modules(BABELTRACE2 IMPORTED_TARGET babeltrace2)
  pkg_check_modules(LIBUNWIND IMPORTED_TARGET libunwind-generic)
endif()

# Libraries from modules or Spack must still be found once the module is unloaded.
# CMAKE_INSTALL_RPATH_USE_LINK_PATH would leave out folders in LIBRARY_PATH, and those in the checkout.
set(library_folders ${LTTNG_UST_LIBRARY_DIRS} ${BABELTRACE2_LIBRARY_DIRS} ${LIBUNWIND_LIBRARY_DIRS})
list(FILTER library_folders EXCLUDE REGEX "^(/usr)?/lib(64|/[^/]+-linux-gnu)?/?$")
set(CMAKE_INSTALL_RPATH "$ORIGIN" ${library_folders})

# So must LTTng's programs: thapi_py/record/lttng/tools.py reads this.
if(NOT THAPI_BUNDLED)
  find_program(sessiond lttng-sessiond NO_CACHE)
  set(tools_folder "")
  if(sessiond AND NOT sessiond MATCHES "^(/usr)?/bin/")
    cmake_path(GET sessiond PARENT_PATH tools_folder)
  endif()
  file(WRITE ${PROJECT_BINARY_DIR}/lttng-tools.path "${tools_folder}\n")
  install(FILES ${PROJECT_BINARY_DIR}/lttng-tools.path DESTINATION thapi_py/lib)
endif()

# A part whose library is missing is left out, and `thapi doctor` says so.
if(LTTNG_UST_FOUND)
  add_subdirectory(tracepoints)
  add_subdirectory(thapi_py/record/lttng/native)
  if(LIBUNWIND_FOUND)
    add_subdirectory(thapi_py/record/stacks/native)
  else()
    message(WARNING "libunwind was not found: this build has no --stacks and no --cpu-samples")
  endif()
else()
  message(WARNING "lttng-ust 2.13 or later was not found: this build cannot record")
endif()
add_subdirectory(thapi_py/reader/native)
add_subdirectory(thapi_py/views/timeline/native)
