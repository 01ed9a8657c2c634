# The same two libraries as an API with a model has, written by hand.
add_library(thapi_roctx SHARED exports.c)
target_link_libraries(thapi_roctx PRIVATE thapi_preload)

add_library(thapi_roctx_tracer MODULE wrappers.c)
target_link_libraries(thapi_roctx_tracer PRIVATE thapi_marks)

install(TARGETS thapi_roctx thapi_roctx_tracer DESTINATION thapi_py/lib)
set(api_list "${api_list}API(roctx) " PARENT_SCOPE)
