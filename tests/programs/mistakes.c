/* Mistakes for the checker to find, each made only if WRONG is set. Its finding must name each marked line. */
#include "check.h"

#include <pthread.h>

#define NOTHING MPI_STATUS_IGNORE
#define LONG_COUNT 100000

static bool wrong;
static int ints[2 * LONG_COUNT], more[2 * LONG_COUNT];

__attribute__((constructor)) static void choose(void) { wrong = getenv("WRONG"); }

static MPI_Datatype committed(MPI_Datatype type) {
    MPI_Type_commit(&type);
    return type;
}

/* Two ints, and then one of `last`. */
static MPI_Datatype record(MPI_Datatype last) {
    MPI_Datatype type;
    MPI_Type_create_struct(2, (int[]){2, 1}, (MPI_Aint[]){0, 12}, (MPI_Datatype[]){MPI_INT, last}, &type);
    return committed(type);
}

/* Joins the even ranks to the odd ones. */
static MPI_Comm bridge(void) {
    MPI_Comm half, both;
    MPI_Comm_split(WORLD, rank % 2, 0, &half);
    MPI_Intercomm_create(half, 0, WORLD, !(rank % 2), 0, &both);
    MPI_Comm_free(&half);
    return both;
}

/* ---- Types and truncation */

static void types(void) {
    for (int i = 0; i < 50; i++) {
        if (rank % 2 == 0) MPI_Send(ints, 4, MPI_INT, rank + 1, i, WORLD); /* named */
        if (rank % 2 == 1) MPI_Recv(ints, 4, wrong ? MPI_FLOAT : MPI_INT, rank - 1, i, WORLD, NOTHING); /* named */
    }
}

static void types_late_in_a_dialogue(void) {
    for (int i = 0; i < 2000 && rank < 2; i++) {
        MPI_Datatype type = wrong && i == 1900 && rank == 0 ? MPI_UNSIGNED : MPI_INT;
        if (rank == 1) MPI_Recv(ints, 1, MPI_INT, 0, 0, WORLD, NOTHING); /* named */
        MPI_Send(ints, 1, type, !rank, 0, WORLD); /* named */
        if (rank == 0) MPI_Recv(ints, 1, MPI_INT, 1, 0, WORLD, NOTHING);
    }
}

static void types_in_a_struct(void) {
    MPI_Datatype type = record(wrong && rank == 1 ? MPI_INT : MPI_FLOAT);
    MPI_Request request = MPI_REQUEST_NULL;
    if (rank == 0) MPI_Isend(ints, LONG_COUNT / 4, type, 1, 0, WORLD, &request); /* named */
    if (rank == 1) MPI_Irecv(ints, LONG_COUNT / 2, type, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &request); /* named */
    MPI_Type_free(&type);
    MPI_Wait(&request, NOTHING);
}

static void types_of_persistent_requests(void) {
    MPI_Request request;
    if (rank > 1) return;
    if (rank == 0) MPI_Ssend_init(ints, 2, MPI_DOUBLE, 1, 0, WORLD, &request); /* named */
    if (rank == 1) MPI_Recv_init(ints, 2, wrong ? MPI_LONG : MPI_DOUBLE, 0, 0, WORLD, &request); /* named */
    for (int round = 0; round < 3; round++) {
        MPI_Start(&request);
        MPI_Wait(&request, NOTHING);
    }
    MPI_Request_free(&request);
}

static void types_after_a_matched_probe(void) {
    MPI_Message first, second;
    if (rank == 0) {
        MPI_Buffer_attach(more, sizeof more);
        MPI_Bsend(ints, 1, MPI_FLOAT, 1, 0, WORLD); /* named */
        MPI_Bsend(ints, 1, MPI_INT, 1, 0, WORLD);
        MPI_Buffer_detach(&(void *){0}, &(int){0});
    } else if (rank == 1) {
        MPI_Mprobe(0, 0, WORLD, &first, NOTHING);
        MPI_Mprobe(0, 0, WORLD, &second, NOTHING);
        MPI_Mrecv(ints, 1, MPI_INT, &second, NOTHING);
        MPI_Mrecv(ints, 1, wrong ? MPI_INT : MPI_FLOAT, &first, NOTHING); /* named */
    }
}

static void types_across_groups(void) {
    MPI_Comm both = bridge();
    MPI_Datatype type = wrong ? MPI_SHORT : MPI_INT;
    if (rank == 2) MPI_Sendrecv(ints, 2, type, 0, 0, more, 2, MPI_INT, MPI_PROC_NULL, 0, both, NOTHING); /* named */
    if (rank == 1) MPI_Sendrecv_replace(ints, 2, MPI_INT, MPI_PROC_NULL, 0, 1, 0, both, NOTHING); /* named */
    MPI_Comm_free(&both);
}

