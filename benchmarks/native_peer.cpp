// Calls nvJPEG2000 and nvJPEG from OpenMP threads, for native_peer.py. A status of 0 means success.
#include <cuda_runtime_api.h>
#include <nvjpeg.h>
#include <nvjpeg2k.h>
#include <omp.h>

#include <vector>

// A compressed file in host memory, and the device memory for its interleaved pixels.
struct Image {
    const unsigned char* file;
    size_t file_bytes;
    unsigned char* pixels;
    size_t row_bytes, channels, sample_bytes;
};

struct Decoder {
    int status = 0;
    virtual ~Decoder() = default;
    virtual int decode(const Image* images, int count) = 0;
};

// Each thread rotates through its own slots, so it parses one file while the GPU decodes earlier ones.
class Jpeg2000Decoder : public Decoder {
    struct Slot {
        cudaStream_t stream{};
        nvjpeg2kStream_t codestream{};
        nvjpeg2kDecodeState_t state{};
    };
    nvjpeg2kHandle_t library{};
    nvjpeg2kDecodeParams_t parameters{};
    std::vector<std::vector<Slot>> slots;

    int submit(const Slot& slot, Image image) {
        void* plane = image.pixels;
        auto type = image.sample_bytes == 2 ? NVJPEG2K_UINT16 : NVJPEG2K_UINT8;
        nvjpeg2kImage_t output{&plane, &image.row_bytes, type, uint32_t(image.channels)};
        return cudaStreamSynchronize(slot.stream) ||
               nvjpeg2kStreamParse(library, image.file, image.file_bytes, 0, 0, slot.codestream) ||
               nvjpeg2kDecodeImage(library, slot.state, slot.codestream, parameters, &output, slot.stream);
    }

public:
    Jpeg2000Decoder(int threads, int streams) : slots(threads, std::vector<Slot>(streams)) {
        status = nvjpeg2kCreateSimple(&library) || nvjpeg2kDecodeParamsCreate(&parameters) ||
                 nvjpeg2kDecodeParamsSetOutputFormat(parameters, NVJPEG2K_FORMAT_INTERLEAVED);
        for (auto& own : slots)
            for (Slot& slot : own)
                status = status || cudaStreamCreateWithFlags(&slot.stream, cudaStreamNonBlocking) ||
                         nvjpeg2kStreamCreate(&slot.codestream) || nvjpeg2kDecodeStateCreate(library, &slot.state);
    }

    ~Jpeg2000Decoder() override {
        for (auto& own : slots)
            for (Slot& slot : own) {
                nvjpeg2kDecodeStateDestroy(slot.state);
                nvjpeg2kStreamDestroy(slot.codestream);
                cudaStreamDestroy(slot.stream);
            }
        nvjpeg2kDecodeParamsDestroy(parameters);
        nvjpeg2kDestroy(library);
    }

    int decode(const Image* images, int count) override {
        int failed = 0;
#pragma omp parallel num_threads(slots.size()) reduction(| : failed)
        {
            const auto& own = slots[omp_get_thread_num()];
            size_t submitted = 0;
#pragma omp for schedule(dynamic) nowait
            for (int index = 0; index < count; index++) failed |= submit(own[submitted++ % own.size()], images[index]);
        }
        return cudaDeviceSynchronize() || failed;
    }
};

// Each thread gives its share of the files to nvJPEG as one batch.
class JpegDecoder : public Decoder {
    struct Worker {
        cudaStream_t stream{};
        nvjpegJpegState_t state{};
        size_t batch_size = 0;
    };
    nvjpegHandle_t library{};
    std::vector<Worker> workers;

    int submit(Worker& worker, const Image* first, const Image* last) {
        std::vector<const unsigned char*> files;
        std::vector<size_t> sizes;
        std::vector<nvjpegImage_t> outputs;
        for (const Image* image = first; image < last; image++) {
            files.push_back(image->file);
            sizes.push_back(image->file_bytes);
            outputs.push_back({{image->pixels}, {image->row_bytes}});
        }
        if (files.empty()) return 0;
        if (worker.batch_size != files.size() &&
            nvjpegDecodeBatchedInitialize(library, worker.state, files.size(), 1, NVJPEG_OUTPUT_RGBI))
            return 1;
        worker.batch_size = files.size();
        return nvjpegDecodeBatched(library, worker.state, files.data(), sizes.data(), outputs.data(), worker.stream);
    }

public:
    JpegDecoder(int threads, int backend) : workers(threads) {
        status = nvjpegCreateEx(nvjpegBackend_t(backend), nullptr, nullptr, 0, &library);
        for (Worker& worker : workers)
            status = status || cudaStreamCreateWithFlags(&worker.stream, cudaStreamNonBlocking) ||
                     nvjpegJpegStateCreate(library, &worker.state);
    }

    ~JpegDecoder() override {
        for (Worker& worker : workers) {
            nvjpegJpegStateDestroy(worker.state);
            cudaStreamDestroy(worker.stream);
        }
        nvjpegDestroy(library);
    }

    int decode(const Image* images, int count) override {
        int failed = 0, threads = workers.size();
#pragma omp parallel for num_threads(threads) reduction(| : failed)
        for (int k = 0; k < threads; k++)
            failed |= submit(workers[k], images + count * k / threads, images + count * (k + 1) / threads);
        return cudaDeviceSynchronize() || failed;
    }
};

extern "C" {
Decoder* open_jpeg2000(int threads, int streams) { return new Jpeg2000Decoder(threads, streams); }
Decoder* open_jpeg(int threads, int backend) { return new JpegDecoder(threads, backend); }
int decode(Decoder* decoder, const Image* images, int count) { return decoder->status || decoder->decode(images, count); }
void close_decoder(Decoder* decoder) { delete decoder; }
}
