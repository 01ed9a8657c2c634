# Call stacks are part of the runtime. It opens libunwind only under --stacks, and out of the program's sight.
target_sources(thapi_runtime PRIVATE capture.c mappings.c python.c spool.c unwinder.c)
target_include_directories(thapi_runtime PRIVATE ${LIBUNWIND_INCLUDE_DIRS})
file(REAL_PATH ${pkgcfg_lib_LIBUNWIND_unwind} path)
string(REGEX REPLACE "(\\.so\\.[0-9]+)\\..*" "\\1" path ${path})
if(THAPI_BUNDLED)
  cmake_path(GET path FILENAME path)
endif()
target_compile_definitions(thapi_runtime PRIVATE LIBUNWIND_PATH="${path}")

add_library(thapi_cpu_timers SHARED cpu_timers.c python.c slots.c ticks.c timer_signal.c)
target_link_libraries(thapi_cpu_timers PRIVATE thapi_preload ${CMAKE_DL_LIBS} pthread)
install(TARGETS thapi_cpu_timers DESTINATION thapi_py/lib)