static void *exchange_on_a_thread(void *tag_as_pointer) {
    int tag = (int)(intptr_t)tag_as_pointer;
    MPI_Datatype type = tag % 2 ? MPI_INT : MPI_FLOAT;
    for (int i = 0; i < 200; i++) {
        if (rank == 0) MPI_Send(&ints[tag], 1, wrong && tag == 3 && i == 150 ? MPI_FLOAT : type, 1, tag, WORLD); /* named */
        if (rank == 1) MPI_Recv(&ints[tag], 1, type, 0, tag, WORLD, NOTHING); /* named */
    }
    return NULL;
}
static void types_among_threads(void) {
    pthread_t threads[4];
    for (intptr_t i = 0; i < 4; i++) pthread_create(&threads[i], NULL, exchange_on_a_thread, (void *)i);
    for (int i = 0; i < 4; i++) pthread_join(threads[i], NULL);
}

static void bytes_match_only_bytes(void) {
    if (rank == 0) MPI_Send(ints, 2, MPI_INT, 1, 0, WORLD); /* named */
    if (rank == 1) MPI_Recv(ints, 8, wrong ? MPI_BYTE : MPI_PACKED, 0, 0, WORLD, NOTHING); /* named */
    if (rank == 1) MPI_Send(ints, 8, MPI_PACKED, 0, 0, WORLD);
    if (rank == 0) MPI_Recv(ints, 1, MPI_2INT, 1, 0, WORLD, NOTHING);
}

static void types_stored_alike(void) {
    if (rank == 0) MPI_Send(ints, 2, MPI_INT, 1, 0, WORLD); /* named */
    if (rank == 1) MPI_Recv(ints, 1, wrong ? MPI_2INTEGER : MPI_2INT, 0, 0, WORLD, NOTHING); /* named */
}

static void truncation(void) {
    if (rank == 0) MPI_Send(ints, 5, MPI_INT, 1, 0, WORLD); /* named */
    if (rank == 1) MPI_Recv(ints, wrong ? 4 : 6, MPI_INT, 0, 0, WORLD, NOTHING); /* named */
}

static void truncation_that_is_ignored(void) {
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    if (rank == 0) MPI_Send(ints, LONG_COUNT, MPI_INT, 1, 0, WORLD); /* named */
    if (rank == 1) MPI_Recv(ints, LONG_COUNT - wrong, MPI_INT, 0, 0, WORLD, NOTHING); /* named */
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
}

/* ---- Collectives */

static void kinds(void) {
    if (wrong && rank == 3) MPI_Barrier(WORLD); /* named */
    else MPI_Bcast(ints, 1, MPI_INT, 0, WORLD); /* named */
}

static void order(void) {
    MPI_Request requests[2];
    for (int i = 0; i < 2; i++) {
        if (i == (wrong && rank == 0)) MPI_Ibarrier(WORLD, &requests[i]); /* named */
        else MPI_Iallreduce(ints, more, 1, MPI_INT, MPI_SUM, WORLD, &requests[i]); /* named */
    }
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
}

static void constructor_among_collectives(void) {
    MPI_Comm copy;
    if (wrong && rank == 1) MPI_Bcast(ints, 2, MPI_INT, 0, WORLD); /* named */
    MPI_Comm_dup(WORLD, &copy); /* named */
    MPI_Comm_free(&copy);
}

static void roots(void) {
    MPI_Reduce(ints, more, 1, MPI_INT, MPI_SUM, wrong ? rank / 2 : 0, WORLD); /* named */
}

static void roots_across_groups(void) {
    MPI_Comm both = bridge();
    int root = rank % 2 ? wrong : rank == 0 ? MPI_ROOT : MPI_PROC_NULL;
    MPI_Gather(ints, 1, MPI_INT, more, 1, MPI_INT, root, both); /* named */
    MPI_Comm_free(&both);
}

static void operations(void) {
    MPI_Request request;
    MPI_Op op = wrong && rank == 2 ? MPI_MAX : MPI_SUM;
    MPI_Allreduce_init(ints, more, 1, MPI_INT, op, WORLD, MPI_INFO_NULL, &request); /* named */
    MPI_Start(&request);
    MPI_Wait(&request, NOTHING);
    MPI_Request_free(&request);
}

