/* Two ranks: sizes and counts past what 32 bits or a fixed table would hold. */
#include "buffers.h"

#include <sys/mman.h>

/* Over 4 GiB of addresses, all windows on one small file, so that the test fits a small machine. The
 * window's length is odd, so an offset that wraps at 31 or 32 bits lands on the wrong data. */
enum { WINDOW = 1021 * 65536, WINDOWS = 65 };
static const size_t HUGE_BYTES = (size_t)WINDOW * WINDOWS;

/* The last window is memory of its own, which shows whether the far end arrived. */
static char *map_windows(void) {
    char *start = mmap(NULL, HUGE_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    int file = memfd_create("window", 0);
    CHECK(start != MAP_FAILED && ftruncate(file, WINDOW) == 0);
    for (size_t i = 0; i < WINDOWS - 1; i++)
        CHECK(mmap(start + i * WINDOW, WINDOW, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED | MAP_POPULATE, file, 0) != MAP_FAILED);
    close(file);
    return start;
}

static void a_message_over_4_gib(void) {
    char *start = map_windows(), *last = start + HUGE_BYTES - WINDOW;
    if (rank == 0) {
        fill(start, WINDOW, 1);
        fill(last, WINDOW, 2);
        MPI_Send(start, HUGE_BYTES / 8, MPI_INT64_T, 1, 0, WORLD);
    } else {
        MPI_Status status;
        MPI_Count bytes;
        int too_many;
        MPI_Recv_c(start, HUGE_BYTES, MPI_BYTE, 0, 0, WORLD, &status);
        MPI_Get_count_c(&status, MPI_BYTE, &bytes);
        MPI_Get_count(&status, MPI_BYTE, &too_many);
        CHECK_EQUAL(bytes, HUGE_BYTES);
        CHECK_EQUAL(too_many, MPI_UNDEFINED);
        CHECK_FILLED(start, WINDOW, 1);
        CHECK_FILLED(last, WINDOW, 2);
    }
    munmap(start, HUGE_BYTES);
}

static void a_hundred_thousand_communicators(void) {
    int count = sampled() ? 2500 : 100000;
    MPI_Comm *comms = allocate(count * sizeof *comms);
    MPI_Request *requests = allocate(count * sizeof *requests);
    int *values = allocate(count * sizeof *values);
    for (int i = 0; i < count; i++) MPI_Comm_dup(WORLD, &comms[i]);
    for (int i = 0; i < count && rank == 1; i++) MPI_Irecv(&values[i], 1, MPI_INT, MPI_ANY_SOURCE, 0, comms[i], &requests[i]);
    for (int i = count - 1; i >= 0 && rank == 0; i--) MPI_Send(&i, 1, MPI_INT, 1, 0, comms[i]);
    if (rank == 1) MPI_Waitall(count, requests, MPI_STATUSES_IGNORE);
    for (int i = 0; i < count && rank == 1; i++) CHECK_EQUAL(values[i], i);
    for (int i = 0; i < count; i += 97) MPI_Barrier(comms[i]);
    for (int i = 0; i < count; i++) MPI_Comm_free(&comms[i]);
    free(comms);
    free(requests);
    free(values);
}

TESTS(TEST(a_message_over_4_gib), TEST(a_hundred_thousand_communicators))
