/* Two ranks: senders that run ahead of their receivers. */
#include "buffers.h"
#include "process.h"

/* MPI calls such programs unsafe, yet they run on libraries whose eager limit is high enough. */
static void both_send_before_receiving(void) {
    for (size_t bytes = 1; bytes <= 512 << 10; bytes *= 2) {
        send_pattern(bytes, rank, !rank, 0);
        receive_pattern(bytes, !rank, !rank, 0);
    }
}

static void both_send_many_before_receiving(void) {
    int count = sampled() ? 300 : 3000;
    for (int i = 0; i < count; i++) send_pattern(1000, i, !rank, i);
    for (int i = count - 1; i >= 0; i--) receive_pattern(1000, i, !rank, i);
}

static void send_before_a_barrier(void) {
    if (rank == 0) send_pattern(60000, 1, 1, 0);
    MPI_Barrier(WORLD);
    if (rank == 1) receive_pattern(60000, 1, 0, 0);
}

/* The flood is far larger than the bound, so a receiver that kept it all would fail. */
static void memory_stays_bounded_under_a_flood(void) {
    enum { BYTES = 4000, BOUND_KIB = 128 << 10 };
    int count = sampled() ? 2000 : 150000;
    long long before = field_of("/proc/self/status", "VmHWM:", 10);
    char message[BYTES];
    if (rank == 1) usleep(300000);
    for (double start = MPI_Wtime(); rank == 1 && MPI_Wtime() - start < 0.7;)
        MPI_Iprobe(0, 1, WORLD, &(int){0}, MPI_STATUS_IGNORE);
    for (int i = 0; i < count; i++) {
        if (rank == 0) fill(message, BYTES, i);
        if (rank == 0) MPI_Send(message, BYTES, MPI_BYTE, 1, 0, WORLD);
        else MPI_Recv(message, BYTES, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
        CHECK_FILLED(message, BYTES, i);
    }
    CHECK_THAT(field_of("/proc/self/status", "VmHWM:", 10) - before, <, BOUND_KIB);
}

static void a_flood_can_be_received_last_first(void) {
    enum { BYTES = 12000, BOUND_KIB = 192 << 10 };
    int count = sampled() ? 1500 : 50000;
    long long before = field_of("/proc/self/status", "VmHWM:", 10);
    char *message = filled(BYTES, 2);
    MPI_Request *requests = allocate(count * sizeof *requests);
    for (int tag = 0; tag < count && rank == 0; tag++) MPI_Isend(message, BYTES, MPI_BYTE, 1, tag, WORLD, &requests[tag]);
    if (rank == 0) MPI_Waitall(count, requests, MPI_STATUSES_IGNORE);
    for (int tag = count - 1; tag >= 0 && rank == 1; tag--) receive_pattern(BYTES, 2, 0, tag);
    CHECK_THAT(field_of("/proc/self/status", "VmHWM:", 10) - before, <, BOUND_KIB);
    free(requests);
    free(message);
}

TESTS(TEST(both_send_before_receiving), TEST(both_send_many_before_receiving), TEST(send_before_a_barrier),
      TEST(memory_stays_bounded_under_a_flood), TEST(a_flood_can_be_received_last_first))
