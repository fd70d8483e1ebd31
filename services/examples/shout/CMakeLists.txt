add_executable(shout shout.cpp)
target_link_libraries(shout PRIVATE Errand::protocols)
