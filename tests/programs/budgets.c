/* What a message costs over an RDMA fabric, counted from outside the library. Needs soft-RoCE, and two ranks on rxe0. */
#include "check.h"

#include <link.h>
#include <rdma/rdma_user_ioctl_cmds.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <ucontext.h>

enum { MIB = 1 << 20 };

/* libibverbs asks the kernel for each registration with an ioctl, and soft-RoCE rings a doorbell with a
 * write. These two stand in for libc's. */
static _Thread_local long commands, doorbells;
static int device = -1;

int ioctl(int descriptor, unsigned long request, ...) {
    va_list arguments;
    va_start(arguments, request);
    void *argument = va_arg(arguments, void *);
    va_end(arguments);
    if (request == RDMA_VERBS_IOCTL) commands++, device = descriptor;
    return syscall(SYS_ioctl, descriptor, request, argument);
}

ssize_t write(int descriptor, const void *bytes, size_t count) {
    doorbells += descriptor == device;
    return syscall(SYS_write, descriptor, bytes, count);
}

static long counter(const char *name) {
    char path[100];
    long value;
    snprintf(path, sizeof path, "/sys/class/infiniband/rxe0/ports/1/hw_counters/%s", name);
    usleep(20000); /* The kernel repeats a value for 10 ms. */
    FILE *file = fopen(path, "r");
    CHECK(file && fscanf(file, "%ld", &value) == 1);
    fclose(file);
    return value;
}

static void ping_pong(int rounds) {
    for (long turn = 0; turn < 2 * rounds; turn++) {
        long word = turn;
        if (turn % 2 == rank) MPI_Send(&word, 1, MPI_LONG, !rank, 0, WORLD);
        else MPI_Recv(&word, 1, MPI_LONG, !rank, 0, WORLD, MPI_STATUS_IGNORE);
        CHECK_EQUAL(word, turn);
    }
}

static void a_small_message_is_one_work_request(void) {
    enum { ROUNDS = 200, FOR_ACKNOWLEDGEMENTS = 4 };
    ping_pong(1);
    long before = counter("rdma_sends");
    ping_pong(ROUNDS);
    long requests = counter("rdma_sends") - before;
    if (rank == 0) printf("%ld work requests for %d messages\n", requests, 2 * ROUNDS);
    CHECK_THAT(requests, >=, ROUNDS);
    CHECK_THAT(requests, <=, 2 * ROUNDS + FOR_ACKNOWLEDGEMENTS);
}

static void a_burst_shares_its_doorbells(void) {
    enum { BURST = 64, TRIES = 10 };
    long words[BURST] = {0}, fewest = BURST;
    MPI_Request requests[BURST];
    for (int try = 0; try < TRIES; try++) {
        ping_pong(1);
        long before = doorbells;
        for (int i = 0; i < BURST; i++)
            if (rank == 0) MPI_Isend(&words[i], 1, MPI_LONG, 1, 0, WORLD, &requests[i]);
            else MPI_Irecv(&words[i], 1, MPI_LONG, 0, 0, WORLD, &requests[i]);
        MPI_Waitall(BURST, requests, MPI_STATUSES_IGNORE);
        if (doorbells - before < fewest) fewest = doorbells - before;
    }
    if (rank == 0) {
        printf("%ld doorbells for a burst of %d\n", fewest, BURST);
        CHECK_THAT(fewest, >=, 1);
        CHECK_THAT(fewest, <=, 8);
    }
}

typedef struct {
    size_t run, stride;
} Layout;

static char *map(void *at, size_t bytes) {
    char *memory = mmap(at, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | (at ? MAP_FIXED : 0), -1, 0);
    CHECK(memory != MAP_FAILED);
    return memory;
}

/* Sends once, or receives once and checks. With `sealed`, only the device can touch the buffer meanwhile.
 * Returns how many commands went to the kernel. */
static long carry(char *buffer, size_t bytes, Layout layout, int seed, bool sealed) {
    size_t runs = bytes / layout.run, extent = runs * layout.stride;
    char *packed = filled(bytes, seed);
    MPI_Datatype type;
    MPI_Type_vector(runs, layout.run, layout.stride, MPI_BYTE, &type);
    MPI_Type_commit(&type);
    memset(buffer, 0, extent);
    for (size_t run = 0; run < runs && rank == 0; run++)
        memcpy(buffer + run * layout.stride, packed + run * layout.run, layout.run);

    CHECK(!sealed || mprotect(buffer, extent, PROT_NONE) == 0);
    /* A receiver that is kept waiting would take the message into memory of its own. */
    MPI_Request request;
    long before = commands;
    if (rank == 0) MPI_Issend(buffer, 1, type, 1, 0, WORLD, &request);
    else MPI_Irecv(buffer, 1, type, 0, 0, WORLD, &request);
    /* Testing never sleeps, which would take commands too. */
    for (int done = 0; !done;) MPI_Test(&request, &done, MPI_STATUS_IGNORE);
    long taken = commands - before;
    CHECK(!sealed || mprotect(buffer, extent, PROT_READ | PROT_WRITE) == 0);

    for (size_t run = 0; run < runs; run++) {
        CHECK(!memcmp(buffer + run * layout.stride, packed + run * layout.run, layout.run));
        CHECK(layout.stride == layout.run || buffer[run * layout.stride + layout.run] == 0);
    }
    MPI_Type_free(&type);
    free(packed);
    return taken;
}

