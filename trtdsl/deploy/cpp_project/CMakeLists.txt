cmake_minimum_required(VERSION 3.18)
project(predict LANGUAGES CXX)

include(model.cmake)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

set(TENSORRT_ROOT "" CACHE PATH "TensorRT's folder, unless it is installed with the system")
set(search HINTS "${TENSORRT_ROOT}" PATH_SUFFIXES include lib lib64)
find_path(TENSORRT_INCLUDE_DIR NvInfer.h ${search})
find_library(TENSORRT_LIBRARY NAMES ${MODEL_LIBRARIES} ${search})
if(NOT TENSORRT_INCLUDE_DIR OR NOT TENSORRT_LIBRARY)
  message(FATAL_ERROR "This needs the headers and the library of ${MODEL_RELEASE}. Give "
                      "-DTENSORRT_ROOT=FOLDER, or TENSORRT_INCLUDE_DIR and TENSORRT_LIBRARY.")
endif()
find_package(CUDAToolkit REQUIRED)
find_package(Threads REQUIRED)

# Link your own program to this.
add_library(engine STATIC engine.cpp)
target_compile_features(engine PUBLIC cxx_std_17)
target_include_directories(engine PUBLIC .)
target_include_directories(engine SYSTEM PUBLIC "${TENSORRT_INCLUDE_DIR}")
target_link_libraries(engine PUBLIC "${TENSORRT_LIBRARY}" CUDA::cudart_static Threads::Threads
                                    ${CMAKE_DL_LIBS})

if(MODEL_MAY_HAVE_PLUGINS)
  list(TRANSFORM MODEL_LIBRARIES REPLACE nvinfer nvinfer_plugin)
  get_filename_component(folder "${TENSORRT_LIBRARY}" DIRECTORY)
  find_library(TENSORRT_PLUGIN_LIBRARY NAMES ${MODEL_LIBRARIES} HINTS "${folder}")
  if(TENSORRT_PLUGIN_LIBRARY)
    target_link_libraries(engine PUBLIC "${TENSORRT_PLUGIN_LIBRARY}")
    target_compile_definitions(engine PRIVATE WITH_STANDARD_PLUGINS)
  endif()
endif()

add_executable(predict main.cpp image.cpp)
target_link_libraries(predict PRIVATE engine)
set_target_properties(predict PROPERTIES RUNTIME_OUTPUT_DIRECTORY "$<1:${PROJECT_BINARY_DIR}>")
foreach(plan ${MODEL_PLANS})
  configure_file(${plan} ${plan} COPYONLY)
endforeach()

find_package(OpenCV QUIET COMPONENTS core imgcodecs)
if(OpenCV_FOUND)
  target_link_libraries(predict PRIVATE opencv_core opencv_imgcodecs)
  target_compile_definitions(predict PRIVATE WITH_OPENCV)
endif()
