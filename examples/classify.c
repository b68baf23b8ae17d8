/* Runs an image classifier from C, without Python. docs/c.md has the whole interface.
 *
 *   cellc compile resnet18.onnx -i 'f32[N,3,224,224]' -o model.o
 *   cc -I. examples/classify.c model.o -pthread -lm -o classify
 *   ./classify images.bin [scores.bin [calls]]
 *
 * images.bin has float32 pixels, as NumPy's `x.tofile` writes them. With `calls`, it also times that many.
 * If your model names its result, model.h has that name in the place of `output0`.
 */
#define _POSIX_C_SOURCE 200809L
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "model.h"

#define IMAGE_BYTES (3 * 224 * 224 * (long)sizeof(float))

static void fail(const char *what) {
    perror(what);
    exit(1);
}

static float *read_images(const char *path, int64_t *count) {
    FILE *file = fopen(path, "rb");
    if (!file || fseek(file, 0, SEEK_END)) fail(path);
    long size = ftell(file);
    if (size <= 0 || size % IMAGE_BYTES) {
        fprintf(stderr, "%s must hold whole images, of %ld bytes each.\n", path, IMAGE_BYTES);
        exit(1);
    }
    float *pixels = malloc(size);
    rewind(file);
    if (!pixels || fread(pixels, size, 1, file) != 1) fail(path);
    fclose(file);
    *count = size / IMAGE_BYTES;
    return pixels;
}

static void report(const float *scores, int64_t images, int64_t classes, const char *path) {
    FILE *file = path ? fopen(path, "wb") : NULL;
    if (path && (!file || fwrite(scores, sizeof *scores * classes, images, file) != (size_t)images || fclose(file)))
        fail(path);
    for (int64_t image = 0; image < images; image++, scores += classes) {
        int64_t best = 0;
        for (int64_t n = 1; n < classes; n++)
            if (scores[n] > scores[best]) best = n;
        printf("image %ld: class %ld, score %g\n", (long)image, (long)best, scores[best]);
    }
    fflush(stdout);
}

static double milliseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1e3 + now.tv_nsec / 1e6;
}

int main(int argc, char **argv) {
    if (argc < 2) {
        fprintf(stderr, "usage: %s IMAGES [SCORES [CALLS]]\n", argv[0]);
        return 2;
    }
    int64_t count;
    float *pixels = read_images(argv[1], &count);

    model_context *context;
    model_inputs inputs = {.size_N = count, pixels};
    model_results results = {0}; /* the first call allocates the result, and later ones fill it again */
    int status = model_new_context(0, &context);
    if (status == CELLC_OK) status = model_run(context, &inputs, &results);
    if (status == CELLC_OK)
        report(results.output0.data, results.output0.shape[0], results.output0.shape[1], argc > 2 ? argv[2] : NULL);

    int calls = argc > 3 ? atoi(argv[3]) : 0;
    double start = milliseconds();
    for (int n = 0; n < calls && status == CELLC_OK; n++) status = model_run(context, &inputs, &results);
    if (status != CELLC_OK)
        fprintf(stderr, "%s\n", model_message(context));
    else if (calls > 0)
        printf("%.3f ms a call\n", (milliseconds() - start) / calls);

    free(results.output0.data);
    model_free_context(context);
    free(pixels);
    return status != CELLC_OK;
}