static void sizes(void) {
    for (int i = 0; i < 5; i++) {
        int count = wrong && rank == 3 && i == 4 ? LONG_COUNT : 2;
        MPI_Allreduce(ints, more, count, MPI_INT, MPI_SUM, WORLD); /* named */
    }
}

static void sizes_at_the_root(void) {
    int counts[] = {1, 2, 3, 4}, places[] = {0, 10, 20, 30};
    MPI_Gatherv(ints, rank + 1 + (wrong && rank == 3), MPI_INT, more, counts, places, MPI_INT, 1, WORLD); /* named */
}

static void sizes_between_pairs(void) {
    int sent[] = {1, 1, wrong && rank == 0 ? 0 : 1, 1}, ones[] = {1, 1, 1, 1}, places[] = {0, 1, 2, 3};
    MPI_Alltoallv(ints, sent, places, MPI_INT, more, ones, places, MPI_INT, WORLD); /* named */
}

static void sizes_of_shares(void) {
    int shift = wrong && rank == 1, counts[] = {2, 2, 2 + shift, 2 - shift};
    MPI_Reduce_scatter(ints, more, counts, MPI_INT, MPI_SUM, WORLD); /* named */
}

static void sizes_between_neighbours(void) {
    MPI_Comm line;
    int count = 1 + (wrong && rank == 2);
    MPI_Cart_create(WORLD, 1, (int[]){4}, (int[]){0}, 0, &line);
    MPI_Neighbor_allgather(ints, count, MPI_INT, more, 1, MPI_INT, line); /* named */
    MPI_Comm_free(&line);
}

static void collective_types(void) {
    MPI_Allgather(ints, 2, wrong && rank == 1 ? MPI_FLOAT : MPI_INT, more, 1, MPI_2INT, WORLD); /* named */
}

static void collective_left_out(void) {
    MPI_Comm copy;
    MPI_Comm_dup(WORLD, &copy);
    if (!wrong || rank == 0) MPI_Bcast(ints, 1, MPI_INT, 0, copy); /* named */
    MPI_Comm_free(&copy);
}

/* ---- Buffers */

/* Each of 16 ranks takes a band of 54 columns from every other, into rows that need 864. */
static void bands_overlap(void) {
    enum { WIDTH = 54, ROWS = 60, PLANES = 40, BAND = WIDTH * ROWS };
    int row = ranks * WIDTH - (wrong ? 12 : 0), lengths[ROWS], places[ROWS], count = 0;
    float *from = allocate(sizeof(float) * BAND * PLANES), *to = allocate(sizeof(float) * BAND * (PLANES + 1) * ranks);
    MPI_Datatype rows, band;
    MPI_Request requests[32];
    for (int i = 0; i < ROWS; i++) lengths[i] = WIDTH, places[i] = i * row;
    MPI_Type_indexed(ROWS, lengths, places, MPI_FLOAT, &rows);
    MPI_Type_create_resized(rows, 0, sizeof(float) * ROWS * row, &band);
    MPI_Type_commit(&band);
    for (int peer = 0; peer < ranks; peer++) {
        if (peer == rank) continue;
        MPI_Irecv(to + peer * WIDTH, PLANES, band, peer, 0, WORLD, &requests[count++]); /* named */
        MPI_Isend(from, BAND * PLANES, MPI_FLOAT, peer, 0, WORLD, &requests[count++]);
    }
    MPI_Waitall(count, requests, MPI_STATUSES_IGNORE);
    MPI_Type_free(&rows), MPI_Type_free(&band), free(from), free(to);
}

static void send_overlaps_receive(void) {
    MPI_Request request;
    MPI_Irecv(ints, 4, MPI_INT, rank ^ 1, 0, WORLD, &request); /* named */
    MPI_Send(ints + 4 - wrong, 4, MPI_INT, rank ^ 1, 0, WORLD); /* named */
    MPI_Wait(&request, NOTHING);
}

static void blocks_overlap(void) {
    int counts[] = {2, 2, 2, 2}, places[] = {0, 2, 4, 6 - wrong};
    MPI_Allgatherv(ints, 2, MPI_INT, more, counts, places, MPI_INT, WORLD); /* named */
}

static void receive_overlaps_itself(void) {
    MPI_Datatype type;
    MPI_Type_vector(2, 2, wrong ? 1 : 3, MPI_INT, &type);
    MPI_Type_commit(&type);
    if (rank == 0) MPI_Send(ints, 4, MPI_INT, 1, 0, WORLD);
    if (rank == 1) MPI_Recv(ints, 1, type, 0, 0, WORLD, NOTHING); /* named */
    MPI_Type_free(&type);
}

