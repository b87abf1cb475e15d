cmake_minimum_required(VERSION 3.18)
project(yolo_layer LANGUAGES CXX CUDA)

set(TENSORRT_ROOT "" CACHE PATH "TensorRT's folder, unless it is installed with the system")
set(search HINTS "${TENSORRT_ROOT}" PATH_SUFFIXES include lib lib64 REQUIRED)
find_path(TENSORRT_INCLUDE_DIR NvInfer.h ${search})
find_library(TENSORRT_LIBRARY NAMES nvinfer nvinfer_11 nvinfer_10 ${search})
find_package(CUDAToolkit REQUIRED)

add_library(yolo_layer SHARED decode.cu plugin_v2.cpp plugin_v3.cpp)
target_compile_features(yolo_layer PRIVATE cxx_std_17)
target_include_directories(yolo_layer SYSTEM PRIVATE "${TENSORRT_INCLUDE_DIR}")
target_link_libraries(yolo_layer PRIVATE "${TENSORRT_LIBRARY}" CUDA::cudart_static)
