/* Programs whose profiles are known. Each test here is run alone, and its profile is read by profile.rs. */
#include "check.h"

#include <pthread.h>

#define IGNORED MPI_STATUS_IGNORE
#define DELAY_US 200000

static char out[4096], in[4096];

static int ahead(int steps) { return (rank + steps) % ranks; }

/* On 4 ranks, each way of moving data with a size of its own. */
static void traffic(void) {
    MPI_Comm backwards, ring;
    MPI_Comm_split(WORLD, 0, -rank, &backwards);
    MPI_Comm_set_name(backwards, "backwards");
    for (int round = 0; round < 3; round++)
        MPI_Sendrecv(out, 250, MPI_INT, 3 - ahead(1), 0, in, 4096, MPI_BYTE, 3 - ahead(3), 0, backwards, IGNORED);
    MPI_Comm_free(&backwards);
    MPI_Send(out, 99, MPI_BYTE, MPI_PROC_NULL, 0, WORLD);

    MPI_Datatype sparse;
    MPI_Type_vector(8, 1, 2, MPI_DOUBLE, &sparse);
    MPI_Type_commit(&sparse);
    MPI_Request requests[2];
    MPI_Send_init(out, 1, sparse, ahead(2), 0, WORLD, &requests[0]);
    MPI_Recv_init(in, 1, sparse, ahead(2), 0, WORLD, &requests[1]);
    MPI_Type_free(&sparse);
    for (int round = 0; round < 5; round++) {
        MPI_Startall(2, requests);
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    }
    MPI_Request_free(&requests[0]);
    MPI_Request_free(&requests[1]);

    MPI_Win window;
    MPI_Win_create(in, sizeof in, 1, MPI_INFO_NULL, WORLD, &window);
    MPI_Win_fence(0, window);
    MPI_Put(out, 8, MPI_BYTE, ahead(3), 0, 8, MPI_BYTE, window);
    MPI_Get(out + 8, 16, MPI_BYTE, ahead(3), 8, 16, MPI_BYTE, window);
    MPI_Win_fence(0, window);
    MPI_Win_free(&window);

    MPI_Alltoall(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, in, 1, MPI_INT, WORLD);
    int sent[4] = {0}, taken[4] = {0}, starts[4] = {0};
    sent[ahead(2)] = taken[ahead(2)] = 7;
    MPI_Alltoallv(out, sent, starts, MPI_BYTE, in, taken, starts, MPI_BYTE, WORLD);
    MPI_Gatherv(out, 30, MPI_BYTE, in, rank ? NULL : (int[]){30, 30, 30, 30}, rank ? NULL : (int[]){0, 30, 60, 90},
                rank ? MPI_DATATYPE_NULL : MPI_BYTE, 0, WORLD);
    MPI_Scatter(out, 50, MPI_BYTE, in, 50, MPI_BYTE, 0, WORLD);
    MPI_Cart_create(WORLD, 1, &ranks, (int[]){1}, 0, &ring);
    MPI_Neighbor_allgather(out, 2, MPI_BYTE, in, 2, MPI_BYTE, ring);
    MPI_Allreduce(MPI_IN_PLACE, in, 100, MPI_INT, MPI_MAX, WORLD);

    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    CHECK_ERROR(MPI_Send(out, 5, MPI_BYTE, 0, -7, WORLD), MPI_ERR_TAG);
    CHECK_ERROR(MPI_Recv(in, -1, MPI_BYTE, MPI_ANY_SOURCE, 9, WORLD, IGNORED), MPI_ERR_COUNT);
    CHECK(MPI_Alltoallv(out, NULL, NULL, MPI_BYTE, in, NULL, NULL, MPI_BYTE, WORLD) != MPI_SUCCESS);
}

