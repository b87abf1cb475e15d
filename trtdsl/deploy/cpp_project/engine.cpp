#include "engine.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <fstream>
#include <iostream>
#include <stdexcept>

#ifdef WITH_STANDARD_PLUGINS
#include <NvInferPlugin.h>
#endif
#ifdef _WIN32
#define NOMINMAX
#include <windows.h>
#else
#include <dlfcn.h>
#endif

#if defined(MODEL_IS_RTX) || NV_TENSORRT_MAJOR * 100 + NV_TENSORRT_MINOR >= 1001
#define HAS_MEMORY_BY_SHAPE
#endif
#if defined(MODEL_IS_RTX) || NV_TENSORRT_MAJOR >= 9
#define HAS_BF16_AND_INT64
#endif

using nvinfer1::DataType;
using nvinfer1::Dims;
using nvinfer1::ICudaEngine;

namespace trtdsl {
namespace {

struct Logger : nvinfer1::ILogger {
    void log(Severity severity, char const* message) noexcept override {
        if (severity <= Severity::kERROR) std::cerr << "TensorRT: " + std::string(message) + "\n";
    }
} logger;

void require(bool holds, std::string const& problem) {
    if (!holds) throw std::runtime_error(problem);
}

void check(cudaError_t status) {
    if (status != cudaSuccess) {
        throw std::runtime_error(std::string("CUDA failed: ") + cudaGetErrorString(status) + ".");
    }
}

std::string show(Dims const& shape) {
    std::string text;
    for (int axis = 0; axis < shape.nbDims; ++axis) {
        text += (axis ? "x" : "") + std::to_string(shape.d[axis]);
    }
    return text;
}

size_t sizeOf(DataType type) {
    switch (type) {
        case DataType::kFLOAT:
        case DataType::kINT32: return 4;
        case DataType::kHALF: return 2;
#ifdef HAS_BF16_AND_INT64
        case DataType::kBF16: return 2;
        case DataType::kINT64: return 8;
#endif
        default: return 1;
    }
}

size_t sizeOf(Dims const& shape, DataType type) {
    size_t size = sizeOf(type);
    for (int axis = 0; axis < shape.nbDims; ++axis) size *= shape.d[axis];
    return size;
}

template <typename T>
T element(std::vector<uint8_t> const& bytes, size_t index) {
    require(index < bytes.size() / sizeof(T), "The output has no such element.");
    T value;
    std::memcpy(&value, bytes.data() + index * sizeof(T), sizeof(T));
    return value;
}

// A float of 16 bits, of which `bits` are the fraction's.
double fromBits(int value, int bits) {
    int const most = (1 << (15 - bits)) - 1, exponent = value >> bits & most;
    int const fraction = value & ((1 << bits) - 1);
    double size = exponent ? std::ldexp(fraction + (1 << bits), exponent - most / 2 - bits)
                           : std::ldexp(fraction, 1 - most / 2 - bits);
    if (exponent == most) size = fraction ? NAN : INFINITY;
    return value >> 15 ? -size : size;
}

std::vector<std::string> namesOf(ICudaEngine const& plan, nvinfer1::TensorIOMode side) {
    std::vector<std::string> names;
    for (int index = 0; index < plan.getNbIOTensors(); ++index) {
        char const* name = plan.getIOTensorName(index);
        if (plan.getTensorIOMode(name) == side) names.emplace_back(name);
    }
    return names;
}

// The first optimization profile that holds every shape.
int profileFor(ICudaEngine const& plan, std::map<std::string, Dims> const& shapes) {
    std::string problems;
    for (int profile = 0; profile < plan.getNbOptimizationProfiles(); ++profile) {
        size_t const before = problems.size();
        for (auto const& [name, shape] : shapes) {
            Dims low = plan.getTensorShape(name.c_str()), high = low;
            if (show(low).find('-') != std::string::npos) {
                using nvinfer1::OptProfileSelector;
                low = plan.getProfileShape(name.c_str(), profile, OptProfileSelector::kMIN);
                high = plan.getProfileShape(name.c_str(), profile, OptProfileSelector::kMAX);
            }
            bool holds = low.nbDims == shape.nbDims;
            for (int axis = 0; holds && axis < shape.nbDims; ++axis) {
                holds = low.d[axis] <= shape.d[axis] && shape.d[axis] <= high.d[axis];
            }
            if (!holds) {
                problems += "'" + name + "' is " + show(shape) + ", but the engine takes " +
                            show(low) + " to " + show(high) + ". ";
            }
        }
        if (problems.size() == before) return profile;
    }
    throw std::runtime_error(problems + "Resize the image, or build the engine for its size.");
}

void requirePlugins() {
#ifdef WITH_STANDARD_PLUGINS
    initLibNvInferPlugins(&logger, "");
#endif
#ifndef MODEL_IS_RTX
    for (auto const& [name, version, space] : model::plugins) {
#if NV_TENSORRT_MAJOR >= 10
        bool const isThere = getPluginRegistry()->getCreator(name, version, space);
#else
        bool const isThere = getPluginRegistry()->getPluginCreator(name, version, space);
#endif
        require(isThere, "This engine needs the plugin '" + std::string(name) +
                             "', which isn't registered. Load its library with --plugin.");
    }
#endif
}

std::vector<char> readFile(std::filesystem::path const& path) {
    std::ifstream file(path, std::ios::binary);
    require(file && std::filesystem::is_regular_file(path),
            "Can't read " + path.string() + ". Name its folder with --plans.");
    std::vector<char> content(std::filesystem::file_size(path));
    file.read(content.data(), static_cast<std::streamsize>(content.size()));
    return content;
}

}  // namespace

double Tensor::at(size_t index) const {
    switch (type) {
        case DataType::kFLOAT: return element<float>(bytes, index);
        case DataType::kHALF: return fromBits(element<uint16_t>(bytes, index), 10);
        case DataType::kINT32: return element<int32_t>(bytes, index);
        case DataType::kINT8: return element<int8_t>(bytes, index);
#ifdef HAS_BF16_AND_INT64
        case DataType::kBF16: return fromBits(element<uint16_t>(bytes, index), 7);
        case DataType::kINT64: return static_cast<double>(element<int64_t>(bytes, index));
#endif
        default: return element<uint8_t>(bytes, index);
    }
}

void loadPlugins(std::filesystem::path const& library) {
    std::string const path = std::filesystem::absolute(library).string();
    // Loading runs REGISTER_TENSORRT_PLUGIN. Other libraries hand their creators over when asked.
#ifdef _WIN32
    HMODULE handle = LoadLibraryA(path.c_str());
    require(handle, path + " can't be loaded: error " + std::to_string(GetLastError()) + ".");
    [[maybe_unused]] bool const waits = GetProcAddress(handle, "getCreators");
#else
    void* handle = dlopen(path.c_str(), RTLD_NOW | RTLD_GLOBAL);
    if (!handle) throw std::runtime_error(path + " can't be loaded: " + dlerror());
    [[maybe_unused]] bool const waits = dlsym(handle, "getCreators");
#endif
#if !defined(MODEL_IS_RTX) && NV_TENSORRT_MAJOR >= 10
    require(!waits || getPluginRegistry()->loadLibrary(path.c_str()), "TensorRT refuses " + path);
#endif
}

Engine::Engine(std::filesystem::path const& folder) {
    requirePlugins();
    check(cudaFree(nullptr));  // starts CUDA, and says why if it can't
    runtime_.reset(nvinfer1::createInferRuntime(logger));
    require(runtime_ != nullptr, "TensorRT can't start. Check the driver.");
    for (char const* name : model::plans) {
        std::vector<char> const plan = readFile(folder / name);
        plans_.emplace_back(runtime_->deserializeCudaEngine(plan.data(), plan.size()));
        require(plans_.back() != nullptr, "Can't load " + std::string(name) + ". It needs " +
                                              model::release + ", and a GPU that it is built for.");
    }
}

void* Context::Buffer::reserve(size_t bytes) {
    if (!memory || bytes > size) {
        memory.reset();
        void* address = nullptr;
        check(cudaMalloc(&address, size = bytes ? bytes : 1));
        memory.reset(address);
    }
    return memory.get();
}

Context::Context(Engine const& engine) : engine_(engine) {
    cudaStream_t stream = nullptr;
    check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    stream_.reset(stream);
    std::lock_guard const lock(engine_.mutex_);
    stages_ = std::vector<Stage>(engine.plans_.size());
    for (size_t index = 0; index < stages_.size(); ++index) {
        ICudaEngine& plan = *engine.plans_[index];
        Stage& stage = stages_[index];
#ifdef HAS_MEMORY_BY_SHAPE
        auto const ownMemory = nvinfer1::ExecutionContextAllocationStrategy::kUSER_MANAGED;
#endif
#if defined(MODEL_IS_RTX)
        // The kernels that it compiles for one shape can be wrong for the next.
        stage.config.reset(plan.createRuntimeConfig());
        stage.config->setExecutionContextAllocationStrategy(ownMemory);
        stage.config->setDynamicShapesKernelSpecializationStrategy(
            nvinfer1::DynamicShapesKernelSpecializationStrategy::kNONE);
        stage.context.reset(plan.createExecutionContext(stage.config.get()));
#elif defined(HAS_MEMORY_BY_SHAPE)
        stage.context.reset(plan.createExecutionContext(ownMemory));
#else
        stage.context.reset(plan.createExecutionContext());
#endif
        require(stage.context != nullptr, "Can't make an execution context. Use fewer threads.");
    }
}

void Context::enqueue(Stage& stage, Inputs const& inputs) {
#ifdef MODEL_IS_RTX
    std::lock_guard const lock(engine_.mutex_);  // two contexts that compile at once crash
#endif
    nvinfer1::IExecutionContext& context = *stage.context;
    ICudaEngine const& plan = context.getEngine();
    std::map<std::string, Dims> shapes;
    for (auto const& name : namesOf(plan, nvinfer1::TensorIOMode::kINPUT)) {
        shapes[name] = inputs.at(name)->shape;
    }
    if (int const profile = profileFor(plan, shapes); profile != context.getOptimizationProfile()) {
        require(context.setOptimizationProfileAsync(profile, stream_.get()),
                "Can't select the optimization profile.");
    }
    for (auto const& [name, shape] : shapes) {
        require(context.setInputShape(name.c_str(), shape) &&
                    context.setInputTensorAddress(name.c_str(), inputs.at(name)->memory.get()),
                "The engine can't take '" + name + "' as " + show(shape) + ".");
    }
    for (auto const& name : namesOf(plan, nvinfer1::TensorIOMode::kOUTPUT)) {
        Buffer& output = stage.outputs[name];
        output.shape = context.getTensorShape(name.c_str());
        require(output.shape.nbDims >= 0 && show(output.shape).find('-') == std::string::npos,
                "The size of '" + name + "' doesn't follow from this image's. Try another size.");
        size_t const size = sizeOf(output.shape, plan.getTensorDataType(name.c_str()));
        context.setTensorAddress(name.c_str(), output.reserve(size));
    }
#ifdef HAS_MEMORY_BY_SHAPE
    void* scratch = stage.scratch.reserve(context.updateDeviceMemorySizeForShapes());
    context.setDeviceMemoryV2(scratch, static_cast<int64_t>(stage.scratch.size));
#endif
    require(context.enqueueV3(stream_.get()), "TensorRT failed to run the engine.");
}

Outputs Context::run(uint8_t const* pixels, int height, int width) {
    require(pixels && height > 0 && width > 0, "The frame is empty.");
    check(cudaStreamSynchronize(stream_.get()));  // a run that threw may have left work behind
    size_t const size = size_t{3} * height * width;
    auto* frames = static_cast<uint8_t*>(frames_.reserve(size * model::batch));
    frames_.shape = nvinfer1::Dims4(model::batch, height, width, 3);
    for (int copy = 0; copy < model::batch; ++copy) {
        check(cudaMemcpyAsync(frames + copy * size, pixels, size, cudaMemcpyHostToDevice,
                              stream_.get()));
    }

    Buffer const* x = &frames_;
    Stage& own = stages_[stages_.size() > 1];
    if (stages_.size() > 1) {
        enqueue(stages_[0], {{"frames", x}});
        x = &stages_[0].outputs.at("prepared");
    }
    enqueue(own, {{model::inputs[0].name, x}});

    Outputs results;
    if (stages_.size() > 2) {
        Buffer const* y = &own.outputs.at(model::outputs[0].name);
        int const axis = model::channelsLast ? 1 : 2;
        require(!model::keepsSize || std::equal(x->shape.d + axis, x->shape.d + axis + 2, y->shape.d + axis),
                "The model turns " + show(x->shape) + " into " + show(y->shape) +
                    ". For one that changes the size, use trtdsl build --frames.");
        enqueue(stages_[2], {{"frames", &frames_}, {"result", y}});
        if (stages_[2].outputs.count("mask_weights")) {
            results["prototypes"] = download(own, model::outputs.back().name);
        }
    }
    for (auto const& output : stages_.back().outputs) {
        results[output.first] = download(stages_.back(), output.first);
    }
    return results;
}

Tensor Context::download(Stage const& stage, std::string const& name) {
    Buffer const& output = stage.outputs.at(name);
    DataType const type = stage.context->getEngine().getTensorDataType(name.c_str());
    Tensor result{type, {output.shape.d, output.shape.d + output.shape.nbDims}, {}};
    result.bytes.resize(sizeOf(output.shape, type));
    check(cudaMemcpyAsync(result.bytes.data(), output.memory.get(), result.bytes.size(),
                          cudaMemcpyDeviceToHost, stream_.get()));
    check(cudaStreamSynchronize(stream_.get()));
    return result;
}

}  // namespace trtdsl
