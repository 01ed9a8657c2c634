include(CheckIPOSupported)
check_ipo_supported(RESULT has_lto LANGUAGES C)

function(add_reader name)
  Python_add_library(${name} MODULE USE_SABI 3.11 WITH_SOABI module.c core.c hash.c rows.c table.c ${ARGN})
  target_compile_definitions(${name} PRIVATE MODULE_NAME="${name}" MODULE_INIT=PyInit_${name})
  set_target_properties(${name} PROPERTIES INTERPROCEDURAL_OPTIMIZATION ${has_lto})
  install(TARGETS ${name} DESTINATION thapi_py/reader)
endfunction()

add_reader(_direct direct.c packets.c)

if(BABELTRACE2_FOUND)
  add_reader(_babeltrace babeltrace.c)
  target_link_libraries(_babeltrace PRIVATE PkgConfig::BABELTRACE2)
else()
  message(WARNING "babeltrace2 was not found: this build reads CTF 1.8 only")
endif()

Python_add_library(_cover MODULE USE_SABI 3.11 WITH_SOABI cover/module.c cover/cover.c hash.c)
install(TARGETS _cover DESTINATION thapi_py/reader)