/* On 9 ranks, rank 0 waits for each of the others in another way. */
static void lateness(void) {
    MPI_Comm pair;
    MPI_Comm_split(WORLD, rank == 0 || rank == 8, 0, &pair);
    MPI_Request requests[2] = {MPI_REQUEST_NULL, MPI_REQUEST_NULL};
    MPI_Status status;
    int index;
    for (int late = 1; late < ranks; late++) {
        if (rank == late) {
            MPI_Recv(in, 0, MPI_BYTE, 0, 0, WORLD, IGNORED);
            usleep(DELAY_US);
            if (late < 6) MPI_Send(out, 1, MPI_BYTE, 0, 1, WORLD);
            if (late == 6) MPI_Recv(in, 1, MPI_BYTE, 0, 1, WORLD, IGNORED);
        } else if (rank == 0) {
            MPI_Send(out, 0, MPI_BYTE, late, 0, WORLD);
            if (late == 1) MPI_Recv(in, 1, MPI_BYTE, late, 1, WORLD, IGNORED);
            if (late == 2) MPI_Recv(in, 1, MPI_BYTE, MPI_ANY_SOURCE, 1, WORLD, IGNORED);
            if (late == 3) MPI_Recv(in, 1, MPI_BYTE, MPI_ANY_SOURCE, 1, WORLD, &status);
            if (late == 4 || late == 5)
                MPI_Irecv(in, 1, MPI_BYTE, late == 4 ? MPI_ANY_SOURCE : late, 1, WORLD, &requests[1]);
            if (late == 4) MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
            if (late == 5) MPI_Waitany(2, requests, &index, IGNORED);
            if (late == 6) MPI_Ssend(out, 1, MPI_BYTE, late, 1, WORLD);
        }
        if (late == 7) MPI_Bcast(in, 1, MPI_BYTE, late, WORLD);
        if (late == 8) MPI_Allreduce(MPI_IN_PLACE, &late, 1, MPI_INT, MPI_MAX, pair);
    }
}

static void *converse(void *comm) {
    int sum = 0;
    char own[8] = {0};
    for (int round = 0; round < 500; round++) {
        MPI_Request request;
        MPI_Isend(out, 8, MPI_BYTE, ahead(1), 0, *(MPI_Comm *)comm, &request);
        MPI_Recv(own, 8, MPI_BYTE, MPI_ANY_SOURCE, 0, *(MPI_Comm *)comm, IGNORED);
        MPI_Wait(&request, IGNORED);
        MPI_Allreduce(&round, &sum, 1, MPI_INT, MPI_SUM, *(MPI_Comm *)comm);
        CHECK_EQUAL(sum, round * ranks);
    }
    return NULL;
}

static void threads(void) {
    MPI_Comm comms[3];
    pthread_t ids[3];
    for (int i = 0; i < 3; i++) MPI_Comm_dup(WORLD, &comms[i]);
    for (int i = 0; i < 3; i++) pthread_create(&ids[i], NULL, converse, &comms[i]);
    for (int i = 0; i < 3; i++) pthread_join(ids[i], NULL);
}

/* A halo exchange on a grid, in which the rank a third of the way along has more to do. */
static void stencil(void) {
    static double edges[2][4][2048];
    int sides[2] = {0}, peers[4];
    MPI_Comm grid;
    MPI_Dims_create(ranks, 2, sides);
    MPI_Cart_create(WORLD, 2, sides, (int[]){1, 0}, 0, &grid);
    MPI_Comm_set_name(grid, getenv("GRID_NAME") ? getenv("GRID_NAME") : "grid");
    for (int axis = 0; axis < 2; axis++) MPI_Cart_shift(grid, axis, 1, &peers[2 * axis], &peers[2 * axis + 1]);
    for (int step = 0; step < 4; step++) {
        usleep((rank == ranks / 3 ? 4 : 1) * (DELAY_US / 4 + 200 * ranks));
        MPI_Request requests[8];
        for (int side = 0; side < 4; side++) {
            int count = side < 2 ? 2048 : 96;
            MPI_Irecv(edges[0][side], count, MPI_DOUBLE, peers[side], side ^ 1, grid, &requests[side]);
            MPI_Isend(edges[1][side], count, MPI_DOUBLE, peers[side], side, grid, &requests[4 + side]);
        }
        MPI_Waitall(8, requests, MPI_STATUSES_IGNORE);
        MPI_Allreduce(MPI_IN_PLACE, edges[0][0], 1, MPI_DOUBLE, MPI_MAX, WORLD);
    }
}

static void wandering(void) { CHECK(chdir("/") == 0); }

static void aborting(void) {
    if (rank == 1) MPI_Abort(WORLD, 7);
}

TESTS_WITH(MPI_THREAD_MULTIPLE, TEST(traffic), TEST(lateness), TEST(threads), TEST(stencil),
           TEST(wandering), TEST(aborting))
