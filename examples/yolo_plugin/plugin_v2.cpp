// The plugin and its creator for TensorRT 8, which stores a plugin as bytes.
#include <cstring>

#include "layer.h"

#if NV_TENSORRT_MAJOR < 10
namespace yolo {

class Plugin : public IPluginV2DynamicExt {
public:
    explicit Plugin(Settings const& settings) : settings_(settings) {}

    char const* getPluginType() const noexcept override { return name; }
    char const* getPluginVersion() const noexcept override { return version; }
    char const* getPluginNamespace() const noexcept override { return ""; }
    void setPluginNamespace(char const*) noexcept override {}

    IPluginV2DynamicExt* clone() const noexcept override { return new Plugin(settings_); }
    int32_t initialize() noexcept override { return 0; }
    void terminate() noexcept override {}
    void destroy() noexcept override { delete this; }

    size_t getSerializationSize() const noexcept override { return sizeof settings_; }
    void serialize(void* bytes) const noexcept override {
        std::memcpy(bytes, &settings_, sizeof settings_);
    }

    int32_t getNbOutputs() const noexcept override { return 1; }
    DataType getOutputDataType(int32_t, DataType const*, int32_t) const noexcept override {
        return DataType::kFLOAT;
    }
    DimsExprs getOutputDimensions(int32_t, DimsExprs const* inputs, int32_t,
                                  IExprBuilder& builder) noexcept override {
        return rowsOf(inputs[0], settings_, builder);
    }
    bool supportsFormatCombination(int32_t index, PluginTensorDesc const* tensors, int32_t,
                                   int32_t) noexcept override {
        return supports(tensors[index]);
    }
    void configurePlugin(DynamicPluginTensorDesc const*, int32_t, DynamicPluginTensorDesc const*,
                         int32_t) noexcept override {}
    size_t getWorkspaceSize(PluginTensorDesc const*, int32_t, PluginTensorDesc const*,
                            int32_t) const noexcept override {
        return 0;
    }

    int32_t enqueue(PluginTensorDesc const* given, PluginTensorDesc const*,
                    void const* const* inputs, void* const* outputs, void*,
                    cudaStream_t stream) noexcept override {
        return launch(given[0].dims, inputs[0], outputs[0], settings_, stream);
    }

private:
    Settings settings_;
};

class Creator : public IPluginCreator {
public:
    char const* getPluginName() const noexcept override { return name; }
    char const* getPluginVersion() const noexcept override { return version; }
    char const* getPluginNamespace() const noexcept override { return ""; }
    void setPluginNamespace(char const*) noexcept override {}
    PluginFieldCollection const* getFieldNames() noexcept override { return declaredFields(); }

    Plugin* createPlugin(char const*, PluginFieldCollection const* fields) noexcept override {
        auto const settings = read(*fields);
        return settings ? new Plugin(*settings) : nullptr;
    }
    Plugin* deserializePlugin(char const*, void const* bytes, size_t size) noexcept override {
        Settings settings;
        if (size != sizeof settings) return nullptr;
        std::memcpy(&settings, bytes, size);
        return new Plugin(settings);
    }
};

REGISTER_TENSORRT_PLUGIN(Creator);

}  // namespace yolo
#endif
