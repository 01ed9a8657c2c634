add_compile_definitions(_GNU_SOURCE THAPI_BUNDLED=$<BOOL:${THAPI_BUNDLED}>)
include_directories(preload runtime)

file(GLOB annotation_files CONFIGURE_DEPENDS */annotations.toml)
file(GLOB_RECURSE generator_files CONFIGURE_DEPENDS generator/*.py generator/*.j2)

# Lazy binding would run the dynamic linker between a trampoline and its wrapper, and on the program's stack.
add_link_options(LINKER:-z,now)

file(GLOB_RECURSE preload_sources CONFIGURE_DEPENDS preload/*.c)
add_library(thapi_preload SHARED ${preload_sources} preload/entry.S)
target_link_libraries(thapi_preload PRIVATE ${CMAKE_DL_LIBS} pthread)

file(GLOB runtime_sources CONFIGURE_DEPENDS runtime/*.c)
add_library(thapi_runtime SHARED ${runtime_sources})
target_link_libraries(thapi_runtime PUBLIC thapi_preload PkgConfig::LTTNG_UST pthread)
# It only brings LTTng, which can then connect before a tracer's constructors need it.
file(CONFIGURE OUTPUT empty.c CONTENT "typedef int nothing;\n")
add_library(thapi_lttng MODULE ${CMAKE_CURRENT_BINARY_DIR}/empty.c)
target_link_libraries(thapi_lttng PRIVATE -Wl,--no-as-needed PkgConfig::LTTNG_UST)
install(TARGETS thapi_preload thapi_runtime thapi_lttng DESTINATION thapi_py/lib)

# Each folder with an annotations.toml is an API, and gives two libraries: its symbols, which are
# preloaded, and its tracer, which is loaded on the first call.
set(bit 0)
foreach(annotations IN LISTS annotation_files)
  cmake_path(GET annotations PARENT_PATH folder)
  cmake_path(GET folder FILENAME api)
  set(generated ${CMAKE_CURRENT_BINARY_DIR}/${api})
  add_custom_command(
    OUTPUT ${generated}/api.h ${generated}/exports.c ${generated}/providers.c ${generated}/wrappers.c
    COMMAND Python::Interpreter -B -m generator ${folder} ${bit} ${generated}
    WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
    DEPENDS ${annotations} ${folder}/model.json ${generator_files}
    VERBATIM)

  add_library(thapi_${api} SHARED ${generated}/exports.c)
  target_link_libraries(thapi_${api} PRIVATE thapi_preload)

  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.c)
  add_library(thapi_${api}_tracer MODULE ${sources} ${generated}/providers.c ${generated}/wrappers.c)
  target_include_directories(thapi_${api}_tracer PRIVATE ${generated} ${folder})
  target_link_libraries(thapi_${api}_tracer PRIVATE thapi_${api} thapi_runtime)

  install(TARGETS thapi_${api} thapi_${api}_tracer DESTINATION thapi_py/lib)
  string(APPEND api_list "API(${api}) ")
  math(EXPR bit "${bit} + 1")
endforeach()

add_subdirectory(omp)
add_subdirectory(rocprofiler)
if(LIBUNWIND_FOUND)
  add_subdirectory(stacks)
endif()
add_subdirectory(markers/common)
add_subdirectory(markers/itt)
add_subdirectory(markers/nvtx)
add_subdirectory(markers/roctx)
# More optimisation buys MPI's and CUDA's 600 short wrappers and their probes little, and is slow to compile.
target_compile_options(thapi_mpi_tracer PRIVATE -O1)
target_compile_options(thapi_cuda_tracer PRIVATE -O1)

file(CONFIGURE OUTPUT apis.h CONTENT "#define THAPI_APIS @api_list@\n")
target_include_directories(thapi_preload PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
