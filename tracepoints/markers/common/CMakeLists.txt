add_library(thapi_marks STATIC names.c tables.c)
set_target_properties(thapi_marks PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_include_directories(thapi_marks PUBLIC .)
target_link_libraries(thapi_marks PUBLIC thapi_preload pthread ${CMAKE_DL_LIBS})
# The program keeps handles and function pointers, whoever closes the library.
target_link_options(thapi_marks INTERFACE LINKER:-z,nodelete)
