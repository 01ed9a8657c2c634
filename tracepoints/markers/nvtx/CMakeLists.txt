# Each copy of NVTX in the program loads this through NVTX_INJECTION64_PATH.
add_library(thapi_nvtx MODULE injection.c)
target_link_libraries(thapi_nvtx PRIVATE thapi_marks)
install(TARGETS thapi_nvtx DESTINATION thapi_py/lib)
