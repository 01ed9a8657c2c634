# Our tool for rocprofiler-sdk, which HIP's and OpenMP's tracers share. preload/rocprofiler.h says how it is loaded.
add_library(thapi_rocprofiler SHARED agents.c exit_handlers.c records.c tool.c)
target_link_libraries(thapi_rocprofiler PUBLIC thapi_runtime PRIVATE ${CMAKE_DL_LIBS})
target_link_libraries(thapi_hip_tracer PRIVATE thapi_rocprofiler)
target_link_libraries(thapi_omp_tracer PRIVATE thapi_rocprofiler)

install(TARGETS thapi_rocprofiler DESTINATION thapi_py/lib)
