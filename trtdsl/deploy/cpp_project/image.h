// Reading and writing images. Whatever fails throws a std::runtime_error.
#pragma once

#include <cstdint>
#include <filesystem>
#include <vector>

struct Image {
    int height = 0, width = 0, channels = 3;
    std::vector<uint8_t> pixels;
};

// As RGB. It reads binary PPM and PGM files of 8 bits, and with OpenCV, any that it knows.
Image readImage(std::filesystem::path const& path);

// As PPM, or with one channel as PGM. With two bytes for each value, the high one is first.
void writeImage(std::filesystem::path const& path, Image const& image);
