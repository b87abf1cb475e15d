// Runs the model on images, with a Context for each thread.
#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstdlib>
#include <future>
#include <iomanip>
#include <iostream>
#include <set>
#include <sstream>

#include "engine.h"
#include "image.h"

namespace fs = std::filesystem;
using trtdsl::Outputs;
using trtdsl::Tensor;

namespace {

constexpr char const* usage =
    "Usage: predict [--threads N] [--output FOLDER] [--plans FOLDER] [--plugin LIBRARY] IMAGE...";

struct Arguments {
    int threads = 1;
    fs::path output = "out", plans;
    std::vector<fs::path> plugins, images;
};

Arguments parse(int count, char** words) {
    Arguments arguments;
    arguments.plans = fs::path(words[0]).parent_path();
    std::set<fs::path> names;
    for (int index = 1; index < count; ++index) {
        std::string const word = words[index];
        bool const hasValue = index + 1 < count;
        if (word == "--threads" && hasValue) {
            arguments.threads = std::atoi(words[++index]);
        } else if (word == "--output" && hasValue) {
            arguments.output = words[++index];
        } else if (word == "--plans" && hasValue) {
            arguments.plans = words[++index];
        } else if (word == "--plugin" && hasValue) {
            arguments.plugins.emplace_back(words[++index]);
        } else if (word.rfind("--", 0) == 0) {
            throw std::runtime_error(usage);
        } else if (!names.insert(arguments.images.emplace_back(word).filename()).second) {
            throw std::runtime_error(word + " has another image's name, and so its result's too.");
        }
    }
    if (arguments.images.empty() || arguments.threads < 1) throw std::runtime_error(usage);
    return arguments;
}

std::string asJson(std::string const& text) {
    std::ostringstream json;
    for (unsigned char const c : text) {
        if (c < ' ' || c == '"' || c == '\\') {
            json << "\\u" << std::hex << std::setw(4) << std::setfill('0') << int{c};
        } else {
            json << c;
        }
    }
    return '"' + json.str() + '"';
}

std::string asJson(double number) {
    std::ostringstream json;
    json << std::setprecision(9) << number;
    return std::isfinite(number) ? json.str() : "null";
}

// All that an output of (batch, objects, ...) has for one object.
std::string rowOf(Tensor const& tensor, size_t row) {
    size_t size = 1;
    for (size_t axis = 2; axis < tensor.shape.size(); ++axis) size *= tensor.shape[axis];
    std::string json;
    for (size_t at = 0; at < size; ++at) json += (at ? ", " : "") + asJson(tensor.at(row * size + at));
    return tensor.shape.size() > 2 ? "[" + json + "]" : json;
}

std::string labelled(size_t label) {
    std::string const number = std::to_string(label);
    return "\"label\": " + number +
           ", \"name\": " + asJson(label < model::names.size() ? model::names[label] : number);
}

// A box is its left, top, right and bottom, or with an angle, its centre, width and height.
std::string objects(Outputs const& outputs) {
    std::pair<char const*, char const*> const columns[] = {
        {"scores", "score"}, {"boxes", "box"}, {"angles", "angle"}, {"keypoints", "keypoints"}};
    std::string json = "\"objects\": [";
    for (size_t row = 0; row < outputs.at("count").at(0); ++row) {
        json += (row ? ", {" : "{") + labelled(static_cast<size_t>(outputs.at("labels").at(row)));
        for (auto const& [name, key] : columns) {
            if (outputs.count(name)) json += ", " + asJson(key) + ": " + rowOf(outputs.at(name), row);
        }
        json += "}";
    }
    bool const isComplete = !outputs.count("complete") || outputs.at("complete").at(0);
    return json + "], \"complete\": " + (isComplete ? "true" : "false");
}

std::string bestClass(Tensor const& scores) {
    size_t best = 0;
    for (int64_t label = 1; label < scores.shape[1]; ++label) {
        if (scores.at(label) > scores.at(best)) best = label;
    }
    return labelled(best) + ", \"score\": " + asJson(scores.at(best));
}

// A mask of (batch, height, width), or a picture of (batch, height, width, channels).
std::string saved(Tensor const& tensor, fs::path path) {
    auto const size = [&](size_t axis) { return static_cast<int>(tensor.shape[axis]); };
    Image image{size(1), size(2), tensor.shape.size() > 3 ? size(3) : 1, {}};
    size_t const count = size_t{1} * image.height * image.width * image.channels;
    if (tensor.type == nvinfer1::DataType::kUINT8) {
        image.pixels.assign(tensor.bytes.begin(), tensor.bytes.begin() + count);
    } else {
        for (size_t at = 0; at < count; ++at) {
            auto const label = static_cast<unsigned>(tensor.at(at));
            image.pixels.insert(image.pixels.end(), {uint8_t(label >> 8), uint8_t(label)});
        }
    }
    fs::create_directories(path.parent_path());
    writeImage(path += image.channels == 1 ? ".result.pgm" : ".result.ppm", image);
    return "\"file\": " + asJson(path.string());
}

std::string predict(trtdsl::Context& context, fs::path const& path, fs::path const& folder) {
    Image image = readImage(path);
    for (size_t at = 0; model::bgr && at < image.pixels.size(); at += 3) {
        std::swap(image.pixels[at], image.pixels[at + 2]);
    }
    Outputs const outputs = context.run(image.pixels.data(), image.height, image.width);
    if (outputs.count("boxes")) return objects(outputs);
    if (outputs.count("scores")) return bestClass(outputs.at("scores"));
    return saved(outputs.at(outputs.count("mask") ? "mask" : "pixels"), folder / path.filename());
}

// Returns whether every image had a result.
bool predictAll(Arguments const& arguments) {
    for (auto const& library : arguments.plugins) trtdsl::loadPlugins(library);
    trtdsl::Engine const engine(arguments.plans);
    std::atomic<size_t> next = 0, failures = 0;
    std::mutex printing;
    auto const work = [&] {
        trtdsl::Context context(engine);
        for (size_t index; (index = next++) < arguments.images.size();) {
            fs::path const& path = arguments.images[index];
            try {
                std::string const result = predict(context, path, arguments.output);
                std::lock_guard const lock(printing);
                std::cout << "{\"image\": " << asJson(path.string()) << ", " << result << "}\n";
            } catch (std::exception const& error) {
                std::cerr << "error: " + path.string() + ": " + error.what() + "\n";
                ++failures;
            }
        }
    };
    std::vector<std::future<void>> threads(std::min<size_t>(arguments.threads, arguments.images.size()));
    for (auto& thread : threads) thread = std::async(std::launch::async, work);
    for (auto& thread : threads) thread.get();
    return failures == 0;
}

}  // namespace

int main(int count, char** words) {
    try {
        return predictAll(parse(count, words)) ? 0 : 1;
    } catch (std::exception const& error) {
        std::cerr << "error: " << error.what() << "\n";
        return 1;
    }
}
