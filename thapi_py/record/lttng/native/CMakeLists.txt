add_library(thapi_lttng_shortcuts MODULE shortcuts.c)
install(TARGETS thapi_lttng_shortcuts DESTINATION thapi_py/lib)
