# Each static ITT stub in the program loads this through INTEL_LIBITTNOTIFY64.
add_library(thapi_itt MODULE collector.c)
target_link_libraries(thapi_itt PRIVATE thapi_marks)
install(TARGETS thapi_itt DESTINATION thapi_py/lib)
