/* Uses two models through their headers, as C and as C++. It prints each check that fails.
 *   first:  (x: f32[N,8], total: f32[8]) -> x * 2, and it adds each row to total
 *   second: (x: f32[N]) -> the positive ones of x; its names try to break the header */
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define N 40000
#include "first.h"
#include "second.h"

#define CHECK(test) ((test) || printf("line %d: %s\n", __LINE__, #test))
#define SAYS(words) CHECK(strstr(first_message(context), words))

static float x[N][8];

static void call_often(first_context *context) {
    float total[8] = {0};
    first_inputs inputs = {N, x[0], total};
    first_results results;
    memset(&results, 0, sizeof results);
    for (int n = 1; n <= 5; n++) { /* the first call allocates the result, and the others use that again */
        CHECK(first_run(context, &inputs, &results) == CELLC_OK);
        CHECK(results.output0.shape[0] == N && results.output0.data[8 * N - 1] == 14 && total[1] == n * N);
    }
    free(results.output0.data);
}

static void *on_own_context(void *threads) {
    first_context *context;
    CHECK(first_new_context(*(int *)threads, &context) == CELLC_OK);
    call_often(context);
    first_free_context(context);
    return NULL;
}

static void *on_shared_context(void *context) {
    float total[8] = {0};
    first_inputs inputs = {N, x[0], total};
    first_results results;
    memset(&results, 0, sizeof results);
    for (int done = 0; done < 50;) {
        int status = first_run((first_context *)context, &inputs, &results);
        done += status != CELLC_BUSY;
        CHECK(total[1] == done * N);
    }
    free(results.output0.data);
    return NULL;
}

static void bad_calls(first_context *context) {
    float total[8] = {0}, y[2][8];
    first_inputs inputs = {3, x[0], total};
    first_results results = {{y[0], sizeof y, {0, 0}}};
    CHECK(first_run(context, &inputs, &results) == CELLC_TOO_SMALL && results.output0.shape[0] == 3);
    SAYS("output0 needs 96 bytes, but its capacity is 64");
    inputs.size_N = -1;
    CHECK(first_run(context, &inputs, &results) == CELLC_BAD_SIZE);
    inputs.size_N = 2;
    inputs.x = NULL;
    CHECK(first_run(context, &inputs, &results) == CELLC_BAD_ARGUMENT);
    SAYS("x is NULL");
    inputs.x = (const float *)((char *)x + 1);
    CHECK(first_run(context, &inputs, &results) == CELLC_BAD_ARGUMENT);
    SAYS("a multiple of 4");
    inputs.x = y[1];
    CHECK(first_run(context, &inputs, &results) == CELLC_BAD_ARGUMENT);
    SAYS("shares memory with");
    inputs.x = x[0];
    CHECK(first_run(context, NULL, &results) == CELLC_BAD_ARGUMENT);
    CHECK(first_run(context, &inputs, NULL) == CELLC_BAD_ARGUMENT);
    CHECK(first_run(NULL, &inputs, &results) == CELLC_BAD_ARGUMENT && *first_message(NULL));
    CHECK(total[1] == 0);
    CHECK(first_run(context, &inputs, &results) == CELLC_OK && !*first_message(context));
    CHECK(results.output0.data == y[0] && y[1][7] == 14 && total[1] == 2);
}

static void other_model(void) {
    const float values[] = {1, -2, 3};
    second_context *context;
    second_inputs inputs;
    second_results results;
    memset(&results, 0, sizeof results);
    inputs.size_EOF = 3, inputs.errno_ = values;
    CHECK(second_new_context(0, &context) == CELLC_OK && second_run(context, &inputs, &results) == CELLC_OK);
    CHECK(results.int_.shape[0] == 2 && results.int_.data[1] == 3 && *results.x_include_y.data == 2);
    CHECK(second_run(context, &inputs, &results) == CELLC_BAD_ARGUMENT); /* a result of unknown size is not NULL */
    free(results.int_.data), free(results.x_include_y.data), free(results.x_include_y_2.data);
    second_free_context(context);
}

int main(void) {
    pthread_t threads[3];
    int counts[] = {1, 2, 3}, status;
    first_context *context;
    for (int n = 0; n < 8 * N; n++) x[n / 8][n % 8] = n % 8;
    for (int n = 0; n < 3; n++) pthread_create(threads + n, NULL, on_own_context, counts + n);
    for (int n = 0; n < 3; n++) pthread_join(threads[n], NULL);

    CHECK(first_new_context(-1, &context) == CELLC_BAD_ARGUMENT && first_reset(context) == CELLC_BAD_ARGUMENT);
    SAYS("but got -1");
    first_free_context(context);
    first_free_context(NULL);

    CHECK(first_new_context(3, &context) == CELLC_OK);
    for (int n = 0; n < 2; n++) pthread_create(threads + n, NULL, on_shared_context, context);
    for (int n = 0; n < 2; n++) pthread_join(threads[n], NULL);
    bad_calls(context);
    other_model();
    fflush(stdout);
    if (fork() == 0) { /* the child has none of the workers */
        alarm(60);
        call_often(context);
        first_free_context(context);
        return 0;
    }
    CHECK(wait(&status) > 0 && status == 0);
    first_free_context(context);
    return 0;
}
