/* Calls an object file named model.o as c_callers.py asks, through standard input and output.
 * ENTRIES lists the functions that run. Each array gets a block of exactly its size, so that valgrind sees overruns. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "model.h"

enum { NEW, RUN, RESET, SEED, MOST = 4096 };
typedef int (*entry)(model_context *, const void *, void *);
static void (*const entries[])(void) = {ENTRIES};

static void receive(void *data, int64_t size) {
    if (size && fread(data, size, 1, stdin) != 1) exit(2);
}

static int64_t word(void) {
    int64_t value;
    receive(&value, 8);
    return value;
}

static void send(const void *data, int64_t size) {
    fwrite(&size, 8, 1, stdout);
    if (size) fwrite(data, size, 1, stdout);
}

static int run(model_context *context) {
    static int64_t inputs[MOST], sizes[MOST], results[4 * MOST], ranks[MOST];
    entry function = (entry)entries[word()];
    int64_t symbols = word(), arrays = word(), count = word(), *result = results;
    receive(inputs, 8 * symbols);
    for (int n = 0; n < arrays; n++) {
        inputs[symbols + n] = (int64_t)malloc(sizes[n] = word());
        receive((void *)inputs[symbols + n], sizes[n]);
    }
    receive(ranks, 8 * count);
    memset(results, 0, sizeof results);
    int status = function(context, inputs, results);
    for (int n = 0; n < arrays; n++) {
        send((void *)inputs[symbols + n], sizes[n]);
        free((void *)inputs[symbols + n]);
    }
    for (int n = 0; n < count; result += 2 + ranks[n++]) {
        send(result + 2, 8 * ranks[n]);
        send((void *)result[0], result[1]);
        free((void *)result[0]);
    }
    return status;
}

int main(void) {
    static model_context *contexts[16];
    int64_t request;
    while (fread(&request, 8, 1, stdin)) {
        model_context **context = contexts + word();
        int64_t status = request == NEW     ? model_new_context((int)word(), context)
                         : request == RUN   ? run(*context)
                         : request == RESET ? model_reset(*context)
                                            : model_seed(*context, (uint32_t)word());
        send(&status, 8);
        send(model_message(*context), strlen(model_message(*context)));
        fflush(stdout);
    }
    for (int n = 0; n < 16; n++) model_free_context(contexts[n]);
    return 0;
}
