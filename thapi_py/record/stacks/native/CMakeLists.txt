Python_add_library(_unwind MODULE USE_SABI 3.11 WITH_SOABI module.c unwind.c)
target_include_directories(_unwind PRIVATE ${PROJECT_SOURCE_DIR}/thapi_py/reader/native)
target_link_libraries(_unwind PRIVATE PkgConfig::LIBUNWIND)
install(TARGETS _unwind DESTINATION thapi_py/record/stacks)
