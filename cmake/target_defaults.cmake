# The settings that every target of the project has.
function(berth_target_defaults target)
  target_compile_features(${target} PUBLIC cxx_std_20)
  set_target_properties(${target} PROPERTIES CXX_EXTENSIONS OFF C_STANDARD 99 C_EXTENSIONS OFF
                                             COMPILE_WARNING_AS_ERROR ${BERTH_WARNINGS_AS_ERRORS})
  # Private headers are included by their path from the root, which shows each file's layer.
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR})
  target_compile_options(${target} PRIVATE -Wall -Wextra -Wpedantic -Wshadow -Wconversion -Wsign-conversion)
  if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
    # GCC 12 reports overlaps in std::string's operator+ that cannot happen.
    target_compile_options(${target} PRIVATE -Wno-restrict)
  endif()
  # In a unity build, GCC takes a coroutine's frame that holds a lambda for a type of a header.
  target_compile_options(${target} PRIVATE $<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-subobject-linkage>)
  if(BERTH_SANITIZE)
    target_compile_options(${target} PRIVATE -fsanitize=${BERTH_SANITIZE} -fno-sanitize-recover=all
                                             -fno-omit-frame-pointer)
    # These cost a fifth of the time, and ASan reports the bad access that follows.
    target_compile_options(${target} PRIVATE -fno-sanitize=null,object-size,vptr)
    target_compile_options(${target} PRIVATE -Wno-shadow) # Their large unity groups would bring false ones.
    target_compile_options(${target} PRIVATE
      $<$<COMPILE_LANG_AND_ID:CXX,Clang>:-fsanitize-ignorelist=${CMAKE_CURRENT_FUNCTION_LIST_DIR}/sanitizer_ignores.txt>)
    target_link_options(${target} PUBLIC -fsanitize=${BERTH_SANITIZE})
  endif()
  # Clang 14 cannot compile a coroutine with this check, which the user's own flags may turn on too.
  if(CMAKE_CXX_COMPILER_ID STREQUAL Clang AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 15)
    target_compile_options(${target} PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-fno-sanitize=function>)
  endif()
endfunction()

# Makes a folder's include/berth/ a part of a library's public headers.
function(berth_public_headers target folder)
  target_include_directories(${target} PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/${folder}>)
  if(BERTH_INSTALL)
    install(DIRECTORY ${folder}/berth TYPE INCLUDE)
  endif()
endfunction()
