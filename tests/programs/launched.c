/* What a launcher must get right. Each rank prints a line about itself, after the fault that is asked for:
 *
 *     launched [aborts | exits | crashes | all_err]
 */
#include "check.h"

#include <signal.h>

static int attribute(int key) {
    int *value, found;
    MPI_Comm_get_attr(WORLD, key, &value, &found);
    return found ? *value : -1;
}

static void go_wrong(const char *fault) {
    if (!strcmp(fault, "all_err")) MPI_Send(&rank, 1, MPI_INT, ranks + 7, 0, WORLD);
    if (rank != ranks - 1) MPI_Recv(NULL, 0, MPI_INT, ranks - 1, 0, WORLD, MPI_STATUS_IGNORE);
    printf("last words\n");
    if (!strcmp(fault, "aborts")) MPI_Abort(WORLD, 7);
    if (!strcmp(fault, "crashes")) raise(SIGSEGV);
    exit(3);
}

static void finalize(void) { MPI_Finalize(); }

int main(int argc, char **argv) {
    /* Registered first, this runs after any exit handler of the library's. */
    if (argc == 1) atexit(finalize);
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &ranks);
    if (argc > 1) go_wrong(argv[1]);

    char text[MPI_MAX_LIBRARY_VERSION_STRING];
    int length, neighbours, *sent = allocate(ranks * sizeof(int)), *received = allocate(ranks * sizeof(int));
    MPI_Get_library_version(text, &length);
    CHECK(strstr(text, "Weft"));
    for (int peer = 0; peer < ranks; peer++) sent[peer] = rank * ranks + peer;
    MPI_Alltoall(sent, 1, MPI_INT, received, 1, MPI_INT, WORLD);
    for (int peer = 0; peer < ranks; peer++) CHECK_EQUAL(received[peer], peer * ranks + rank);

    MPI_Comm node;
    MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
    MPI_Comm_size(node, &neighbours);
    MPI_Comm_free(&node);
    CHECK_THAT(attribute(MPI_APPNUM), <=, 0);
    CHECK(attribute(MPI_UNIVERSE_SIZE) == -1 || attribute(MPI_UNIVERSE_SIZE) >= ranks);
    MPI_Get_processor_name(text, &length);
    printf("%d of %d on %s, which has %d\n", rank, ranks, text, neighbours);
}
