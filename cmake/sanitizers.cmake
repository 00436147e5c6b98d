# Instruments every target as FUSEWRIGHT_SANITIZER asks. `sanitize` is the flag that links it in.

if(FUSEWRIGHT_SANITIZER STREQUAL asan)
  set(sanitize -fsanitize=address,undefined,float-cast-overflow)
  add_compile_definitions(_GLIBCXX_ASSERTIONS)
elseif(FUSEWRIGHT_SANITIZER STREQUAL tsan)
  set(sanitize -fsanitize=thread)
elseif(FUSEWRIGHT_SANITIZER)
  message(FATAL_ERROR "FUSEWRIGHT_SANITIZER is '${FUSEWRIGHT_SANITIZER}', not asan or tsan")
else()
  return()
endif()

# Instrumented code sets off false warnings of uninitialized values.
add_compile_options(${sanitize} -fno-sanitize-recover=all -fno-omit-frame-pointer -g1
                    -Wno-maybe-uninitialized)
add_link_options(${sanitize})
