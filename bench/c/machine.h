/* Two bare processes: what the machine can do with no library in the way. */
#ifndef MACHINE_H
#define MACHINE_H

#include <sys/types.h>

#include "harness.h"

typedef enum { PING_PONG, ONE_WAY, BOTH_WAYS } Pattern;

extern pid_t other_process;

/* These two run before the fork, so that both processes share what they make. */
void prepare_memory(void);
void prepare_sockets(void);

void meet(void);

/* Seconds per message for the same pattern as the MPI benchmark of that name. */
double memory_limit(const Case *c, Pattern pattern);
double socket_limit(const Case *c, Pattern pattern);

#endif
