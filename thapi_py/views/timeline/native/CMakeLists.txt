set(reader ../../../reader/native)
Python_add_library(_perfetto MODULE USE_SABI 3.11 WITH_SOABI module.c lanes.c packets.c ${reader}/hash.c)
target_include_directories(_perfetto PRIVATE ${reader})
install(TARGETS _perfetto DESTINATION thapi_py/base/extensions)
