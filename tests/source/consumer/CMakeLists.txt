cmake_minimum_required(VERSION 4.4)
project(consumer LANGUAGES CXX)

if(FETCH)
  include(FetchContent)
  FetchContent_Declare(berth ${FETCH})
  FetchContent_MakeAvailable(berth)
else()
  find_package(berth 0.1 REQUIRED)
endif()

add_executable(consumer main.cpp)
target_link_libraries(consumer PRIVATE berth::berth berth::legacy)
install(TARGETS consumer)
