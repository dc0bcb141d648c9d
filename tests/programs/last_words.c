/* Two ranks: rank 0 sends a burst and goes straight to MPI_Finalize, with a message to it that it never reads. */
#include "buffers.h"

int main(void) {
    enum { MESSAGES = 2000, BYTES = 900 };
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(WORLD, &rank);
    if (rank == 1) send_pattern(BYTES, 0, 0, 0), usleep(200000);
    for (int i = 0; i < MESSAGES; i++) {
        if (rank == 0) send_pattern(BYTES, i, 1, 0);
        else receive_pattern(BYTES, i, 0, 0);
    }
    return MPI_Finalize();
}
