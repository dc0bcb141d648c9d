/* Windows of every kind that takes its own path through the library, and every way to open an epoch. */
#ifndef WINDOWS_H
#define WINDOWS_H

#include "check.h"

/* LOPSIDED has Alloc_mem memory on even ranks and malloc memory on odd ones. */
typedef enum { CREATED, ALLOCATED, DYNAMIC, LOPSIDED, SHARED, FLAVOURS } Flavour;

typedef struct {
    Flavour flavour;
    MPI_Win win;
    char *memory;
    /* The displacement of each rank's first byte. */
    MPI_Aint *starts;
} Window;

static inline bool on_one_node(void) {
    MPI_Comm node;
    int size;
    MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
    MPI_Comm_size(node, &size);
    MPI_Comm_free(&node);
    return size == ranks;
}

#define FOR_EACH_FLAVOUR(flavour) \
    for (Flavour flavour = 0, end_ = on_one_node() ? FLAVOURS : sampled() ? LOPSIDED : SHARED; flavour < end_; flavour++)

/* Zeroed, with displacements in bytes. */
static inline Window open_window(Flavour flavour, size_t bytes) {
    Window w = {.flavour = flavour, .starts = allocate(ranks * sizeof(MPI_Aint))};
    if (flavour == ALLOCATED) MPI_Win_allocate(bytes, 1, MPI_INFO_NULL, WORLD, &w.memory, &w.win);
    else if (flavour == SHARED) MPI_Win_allocate_shared(bytes, 1, MPI_INFO_NULL, WORLD, &w.memory, &w.win);
    else if (flavour == LOPSIDED && rank % 2 == 0) MPI_Alloc_mem(bytes + 10000, MPI_INFO_NULL, &w.memory);
    else w.memory = allocate(bytes);
    if (flavour == CREATED || flavour == LOPSIDED) MPI_Win_create(w.memory, bytes, 1, MPI_INFO_NULL, WORLD, &w.win);
    if (flavour == DYNAMIC) {
        MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &w.win);
        MPI_Win_attach(w.win, w.memory, bytes);
        MPI_Get_address(w.memory, &w.starts[rank]);
    }
    memset(w.memory, 0, bytes);
    MPI_Allgather(MPI_IN_PLACE, 1, MPI_AINT, w.starts, 1, MPI_AINT, WORLD);
    return w;
}

static inline void close_window(Window *w) {
    MPI_Win_free(&w->win);
    CHECK_EQUAL(w->win, MPI_WIN_NULL);
    if (w->flavour == LOPSIDED && rank % 2 == 0) MPI_Free_mem(w->memory);
    else if (w->flavour != ALLOCATED && w->flavour != SHARED) free(w->memory);
    free(w->starts);
}

typedef enum { FENCE, FENCE_WITH_ASSERTS, POST_START, LOCK, LOCK_ALL, LOCK_ALL_UNCHECKED, EPOCHS } Epoch;

/* Collective: lets every rank at every other. */
static inline void begin(const Window *w, Epoch epoch) {
    MPI_Group all;
    if (epoch >= LOCK) MPI_Barrier(WORLD);
    if (epoch < POST_START) MPI_Win_fence(epoch == FENCE ? 0 : MPI_MODE_NOPRECEDE, w->win);
    if (epoch == POST_START) {
        MPI_Win_get_group(w->win, &all);
        MPI_Win_post(all, 0, w->win);
        MPI_Win_start(all, 0, w->win);
        MPI_Group_free(&all);
    }
    for (int target = 0; target < ranks && epoch == LOCK; target++) MPI_Win_lock(MPI_LOCK_SHARED, target, 0, w->win);
    if (epoch >= LOCK_ALL) MPI_Win_lock_all(epoch == LOCK_ALL ? 0 : MPI_MODE_NOCHECK, w->win);
}

/* Collective: afterwards a rank may read and write its own memory. */
static inline void end(const Window *w, Epoch epoch) {
    if (epoch < POST_START) MPI_Win_fence(epoch == FENCE ? 0 : MPI_MODE_NOSUCCEED, w->win);
    if (epoch == POST_START) MPI_Win_complete(w->win), MPI_Win_wait(w->win);
    for (int target = 0; target < ranks && epoch == LOCK; target++) MPI_Win_unlock(target, w->win);
    if (epoch >= LOCK_ALL) MPI_Win_unlock_all(w->win);
    if (epoch >= LOCK) MPI_Barrier(WORLD);
}

#endif
