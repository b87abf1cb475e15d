// What the plugin's two forms share: its name, fields, shape rule and launch.
#pragma once

#include <NvInfer.h>

#include <algorithm>
#include <optional>
#include <string>

#include "decode.h"

namespace yolo {

using namespace nvinfer1;

constexpr char const* name = "YoloLayer";
constexpr char const* version = "1";

inline PluginFieldCollection const* declaredFields() {
    static PluginField const fields[] = {{"stride", nullptr, PluginFieldType::kFLOAT32, 1},
                                         {"anchors", nullptr, PluginFieldType::kFLOAT32, 0}};
    static PluginFieldCollection const all{2, fields};
    return &all;
}

inline std::optional<Settings> read(PluginFieldCollection const& given) {
    Settings settings{};
    for (int index = 0; index < given.nbFields; ++index) {
        PluginField const& field = given.fields[index];
        auto const* values = static_cast<float const*>(field.data);
        if (field.type != PluginFieldType::kFLOAT32) return {};
        if (field.name == std::string("stride") && field.length == 1) {
            settings.stride = *values;
        } else if (field.name == std::string("anchors") && field.length % 2 == 0 &&
                   field.length <= 2 * maxAnchors) {
            settings.count = field.length / 2;
            std::copy_n(values, field.length, settings.anchors);
        }
    }
    return settings.stride > 0 && settings.count > 0 ? std::optional(settings) : std::nullopt;
}

inline DimsExprs rowsOf(DimsExprs const& map, Settings const& settings, IExprBuilder& builder) {
    auto const& anchors = *builder.constant(settings.count);
    auto const& cells = *builder.operation(DimensionOperation::kPROD, *map.d[2], *map.d[3]);
    DimsExprs rows{};
    rows.nbDims = 3;
    rows.d[0] = map.d[0];
    rows.d[1] = builder.operation(DimensionOperation::kPROD, anchors, cells);
    rows.d[2] = builder.operation(DimensionOperation::kFLOOR_DIV, *map.d[1], anchors);
    return rows;
}

inline bool supports(PluginTensorDesc const& tensor) {
    return tensor.type == DataType::kFLOAT && tensor.format == TensorFormat::kLINEAR;
}

inline int launch(Dims const& map, void const* input, void* output, Settings const& settings,
                  cudaStream_t stream) {
    auto const size = [&](int axis) { return static_cast<int>(map.d[axis]); };
    return decode(static_cast<float const*>(input), static_cast<float*>(output), size(0), size(1),
                  size(2), size(3), settings, stream);
}

}  // namespace yolo
