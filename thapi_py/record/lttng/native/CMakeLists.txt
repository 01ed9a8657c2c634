add_library(thapi_lttng_shortcuts MODULE shortcuts.c)
target_compile_definitions(thapi_lttng_shortcuts PRIVATE _GNU_SOURCE)
target_link_libraries(thapi_lttng_shortcuts PRIVATE ${CMAKE_DL_LIBS})
install(TARGETS thapi_lttng_shortcuts DESTINATION thapi_py/lib)
