# A fake kernel, libibverbs and provider; fake_host.hpp is the way in. They are built into a folder of their own,
# where no program finds them by accident.
set(fakes_dir ${PROJECT_BINARY_DIR}/fakes)
include(verbs/symbols.cmake)

function(rdmashim_fake_library target type)
  add_library(${target} ${type} ${ARGN})
  target_include_directories(${target} PUBLIC ${PROJECT_SOURCE_DIR})
  target_include_directories(${target} SYSTEM PUBLIC ${RDMASHIM_VERBS_INCLUDE_DIR})
  set_target_properties(${target} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${fakes_dir})
  # Like the C code that they stand for, the fakes must take any value in an enum.
  target_compile_options(${target} PRIVATE -fno-sanitize=enum)
  rdmashim_unoptimised(${target})
endfunction()

rdmashim_fake_library(fake_kernel SHARED kernel/commands.cpp kernel/device_attr.cpp kernel/ioctl.cpp kernel/libc.cpp
                      kernel/process.cpp kernel/qp.cpp kernel/transitions.cpp kernel/write.cpp)
target_link_libraries(fake_kernel PRIVATE ${CMAKE_DL_LIBS} Threads::Threads)
# It is preloaded into programs that have no sanitizer, and that of threads cannot start up behind it.
target_compile_options(fake_kernel PRIVATE -fno-sanitize=thread)
target_link_options(fake_kernel PRIVATE -fno-sanitize=thread)

rdmashim_fake_library(fake_provider SHARED provider/cq.cpp provider/device.cpp provider/memory.cpp provider/post.cpp
                      provider/qp.cpp provider/srq.cpp provider/wire.cpp)
target_link_libraries(fake_provider PUBLIC fake_kernel)
# Named as a plug-in is, so that the preload takes it to have no calls of its own.
set_target_properties(fake_provider PROPERTIES OUTPUT_NAME fake-rdmav0)

rdmashim_fake_library(fake_verbs_objects OBJECT verbs/devices.cpp verbs/gids.cpp verbs/objects.cpp verbs/stubs.cpp)

rdmashim_fake_library(rdmashim_fakes STATIC fake_host.cpp memory_limits.cpp profiles.cpp sysfs.cpp)
target_compile_definitions(rdmashim_fakes PRIVATE RDMASHIM_FAKES_DIR="${fakes_dir}")

# The releases share their code, and differ in what they export.
foreach(release 17 28 44 65)
  set(target fake_verbs_${release})
  set(script ${CMAKE_CURRENT_BINARY_DIR}/verbs-${release}.map)
  rdmashim_fake_version_script(${release} ${script})
  add_library(${target} SHARED $<TARGET_OBJECTS:fake_verbs_objects>)
  target_link_libraries(${target} PRIVATE fake_provider)
  target_link_options(${target} PRIVATE LINKER:--version-script=${script} LINKER:-Bsymbolic-functions)
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ibverbs SOVERSION 1 LINK_DEPENDS ${script}
                                             LIBRARY_OUTPUT_DIRECTORY ${fakes_dir}/verbs-${release})
  add_dependencies(rdmashim_fakes ${target})
endforeach()

target_link_libraries(rdmashim_fakes PUBLIC test_support fake_verbs_65 fake_provider fake_kernel)
# A program that only dlopens libibverbs must still find the fake one already loaded.
target_link_options(rdmashim_fakes INTERFACE LINKER:--no-as-needed)
