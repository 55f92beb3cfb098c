# opdock::opdock   the library, for hosts that link it
# opdock::headers  the headers alone, for hosts that dlopen it
# opdock::sdk      the headers and helpers, for plugins
include(${CMAKE_CURRENT_LIST_DIR}/opdockTargets.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/opdockFunctions.cmake)
