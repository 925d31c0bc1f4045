/* The thread pool under ThreadSanitizer: several callers at once, while the size changes and the
 * workers fall asleep. Items are plain memory, so a missing ordering is reported as a race. */
#define _DEFAULT_SOURCE
#include <assert.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <unistd.h>

#include "fwmatrix/_runtime/read_ahead.h"
#include "fwmatrix/_runtime/threads.h"

enum { CALLERS = 4, ROUNDS = 3000, ITEMS = 97 };

typedef struct {
    int round, *items;
} job;

static int task(const void *context, ptrdiff_t start, ptrdiff_t stop) {
    const job *j = context;
    int *scratch = fw_scratch(0, (1 + j->round % 50) * sizeof(int));
    *scratch = j->round;
    for (ptrdiff_t i = start; i < stop; i++) j->items[i] += *scratch;
    return j->round % 7 == 0 && stop == ITEMS; /* a failure must reach its own caller alone */
}

static void *caller(void *number) {
    int items[ITEMS];
    for (int round = 0; round < ROUNDS; round++) {
        for (int i = 0; i < ITEMS; i++) items[i] = i;
        const job j = {round, items};
        /* Reading ahead must bear weights that are no longer there. */
        if (!number) fw_note_weights((const void *)(uintptr_t)(4096 * (round % 3)), 1 << 16);
        const int failed = fw_run(task, &j, ITEMS, 1 + round % 24, round % 5 != 0);
        assert(fw_awake_threads() >= 1);
        assert(failed == (round % 7 == 0));
        for (int i = 0; i < ITEMS; i++) assert(items[i] == i + round);
        if (number == NULL && round % 40 == 0) fw_set_threads(1 + round / 40 % 5);
        if (round % 300 == 0) usleep(2000);
    }
    return NULL;
}

int main(void) {
    pthread_t callers[CALLERS];
    if (fw_threads_init()) return 1;
    fw_set_threads(4);
    for (intptr_t i = 0; i < CALLERS; i++) pthread_create(&callers[i], NULL, caller, (void *)i);
    for (int i = 0; i < CALLERS; i++) pthread_join(callers[i], NULL);
    puts("the pool is right");
}