static void a_reused_buffer_is_neither_registered_nor_copied(void) {
    const Layout whole = {16384, 16384}, runs = {16384, 20000}, other_runs = {8192, 8200};
    const struct {
        size_t bytes;
        Layout layouts[2];
    } cases[] = {{MIB / 16, {whole, whole}}, {5 * MIB, {whole, whole}}, {3 * MIB, {runs, whole}},
                 {MIB, {whole, runs}},       {MIB, {runs, other_runs}}};
    ping_pong(1);
    for (int i = 0; i < COUNT(cases); i++) {
        char *buffer = map(NULL, 2 * cases[i].bytes);
        carry(buffer, cases[i].bytes, cases[i].layouts[rank], i, false);
        CHECK_EQUAL(carry(buffer, cases[i].bytes, cases[i].layouts[rank], 10 + i, true), 0);
        munmap(buffer, 2 * cases[i].bytes);
    }
}

static void new_memory_at_an_old_address_is_sent(void) {
    const Layout whole = {MIB, MIB};
    char *buffer = map(NULL, MIB);
    long registrations = 0;
    for (int round = 0; round < 6; round++) {
        registrations += carry(buffer, MIB, whole, round, false);
        CHECK(munmap(buffer, MIB) == 0);
        map(buffer, MIB);
    }
    CHECK_THAT(registrations, >, 0);
}

static void memory_from_the_library_is_kept_too(void) {
    const Layout whole = {MIB, MIB};
    for (int round = 0; round < 2; round++) {
        char *buffer;
        MPI_Alloc_mem(MIB, MPI_INFO_NULL, &buffer);
        carry(buffer, MIB, whole, round, false);
        CHECK_EQUAL(carry(buffer, MIB, whole, 10 + round, false), 0);
        MPI_Free_mem(buffer);
    }
}

#ifdef __x86_64__
enum { TRAP_FLAG = 1 << 8 };
/* For each fabric: the library that it posts to, and the most instructions on the way there. */
static const struct {
    const char *fabric, *library;
    long budget;
} POSTS[] = {{"verbs", "librxe", 250}, {"ofi", "libfabric", 420}, {"dapl", "libdat2", 420}};
static struct { uintptr_t start, end; } provider, program;
static volatile long steps;

static int find_code(struct dl_phdr_info *object, size_t size, void *library) {
    (void)size;
    for (int i = 0; i < object->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &object->dlpi_phdr[i];
        __typeof__(program) *range = !*object->dlpi_name ? &program : strstr(object->dlpi_name, library) ? &provider : NULL;
        if (range && segment->p_type == PT_LOAD && segment->p_flags & PF_X)
            range->end = (range->start = object->dlpi_addr + segment->p_vaddr) + segment->p_memsz;
    }
    return 0;
}

/* Runs after each instruction, until one is the provider's. */
static void count_step(int signal, siginfo_t *details, void *context) {
    (void)signal, (void)details;
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    uintptr_t next = registers[REG_RIP];
    if (provider.start <= next && next < provider.end) registers[REG_EFL] &= ~TRAP_FLAG;
    else if (next < program.start || program.end <= next) steps++;
}

static void start_stepping(int signal, siginfo_t *details, void *context) {
    (void)signal, (void)details;
    ((ucontext_t *)context)->uc_mcontext.gregs[REG_EFL] |= TRAP_FLAG;
}

static __attribute__((noinline)) long steps_to_post(void) {
    long word = 0;
    MPI_Request request;
    raise(SIGUSR1);
    steps = 0;
    MPI_Isend(&word, 1, MPI_LONG, 1, 1, WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    ping_pong(1);
    return steps;
}

static void a_send_is_posted_within_its_budget(void) {
    enum { TRIES = 20 };
    int post = 0;
    while (post < COUNT(POSTS) && strcmp(POSTS[post].fabric, getenv("WEFT_FABRICS"))) post++;
    CHECK(post < COUNT(POSTS));
    ping_pong(1);
    dl_iterate_phdr(find_code, (void *)POSTS[post].library);
    CHECK(provider.start && program.start);
    sigaction(SIGTRAP, &(struct sigaction){.sa_sigaction = count_step, .sa_flags = SA_SIGINFO}, NULL);
    sigaction(SIGUSR1, &(struct sigaction){.sa_sigaction = start_stepping, .sa_flags = SA_SIGINFO}, NULL);
    /* After a stall the progress thread has the lock, and taking it back is not what is counted. */
    long fewest = 1 << 30, word;
    for (int try = 0; try < TRIES; try++) {
        ping_pong(50);
        if (rank == 0) {
            long count = steps_to_post();
            if (count < fewest) fewest = count;
        } else {
            MPI_Recv(&word, 1, MPI_LONG, 0, 1, WORLD, MPI_STATUS_IGNORE);
            ping_pong(1);
        }
    }
    if (rank == 0) {
        printf("%ld instructions from MPI_Isend to the post\n", fewest);
        CHECK_THAT(fewest, >=, 50);
        CHECK_THAT(fewest, <=, POSTS[post].budget);
    }
}
#else
static void a_send_is_posted_within_its_budget(void) { puts("skipped: the budget counts x86-64 instructions"); }
#endif

TESTS(TEST(a_small_message_is_one_work_request), TEST(a_burst_shares_its_doorbells),
      TEST(a_reused_buffer_is_neither_registered_nor_copied), TEST(new_memory_at_an_old_address_is_sent),
      TEST(memory_from_the_library_is_kept_too), TEST(a_send_is_posted_within_its_budget))
