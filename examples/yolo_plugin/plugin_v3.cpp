// The plugin and its creator for TensorRT 10 and 11, which store a plugin as its fields.
#include "layer.h"

#if NV_TENSORRT_MAJOR >= 10
namespace yolo {

class Plugin : public IPluginV3,
               public IPluginV3OneCore,
               public IPluginV3OneBuild,
               public IPluginV3OneRuntime {
public:
    explicit Plugin(Settings const& settings) : settings_(settings) {}

    char const* getPluginName() const noexcept override { return name; }
    char const* getPluginVersion() const noexcept override { return version; }
    char const* getPluginNamespace() const noexcept override { return ""; }

    IPluginCapability* getCapabilityInterface(PluginCapabilityType type) noexcept override {
        switch (type) {
            case PluginCapabilityType::kBUILD: return static_cast<IPluginV3OneBuild*>(this);
            case PluginCapabilityType::kRUNTIME: return static_cast<IPluginV3OneRuntime*>(this);
            default: return static_cast<IPluginV3OneCore*>(this);
        }
    }
    IPluginV3* clone() noexcept override { return new Plugin(settings_); }
    IPluginV3* attachToContext(IPluginResourceContext*) noexcept override { return clone(); }
    PluginFieldCollection const* getFieldsToSerialize() noexcept override { return &stored_; }

    int32_t getNbOutputs() const noexcept override { return 1; }
    int32_t getOutputDataTypes(DataType* types, int32_t, DataType const*,
                               int32_t) const noexcept override {
        types[0] = DataType::kFLOAT;
        return 0;
    }
    int32_t getOutputShapes(DimsExprs const* inputs, int32_t, DimsExprs const*, int32_t,
                            DimsExprs* outputs, int32_t, IExprBuilder& builder) noexcept override {
        outputs[0] = rowsOf(inputs[0], settings_, builder);
        return 0;
    }
    bool supportsFormatCombination(int32_t index, DynamicPluginTensorDesc const* tensors, int32_t,
                                   int32_t) noexcept override {
        return supports(tensors[index].desc);
    }
    int32_t configurePlugin(DynamicPluginTensorDesc const*, int32_t, DynamicPluginTensorDesc const*,
                            int32_t) noexcept override {
        return 0;
    }
    int32_t onShapeChange(PluginTensorDesc const*, int32_t, PluginTensorDesc const*,
                          int32_t) noexcept override {
        return 0;
    }

    int32_t enqueue(PluginTensorDesc const* given, PluginTensorDesc const*,
                    void const* const* inputs, void* const* outputs, void*,
                    cudaStream_t stream) noexcept override {
        return launch(given[0].dims, inputs[0], outputs[0], settings_, stream);
    }

private:
    Settings settings_;
    PluginField fields_[2] = {
        {"stride", &settings_.stride, PluginFieldType::kFLOAT32, 1},
        {"anchors", settings_.anchors, PluginFieldType::kFLOAT32, 2 * settings_.count}};
    PluginFieldCollection stored_{2, fields_};
};

class Creator : public IPluginCreatorV3One {
public:
    char const* getPluginName() const noexcept override { return name; }
    char const* getPluginVersion() const noexcept override { return version; }
    char const* getPluginNamespace() const noexcept override { return ""; }
    PluginFieldCollection const* getFieldNames() noexcept override { return declaredFields(); }

    IPluginV3* createPlugin(char const*, PluginFieldCollection const* fields,
                            TensorRTPhase) noexcept override {
        auto const settings = read(*fields);
        return settings ? new Plugin(*settings) : nullptr;
    }
};

REGISTER_TENSORRT_PLUGIN(Creator);

}  // namespace yolo
#endif