static void send_buffer_changed(void) {
    MPI_Request request;
    if (rank == 1) MPI_Recv(ints, 4, MPI_INT, 0, 0, WORLD, NOTHING);
    if (rank != 0) return;
    MPI_Isend(ints, 4, MPI_INT, 1, 0, WORLD, &request); /* named */
    ints[wrong ? 3 : 4]++;
    MPI_Wait(&request, NOTHING); /* named */
}

static void scattered_buffer_changed(void) {
    MPI_Datatype type = record(MPI_INT);
    MPI_Request request;
    MPI_Bcast_init(ints, 5000, type, 0, WORLD, MPI_INFO_NULL, &request); /* named */
    for (int round = 0; round < 2; round++) {
        ints[0]++;
        MPI_Start(&request);
        if (rank == 0 && round == 1) ints[4 * 4000 + (wrong ? 3 : 2)]++;
        for (int done = 0; !done;) MPI_Testall(1, &request, &done, MPI_STATUSES_IGNORE); /* named */
    }
    MPI_Request_free(&request), MPI_Type_free(&type);
}

static void buffer_reused_after_a_look(void) {
    MPI_Request request;
    if (rank == 1) MPI_Recv(ints, 1, MPI_INT, 0, 0, WORLD, NOTHING);
    if (rank != 0) return;
    MPI_Isend(ints, 1, MPI_INT, 1, 0, WORLD, &request); /* named */
    for (int done = wrong; !done;) MPI_Request_get_status(request, &done, NOTHING);
    ints[0]++;
    MPI_Wait(&request, NOTHING); /* named */
}

/* ---- Sends that must be buffered */

static void all_send_first(void) {
    int next = (rank + 1) % ranks, last = (rank + ranks - 1) % ranks, receives_first = !wrong && rank == 0;
    for (int i = 0; i < 20; i++) {
        if (receives_first) MPI_Recv(more, 1, MPI_INT, last, 0, WORLD, NOTHING);
        MPI_Send(ints, 1, MPI_INT, next, 0, WORLD); /* named */
        if (!receives_first) MPI_Recv(more, 1, MPI_INT, last, 0, WORLD, NOTHING);
    }
}

static void both_send_late_in_a_dialogue(void) {
    for (int i = 0; i < 2000 && rank < 2; i++) {
        bool sends_first = rank == 0 || (wrong && i == 1900);
        if (!sends_first) MPI_Recv(more, 1, MPI_INT, !rank, 0, WORLD, NOTHING);
        MPI_Send(ints, 1, MPI_INT, !rank, 0, WORLD); /* named */
        if (sends_first) MPI_Recv(more, 1, MPI_INT, !rank, 0, WORLD, NOTHING);
    }
}

static void wait_before_a_barrier(void) {
    MPI_Request request = MPI_REQUEST_NULL;
    if (rank == 0) MPI_Isend(ints, LONG_COUNT, MPI_INT, 1, 0, WORLD, &request); /* named */
    if (wrong) MPI_Wait(&request, NOTHING);
    MPI_Barrier(WORLD); /* named */
    if (rank == 1) MPI_Recv(ints, LONG_COUNT, MPI_INT, 0, 0, WORLD, NOTHING);
    MPI_Wait(&request, NOTHING);
}

static void test_before_receiving(void) {
    MPI_Request request;
    if (rank == 0) MPI_Isend(ints, 1, MPI_INT, 0, 0, WORLD, &request); /* named */
    for (int done = rank || !wrong; !done; usleep(1000)) MPI_Test(&request, &done, NOTHING); /* named */
    if (rank == 0) MPI_Recv(more, 1, MPI_INT, 0, 0, WORLD, NOTHING), MPI_Wait(&request, NOTHING);
}

/* ---- Windows */

static void outside_an_epoch(void) {
    MPI_Win window;
    MPI_Win_allocate(16, 4, MPI_INFO_NULL, WORLD, &(int *){0}, &window); /* named */
    MPI_Win_set_errhandler(window, MPI_ERRORS_RETURN);
    MPI_Win_lock(MPI_LOCK_SHARED, wrong, 0, window);
    MPI_Get(ints, 1, MPI_INT, 0, 0, 1, MPI_INT, window); /* named */
    MPI_Win_unlock(wrong, window);
    MPI_Win_free(&window);
}

