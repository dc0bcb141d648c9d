#define _GNU_SOURCE
#include "layouts.h"

#include <stdlib.h>
#include <string.h>

#include "harness.h"

/* Each walk below is written once and inlined twice, so both loops are as fast as if written out. */
#define WALK static inline __attribute__((always_inline)) void
#define MOVE(place) MOVE_BYTES(&(place), sizeof(place))
#define MOVE_BYTES(place, bytes) \
    (packing ? memcpy(packed, place, bytes) : memcpy(place, packed, bytes), packed += (bytes))
#define LOOPS(name)                                                                        \
    static void pack_##name(const Layout *l, void *restrict from, void *restrict to) {     \
        walk_##name(l->n, l->indices, from, to, true);                                     \
    }                                                                                      \
    static void unpack_##name(const Layout *l, void *restrict to, void *restrict from) {   \
        walk_##name(l->n, l->indices, to, from, false);                                    \
    }
#define WALK_OF(name, Element) \
    WALK walk_##name(size_t n, const int *indices __attribute__((unused)), Element *data, char *packed, bool packing)
#define LAYOUT(name, elements, bytes) \
    {.n = n, .count = elements, .span = bytes, .pack = pack_##name, .unpack = unpack_##name}

/* A column of an n by n matrix. */
WALK_OF(column, double) {
    for (size_t row = 0; row < n; row++) MOVE(data[row * n]);
}
LOOPS(column)

static Layout column(int n) {
    Layout l = LAYOUT(column, 1, sizeof(double) * n * n);
    MPI_Type_vector(n, 1, n, MPI_DOUBLE, &l.type);
    return l;
}

/* The faces of an n by n by n grid inside a halo one cell deep; x varies fastest. */
#define CELL(z, y, x) data[((z) * (n + 2) + (y)) * (n + 2) + (x)]
#define FACE(name, axis, cell)                                                   \
    WALK_OF(name, double) {                                                      \
        for (size_t i = 1; i <= n; i++)                                          \
            for (size_t j = 1; j <= n; j++) MOVE(cell);                          \
    }                                                                            \
    LOOPS(name)                                                                  \
    static Layout name(int n) { return face((Layout)LAYOUT(name, 1, 0), axis); }

static Layout face(Layout l, int axis) {
    int edge = l.n + 2, whole[] = {edge, edge, edge}, part[] = {l.n, l.n, l.n}, start[] = {1, 1, 1};
    part[axis] = 1;
    l.span = sizeof(double) * edge * edge * edge;
    MPI_Type_create_subarray(3, whole, part, start, MPI_ORDER_C, MPI_DOUBLE, &l.type);
    return l;
}
FACE(face_x, 2, CELL(i, j, 1))
FACE(face_y, 1, CELL(i, 1, j))
FACE(face_z, 0, CELL(1, i, j))

static MPI_Datatype resized(MPI_Datatype type, size_t extent) {
    MPI_Datatype result;
    MPI_Type_create_resized(type, 0, extent, &result);
    MPI_Type_free(&type);
    return result;
}

/* Particles that move to another rank leave their forces behind. */
typedef struct {
    double position[3], velocity[3], force[3];
    float charge;
    int id;
    char species;
} Particle;

WALK_OF(particles, Particle) {
    for (Particle *p = data; p < data + n; p++) {
        MOVE(p->position);
        MOVE(p->velocity);
        MOVE(p->id);
        MOVE(p->species);
    }
}
LOOPS(particles)

static Layout particles(int n) {
    Layout l = LAYOUT(particles, n, sizeof(Particle) * n);
    MPI_Aint offsets[] = {offsetof(Particle, position), offsetof(Particle, velocity), offsetof(Particle, id),
                          offsetof(Particle, species)};
    MPI_Datatype types[] = {MPI_DOUBLE, MPI_DOUBLE, MPI_INT, MPI_CHAR};
    MPI_Type_create_struct(4, (int[]){3, 3, 1, 1}, offsets, types, &l.type);
    l.type = resized(l.type, sizeof(Particle));
    return l;
}

/* Small structs, sent whole but for their padding. */
typedef struct {
    int id;
    double value;
    char flag;
} Record;

WALK_OF(records, Record) {
    for (Record *r = data; r < data + n; r++) {
        MOVE(r->id);
        MOVE(r->value);
        MOVE(r->flag);
    }
}
LOOPS(records)

static Layout records(int n) {
    Layout l = LAYOUT(records, n, sizeof(Record) * n);
    MPI_Aint offsets[] = {offsetof(Record, id), offsetof(Record, value), offsetof(Record, flag)};
    MPI_Type_create_struct(3, (int[]){1, 1, 1}, offsets, (MPI_Datatype[]){MPI_INT, MPI_DOUBLE, MPI_CHAR}, &l.type);
    l.type = resized(l.type, sizeof(Record));
    return l;
}

/* About a quarter of an array's items, each `width` doubles, chosen at random in rising order. */
static Layout by_index(Layout l, int width) {
    unsigned seed = 1;
    int item = 0;
    l.indices = allocate(l.n * sizeof(int));
    for (int i = 0; i < l.n; i++, item += 1 + rand_r(&seed) % 7) l.indices[i] = item * width;
    l.span = sizeof(double) * item * width;
    MPI_Type_create_indexed_block(l.n, width, l.indices, MPI_DOUBLE, &l.type);
    return l;
}

/* The boundary nodes of an unstructured mesh. */
WALK_OF(gather, double) {
    for (size_t i = 0; i < n; i++) MOVE(data[indices[i]]);
}
LOOPS(gather)
static Layout gather(int n) { return by_index((Layout)LAYOUT(gather, 1, 0), 1); }

/* The coordinates of ghost atoms in molecular dynamics. */
WALK_OF(atoms, double) {
    for (size_t i = 0; i < n; i++) MOVE_BYTES(&data[indices[i]], 3 * sizeof(double));
}
LOOPS(atoms)
static Layout atoms(int n) { return by_index((Layout)LAYOUT(atoms, 1, 0), 3); }

/* One rank's share of a 16-way transposition: n planes, each with a block in every row. */
enum { ROWS = 60, ROW = 864, BLOCK = 54 };

WALK_OF(transpose, float) {
    for (size_t row = 0; row < n * ROWS; row++) MOVE_BYTES(&data[row * ROW], BLOCK * sizeof(float));
}
LOOPS(transpose)

static Layout transpose(int n) {
    Layout l = LAYOUT(transpose, n, sizeof(float) * ROWS * ROW * n);
    int lengths[ROWS], starts[ROWS];
    for (int row = 0; row < ROWS; row++) {
        lengths[row] = BLOCK;
        starts[row] = row * ROW;
    }
    MPI_Type_indexed(ROWS, lengths, starts, MPI_FLOAT, &l.type);
    l.type = resized(l.type, sizeof(float) * ROWS * ROW);
    l.sent_packed = true;
    return l;
}

const Shape COLUMN = {column, 1 << 14}, FACE_X = {face_x, 512}, FACE_Y = {face_y, 512}, FACE_Z = {face_z, 512},
            PARTICLES = {particles, 1 << 24}, RECORDS = {records, 1 << 24}, GATHER = {gather, 1 << 24},
            ATOMS = {atoms, 1 << 24}, TRANSPOSE = {transpose, 1 << 12};
