// Running the plans of model.h on frames. Whatever fails throws a std::runtime_error.
#pragma once

#include <NvInfer.h>
#include <cuda_runtime_api.h>

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "model.h"

namespace trtdsl {

// An output, on the host. Its first dimension is the batch, and the frame's result comes first.
struct Tensor {
    nvinfer1::DataType type{};
    std::vector<int64_t> shape;
    std::vector<uint8_t> bytes;

    // An element of any type, counted in row-major order.
    double at(size_t index) const;
};

using Outputs = std::map<std::string, Tensor>;

// Adds the plugins of a shared library. Call it before making an Engine.
void loadPlugins(std::filesystem::path const& library);

// The plans on the current GPU. Threads share it, and it must outlive their Contexts.
class Engine {
public:
    explicit Engine(std::filesystem::path const& folder);

private:
    friend class Context;
    std::unique_ptr<nvinfer1::IRuntime> runtime_;
    std::vector<std::unique_ptr<nvinfer1::ICudaEngine>> plans_;
    mutable std::mutex mutex_;
};

// One thread's stream, memory and execution contexts.
class Context {
public:
    explicit Context(Engine const& engine);

    // `pixels` has three bytes for each pixel, row after row: RGB, or with model::bgr, BGR.
    Outputs run(uint8_t const* pixels, int height, int width);

private:
    struct Release {
        void operator()(void* memory) const { cudaFree(memory); }
        void operator()(cudaStream_t stream) const { cudaStreamDestroy(stream); }
    };
    struct Buffer {
        std::unique_ptr<void, Release> memory;
        size_t size = 0;
        nvinfer1::Dims shape{};

        void* reserve(size_t bytes);
    };
    struct Stage {
#ifdef MODEL_IS_RTX
        std::unique_ptr<nvinfer1::IRuntimeConfig> config;
#endif
        std::unique_ptr<nvinfer1::IExecutionContext> context;
        Buffer scratch;
        std::map<std::string, Buffer> outputs;
    };
    using Inputs = std::map<std::string, Buffer const*>;

    void enqueue(Stage& stage, Inputs const& inputs);
    Tensor download(Stage const& stage, std::string const& name);

    Engine const& engine_;
    std::unique_ptr<CUstream_st, Release> stream_;
    Buffer frames_;
    std::vector<Stage> stages_;
};

}  // namespace trtdsl
