/* Scattered data from real codes, each described twice: as a datatype and as the loop that it replaces. */
#ifndef LAYOUTS_H
#define LAYOUTS_H

#include <mpi.h>
#include <stdbool.h>
#include <stddef.h>

typedef struct Layout Layout;
struct Layout {
    int n;
    MPI_Datatype type;
    int count;
    size_t span;
    int *indices;
    /* The sender's side is contiguous, and only the receiver scatters. */
    bool sent_packed;
    void (*pack)(const Layout *, void *restrict scattered, void *restrict packed);
    void (*unpack)(const Layout *, void *restrict scattered, void *restrict packed);
};

typedef struct {
    Layout (*describe)(int n);
    int largest_n;
} Shape;

extern const Shape COLUMN, FACE_X, FACE_Y, FACE_Z, PARTICLES, RECORDS, GATHER, ATOMS, TRANSPOSE;

#endif
