# Compiler and linker settings for every target of the project.

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_C_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")

set(CMAKE_C_STANDARD 99)
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

# For a unity build, a name must be unique in its target.
set(CMAKE_UNITY_BUILD ${RDMASHIM_UNITY})
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)

# Verbs structures are filled with designated initialisers, which leave the other fields zero on purpose.
add_compile_options(-Wall -Wextra -Wshadow -Wformat=2 -Wno-missing-field-initializers
                    -ffunction-sections -fdata-sections)
add_link_options(LINKER:--gc-sections LINKER:--as-needed)
if(RDMASHIM_WERROR)
  add_compile_options(-Werror)
endif()

if(RDMASHIM_SANITIZE)
  add_compile_options(-fsanitize=${RDMASHIM_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer -O1 -g1)
  add_link_options(-fsanitize=${RDMASHIM_SANITIZE})
endif()

# What is installed needs only what every glibc system has. The sanitizers' run-times bring their own libstdc++.
function(rdmashim_self_contained target)
  if(NOT RDMASHIM_SANITIZE)
    target_link_options(${target} PRIVATE -static-libstdc++ LINKER:--exclude-libs,ALL)
    # A library must share the program's unwinder, libgcc_s, or a callback's exception or a cancellation aborts.
    target_link_options(${target} PRIVATE $<IF:$<STREQUAL:$<TARGET_PROPERTY:TYPE>,EXECUTABLE>,-static-libgcc,-shared-libgcc>)
    # Only unused code of libstdc++ calls these, but the linker would keep libm for them, and each start would load it.
    target_link_options(${target} PRIVATE LINKER:--wrap=fegetround,--wrap=fesetround)
  endif()
endfunction()

find_package(Threads REQUIRED)
find_path(RDMASHIM_VERBS_INCLUDE_DIR infiniband/verbs.h REQUIRED)

# The library rdmashim_NAME, made of every source file in the current folder and in the folders named after it.
function(rdmashim_layer name type)
  list(TRANSFORM ARGN APPEND /*.cpp OUTPUT_VARIABLE below)
  file(GLOB sources CONFIGURE_DEPENDS *.cpp ${below})
  add_library(rdmashim_${name} ${type} ${sources})
  set_target_properties(rdmashim_${name} PROPERTIES CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
endfunction()
