#include "image.h"

#include <fstream>
#include <stdexcept>
#include <string>

#ifdef WITH_OPENCV
#include <opencv2/imgcodecs.hpp>
#endif

namespace {

constexpr int maxSide = 16384;

// 0 if there is none.
int readNumber(std::istream& file) {
    for (std::string comment; (file >> std::ws).peek() == '#';) std::getline(file, comment);
    int number = 0;
    file >> number;
    return number;
}

Image readOtherFormat([[maybe_unused]] std::filesystem::path const& path) {
#ifdef WITH_OPENCV
    cv::Mat const bgr = cv::imread(path.string(), cv::IMREAD_COLOR);
    if (bgr.empty()) throw std::runtime_error("It is no image that OpenCV can read.");
    Image image{bgr.rows, bgr.cols, 3, {bgr.datastart, bgr.dataend}};
    for (size_t at = 0; at < image.pixels.size(); at += 3) {
        std::swap(image.pixels[at], image.pixels[at + 2]);
    }
    return image;
#else
    throw std::runtime_error("It is no binary PPM or PGM. Convert it, or build with OpenCV.");
#endif
}

}  // namespace

Image readImage(std::filesystem::path const& path) {
    std::ifstream file(path, std::ios::binary);
    if (!file) throw std::runtime_error("It can't be opened. Check the path.");
    int const first = file.get(), kind = file.get();
    if (first != 'P' || (kind != '5' && kind != '6')) return readOtherFormat(path);

    int const width = readNumber(file), height = readNumber(file), most = readNumber(file);
    if (width < 1 || height < 1 || width > maxSide || height > maxSide || most != 255) {
        throw std::runtime_error("It needs values up to 255, and sides from 1 to 16384.");
    }
    size_t const count = size_t{1} * height * width, size = count * (kind == '6' ? 3 : 1);
    bool const endsInReturn = file.get() == '\r';
    auto const left = file ? std::filesystem::file_size(path) - file.tellg() : 0;
    if (left < size) throw std::runtime_error("It is cut off. Copy it again.");
    if (endsInReturn && left > size && file.peek() == '\n') file.get();

    Image image{height, width, 3, std::vector<uint8_t>(3 * count)};
    file.read(reinterpret_cast<char*>(image.pixels.data()), static_cast<std::streamsize>(size));
    for (size_t at = kind == '5' ? 3 * count : 0; at-- > 0;) image.pixels[at] = image.pixels[at / 3];
    return image;
}

void writeImage(std::filesystem::path const& path, Image const& image) {
    bool const isDeep = image.pixels.size() > size_t{1} * image.height * image.width * image.channels;
    std::ofstream file(path, std::ios::binary);
    file << (image.channels == 1 ? "P5\n" : "P6\n") << image.width << ' ' << image.height << '\n'
         << (isDeep ? 65535 : 255) << '\n';
    file.write(reinterpret_cast<char const*>(image.pixels.data()),
               static_cast<std::streamsize>(image.pixels.size()));
    if (!file.flush()) throw std::runtime_error("Can't write " + path.string() + ".");
}
