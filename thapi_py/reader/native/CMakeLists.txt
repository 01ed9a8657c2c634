include(CheckIPOSupported)
check_ipo_supported(RESULT has_lto LANGUAGES C)
find_package(Threads REQUIRED)

set(core core.c call_sums.c coverage.c hash.c polls.c presence.c record_sums.c rows.c table.c waiting.c)

function(add_reader name)
  Python_add_library(${name} MODULE USE_SABI 3.11 WITH_SOABI ${core} ${ARGN})
  target_compile_definitions(${name} PRIVATE MODULE_NAME="${name}" MODULE_INIT=PyInit_${name})
  target_link_libraries(${name} PRIVATE Threads::Threads)
  set_target_properties(${name} PROPERTIES INTERPROCEDURAL_OPTIMIZATION ${has_lto})
  install(TARGETS ${name} DESTINATION thapi_py/reader)
endfunction()

add_reader(_direct module.c settings.c direct.c packets.c events.c flat.c ahead.c carry.c cut.c)
target_compile_definitions(_direct PRIVATE DIRECT)

add_reader(_listing listing/listing.c listing/formats.c listing/event_filter.c direct.c packets.c events.c flat.c ahead.c carry.c)
target_include_directories(_listing PRIVATE .)
# Every stream of every host holds a window at once.
target_compile_definitions(_listing PRIVATE LISTING WINDOW_SIZE=32768)
file(GLOB models CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/tracepoints/*/model.json)
foreach(model IN LISTS models)
  cmake_path(GET model PARENT_PATH folder)
  cmake_path(GET folder FILENAME api)
  install(FILES ${model} DESTINATION thapi_py/reader/models RENAME ${api}.json)
endforeach()

if(BABELTRACE2_FOUND)
  add_reader(_babeltrace module.c settings.c babeltrace.c)
  target_link_libraries(_babeltrace PRIVATE PkgConfig::BABELTRACE2)
  target_compile_definitions(_babeltrace PRIVATE PLUGIN_FOLDER="${BABELTRACE2_LIBDIR}/babeltrace2/plugins")
else()
  message(WARNING "babeltrace2 was not found: this build reads CTF 1.8 only")
endif()

Python_add_library(_self_time MODULE USE_SABI 3.11 WITH_SOABI self_time/module.c self_time/self_time.c hash.c)
install(TARGETS _self_time DESTINATION thapi_py/reader)