static void after_the_last_fence(void) {
    MPI_Win window;
    MPI_Win_allocate(16, 4, MPI_INFO_NULL, WORLD, &(int *){0}, &window);
    MPI_Win_fence(0, window);
    MPI_Put(ints, 1, MPI_INT, 0, rank, 1, MPI_INT, window); /* named */
    if (!wrong) MPI_Win_fence(0, window);
    MPI_Win_free(&window); /* named */
}

static void outside_the_window(void) {
    MPI_Win window;
    MPI_Win_create(more, 16, 4, MPI_INFO_NULL, WORLD, &window); /* named */
    MPI_Win_fence(0, window);
    if (rank == 0) MPI_Accumulate(ints, 2, MPI_INT, 1, 2 + wrong, 2, MPI_INT, MPI_SUM, window); /* named */
    MPI_Win_fence(0, window);
    MPI_Win_free(&window);
}

/* ---- Leaks */

static void never_received(void) {
    MPI_Request request;
    if (rank == 0) MPI_Isend(ints, 1, MPI_INT, 3, 99, WORLD, &request), MPI_Request_free(&request); /* named */
    if (rank == 3 && !wrong) MPI_Recv(ints, 1, MPI_INT, 0, 99, WORLD, NOTHING);
}

static void probed_but_never_received(void) {
    MPI_Message message;
    MPI_Request request;
    if (rank == 0) MPI_Isend(ints, LONG_COUNT / 100, MPI_INT, 1, 0, WORLD, &request), MPI_Request_free(&request); /* named */
    if (rank == 1) MPI_Mprobe(0, 0, WORLD, &message, NOTHING);
    if (rank == 1 && !wrong) MPI_Imrecv(ints, LONG_COUNT, MPI_INT, &message, &request), MPI_Wait(&request, NOTHING);
}

static void request_never_completed(void) {
    MPI_Request request;
    MPI_Isend(ints, 1, MPI_INT, rank ^ 1, 0, WORLD, &request); /* named */
    MPI_Recv(more, 1, MPI_INT, rank ^ 1, 0, WORLD, NOTHING);
    if (!wrong) MPI_Wait(&request, NOTHING);
}

static void request_never_freed(void) {
    MPI_Request request;
    MPI_Recv_init(ints, 1, MPI_INT, 0, 0, WORLD, &request); /* named */
    if (!wrong) MPI_Request_free(&request);
}

static void datatype_never_freed(void) {
    MPI_Datatype type;
    MPI_Type_create_f90_integer(9, &type);
    for (int i = 0; i < 3; i++) {
        MPI_Type_contiguous(2, MPI_INT, &type); /* named */
        if (!wrong) MPI_Type_free(&type);
    }
}

static void communicator_never_freed(void) {
    MPI_Comm some;
    MPI_Comm_split(WORLD, rank ? 0 : MPI_UNDEFINED, 0, &some); /* named */
    if (!wrong && rank) MPI_Comm_free(&some);
}

static void window_never_freed(void) {
    MPI_Win window;
    MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &window); /* named */
    if (!wrong) MPI_Win_free(&window);
}

TESTS_WITH(MPI_THREAD_MULTIPLE, TEST(types), TEST(types_late_in_a_dialogue), TEST(types_in_a_struct),
           TEST(types_of_persistent_requests), TEST(types_after_a_matched_probe), TEST(types_across_groups),
           TEST(types_among_threads), TEST(bytes_match_only_bytes), TEST(types_stored_alike), TEST(truncation),
           TEST(truncation_that_is_ignored), TEST(kinds), TEST(order), TEST(constructor_among_collectives),
           TEST(roots), TEST(roots_across_groups), TEST(operations), TEST(sizes), TEST(sizes_at_the_root),
           TEST(sizes_between_pairs), TEST(sizes_of_shares), TEST(sizes_between_neighbours), TEST(collective_types),
           TEST(collective_left_out), TEST(bands_overlap), TEST(send_overlaps_receive), TEST(blocks_overlap),
           TEST(receive_overlaps_itself), TEST(send_buffer_changed), TEST(scattered_buffer_changed),
           TEST(buffer_reused_after_a_look), TEST(all_send_first), TEST(both_send_late_in_a_dialogue),
           TEST(wait_before_a_barrier), TEST(test_before_receiving), TEST(outside_an_epoch),
           TEST(after_the_last_fence), TEST(outside_the_window), TEST(never_received),
           TEST(probed_but_never_received), TEST(request_never_completed), TEST(request_never_freed),
           TEST(datatype_never_freed), TEST(communicator_never_freed), TEST(window_never_freed))
