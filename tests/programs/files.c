/* MPI-IO, in the current directory, on two or more ranks. */
#include "check.h"

#include <fcntl.h>
#include <sys/stat.h>

#define SCRATCH (MPI_MODE_RDWR | MPI_MODE_CREATE | MPI_MODE_DELETE_ON_CLOSE)
#define OK(call) CHECK_EQUAL(call, MPI_SUCCESS)

static MPI_Info hint(const char *key, const char *value) {
    MPI_Info info;
    MPI_Info_create(&info);
    MPI_Info_set(info, key, value);
    return info;
}

static MPI_File open_with(MPI_Comm comm, int mode, MPI_Info info) {
    MPI_File file;
    OK(MPI_File_open(comm, current_test, mode, info, &file));
    MPI_File_set_errhandler(file, MPI_ERRORS_ARE_FATAL);
    return file;
}

static MPI_File open_scratch(void) { return open_with(WORLD, SCRATCH, MPI_INFO_NULL); }

/* Shows each rank every `ranks`th element. */
static void interleave(MPI_File file, MPI_Datatype element, const char *representation) {
    MPI_Aint extent;
    MPI_Datatype column, one;
    MPI_File_set_view(file, 0, element, element, representation, MPI_INFO_NULL);
    MPI_File_get_type_extent(file, element, &extent);
    MPI_Type_create_subarray(1, &ranks, &(int){1}, &(int){0}, MPI_ORDER_C, element, &one);
    MPI_Type_dup(one, &column);
    MPI_Type_commit(&column);
    MPI_File_set_view(file, rank * extent, element, column, representation, MPI_INFO_NULL);
    MPI_Type_free(&column);
    MPI_Type_free(&one);
}

/* What is in the test's file, read without MPI once every rank is here. */
static void *contents(size_t bytes) {
    MPI_Barrier(WORLD);
    char *all = allocate(bytes);
    int descriptor = open(current_test, O_RDONLY);
    CHECK_EQUAL(read(descriptor, all, bytes + 1), bytes);
    close(descriptor);
    MPI_Barrier(WORLD);
    return all;
}

static int counted(const MPI_Status *status, MPI_Datatype type) {
    int count;
    MPI_Get_elements(status, type, &count);
    return count;
}

enum { FORMS = 12 };

#define MOVE(name, verb)                                                                                   \
    static void name(MPI_File file, int form, MPI_Offset at, int *data, int n, MPI_Status *status) {       \
        MPI_Request request = MPI_REQUEST_NULL;                                                            \
        MPI_File_seek(file, form % 2 ? at : 0, MPI_SEEK_SET);                                              \
        switch (form) {                                                                                    \
        case 0: MPI_File_##verb##_at(file, at, data, n, MPI_INT, status); break;                           \
        case 1: MPI_File_##verb(file, data, n, MPI_INT, status); break;                                    \
        case 2: MPI_File_##verb##_at_all(file, at, data, n, MPI_INT, status); break;                       \
        case 3: MPI_File_##verb##_all(file, data, n, MPI_INT, status); break;                              \
        case 4: MPI_File_i##verb##_at(file, at, data, n, MPI_INT, &request); break;                        \
        case 5: MPI_File_i##verb(file, data, n, MPI_INT, &request); break;                                 \
        case 6: MPI_File_i##verb##_at_all(file, at, data, n, MPI_INT, &request); break;                    \
        case 7: MPI_File_i##verb##_all(file, data, n, MPI_INT, &request); break;                           \
        case 8: MPI_File_##verb##_at_all_begin(file, at, data, n, MPI_INT); break;                         \
        case 9: MPI_File_##verb##_all_begin(file, data, n, MPI_INT); break;                                \
        case 10: MPI_File_##verb##_at_all_c(file, at, data, n, MPI_INT, status); break;                    \
        case 11: MPI_File_i##verb##_c(file, data, n, MPI_INT, &request); break;                            \
        }                                                                                                  \
        if (form == 8) MPI_File_##verb##_at_all_end(file, data, status);                                   \
        if (form == 9) MPI_File_##verb##_all_end(file, data, status);                                      \
        if (request != MPI_REQUEST_NULL) MPI_Wait(&request, status);                                       \
        MPI_File_get_position(file, &at);                                                                  \
        if (form % 2 == 0) CHECK_EQUAL(at, 0);                                                             \
    }
MOVE(write_by, write)
MOVE(read_by, read)

static void every_form(void) {
    for (int n = 3; n <= 30000; n *= 10000) {
        MPI_File file = open_scratch();
        MPI_Status status;
        MPI_Offset position;
        int *mine = allocate(2 * n * sizeof(int));
        interleave(file, MPI_INT, "native");
        for (int form = 0; form < FORMS; form++) {
            for (int i = 0; i < n; i++) mine[i] = (form * n + i) * ranks + rank;
            write_by(file, form, form * n, mine, n, &status);
            CHECK_EQUAL(counted(&status, MPI_INT), n);
        }
        MPI_File_get_position(file, &position);
        CHECK_EQUAL(position, FORMS * n);
        int *all = contents(FORMS * n * ranks * sizeof(int));
        for (int i = 0; i < FORMS * n * ranks; i++) CHECK_EQUAL(all[i], i);
        /* Each of these reads meets the end of the file. */
        for (int form = 0; form < FORMS; form++) {
            memset(mine, -1, 2 * n * sizeof(int));
            read_by(file, form, (FORMS - 1) * n, mine, 2 * n, &status);
            CHECK_EQUAL(counted(&status, MPI_INT), n);
            for (int i = 0; i < 2 * n; i++) CHECK_EQUAL(mine[i], i < n ? ((FORMS - 1) * n + i) * ranks + rank : -1);
        }
        MPI_File_close(&file);
        CHECK(file == MPI_FILE_NULL && access(current_test, F_OK) != 0);
        MPI_Barrier(WORLD);
    }
}

/* Rank 0 sieves its writes across the file, while through other handles the rest write their bytes one by one. */
static void sieve_beside_neighbours(const char *sieving, char base) {
    enum { N = 6000 };
    MPI_Info hints;
    MPI_Info_create(&hints);
    MPI_Info_set(hints, "romio_ds_write", sieving);
    MPI_File file = open_with(MPI_COMM_SELF, MPI_MODE_RDWR | MPI_MODE_CREATE, hints);
    MPI_Info_free(&hints);
    char *mine = memset(allocate(N), base + rank, N);
    MPI_Request others;
    MPI_Barrier(WORLD);
    if (rank == 0) interleave(file, MPI_CHAR, "native");
    for (int i = 0; rank > 0 && i < N; i++) MPI_File_write_at(file, i * ranks + rank, mine, 1, MPI_CHAR, MPI_STATUS_IGNORE);
    MPI_Ibarrier(WORLD, &others);
    for (int done = 0; !done; MPI_Test(&others, &done, MPI_STATUS_IGNORE))
        if (rank == 0) MPI_File_write_at(file, 0, mine, N, MPI_CHAR, MPI_STATUS_IGNORE);
    MPI_File_close(&file);
    char *all = contents(N * ranks);
    for (int i = 0; i < N * ranks; i++) CHECK_EQUAL(all[i], base + i % ranks);
}

/* Neighbours that might sieve lock each write, and those that will not bar sieving once. */
static void sieving_spares_neighbours(void) {
    sieve_beside_neighbours("enable", 1);
    sieve_beside_neighbours("automatic", 50);
}

static void sievers_spare_each_other(void) {
    enum { N = 3000 };
    MPI_File file = open_scratch();
    char mine[N];
    interleave(file, MPI_CHAR, "native");
    for (int round = 0; round < 30; round++) {
        MPI_File_write_at(file, 0, memset(mine, round + rank, N), N, MPI_CHAR, MPI_STATUS_IGNORE);
        char *all = contents(N * ranks);
        for (int i = 0; i < N * ranks; i++) CHECK_EQUAL(all[i], round + i % ranks);
        free(all);
    }
    MPI_File_close(&file);
}

static void atomic_mode(void) {
    enum { N = 300 };
    MPI_File file = open_scratch();
    MPI_Datatype far_apart;
    int values[N], atomic;
    MPI_Type_create_resized(MPI_INT, 0, 10000, &far_apart);
    MPI_Type_commit(&far_apart);
    MPI_File_set_view(file, 0, MPI_INT, far_apart, "native", MPI_INFO_NULL);
    MPI_File_set_atomicity(file, 1);
    MPI_File_get_atomicity(file, &atomic);
    CHECK(atomic);
    for (int round = 0; round < 50; round++) {
        for (int i = 0; i < N; i++) values[i] = round * ranks + rank;
        MPI_File_write_at(file, 0, values, N, MPI_INT, MPI_STATUS_IGNORE);
        MPI_File_read_at(file, 0, values, N, MPI_INT, MPI_STATUS_IGNORE);
        for (int i = 1; i < N; i++) CHECK_EQUAL(values[i], values[0]);
    }
    MPI_File_close(&file);
}

static void shared_pointer(void) {
    enum { N = 40 };
    MPI_File file = open_scratch();
    MPI_Offset position;
    MPI_Request request;
    int ordered = ranks * (ranks + 1) / 2, total = ordered + ranks * N, *mine = allocate(ranks * sizeof(int));
    MPI_File_set_view(file, 0, MPI_INT, MPI_INT, "native", MPI_INFO_NULL);
    for (int i = 0; i <= rank; i++) mine[i] = rank * (rank + 1) / 2 + i;
    MPI_File_write_ordered(file, mine, rank + 1, MPI_INT, MPI_STATUS_IGNORE);
    for (int value = ordered + rank * N; value < ordered + (rank + 1) * N; value++) {
        if (value % 2) MPI_File_write_shared(file, &value, 1, MPI_INT, MPI_STATUS_IGNORE);
        else MPI_File_iwrite_shared(file, &value, 1, MPI_INT, &request), MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    int *all = contents(total * sizeof(int)), *seen = allocate(total * sizeof(int));
    for (int i = 0; i < total; i++) CHECK(!seen[all[i]]++ && (i >= ordered || all[i] == i));
    MPI_File_get_position_shared(file, &position);
    CHECK_EQUAL(position, total);

    MPI_File_seek_shared(file, -total, MPI_SEEK_END);
    memset(mine, -1, ranks * sizeof(int));
    MPI_File_read_ordered_begin(file, mine, rank + 1, MPI_INT);
    MPI_File_read_ordered_end(file, mine, MPI_STATUS_IGNORE);
    CHECK_EQUAL(mine[rank], rank * (rank + 1) / 2 + rank);
    long sum = 0;
    for (int i = 0; i < N; i++) MPI_File_read_shared(file, mine, 1, MPI_INT, MPI_STATUS_IGNORE), sum += *mine;
    MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_LONG, MPI_SUM, WORLD);
    CHECK_EQUAL(sum, total * (total - 1) / 2 - ordered * (ordered - 1) / 2);
    MPI_File_close(&file);
}

static void rank_0_may_compute_while_others_use_the_shared_pointer(void) {
    MPI_File file = open_scratch();
    struct stat found = {0};
    if (rank > 0) MPI_File_write_shared(file, "x", 1, MPI_CHAR, MPI_STATUS_IGNORE);
    while (rank == 0 && found.st_size < ranks - 1) usleep(1000), stat(current_test, &found);
    MPI_File_close(&file);
}

static void nonblocking_collectives_wait_for_no_one(void) {
    enum { N = 50000 };
    MPI_File file = open_scratch();
    MPI_Request requests[3];
    int *mine = allocate(3 * N * sizeof(int));
    for (int i = 0; i < 3 * N; i++) mine[i] = i * ranks + rank;
    interleave(file, MPI_INT, "native");
    if (rank > 0) MPI_Recv(NULL, 0, MPI_INT, rank - 1, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_File_iwrite_all(file, mine, N, MPI_INT, &requests[0]);
    MPI_File_iwrite_all(file, mine + N, N, MPI_INT, &requests[1]);
    MPI_File_iwrite(file, mine + 2 * N, N, MPI_INT, &requests[2]);
    MPI_Wait(&requests[2], MPI_STATUS_IGNORE);
    if (rank + 1 < ranks) MPI_Send(NULL, 0, MPI_INT, rank + 1, 0, WORLD);
    MPI_File_write_all(file, mine, 0, MPI_INT, MPI_STATUS_IGNORE);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    int *all = contents(3 * N * ranks * sizeof(int));
    for (int i = 0; i < 3 * N * ranks; i++) CHECK_EQUAL(all[i], i);
    MPI_File_close(&file);
}

static void external32(void) {
    MPI_File file = open_scratch();
    MPI_Status status;
    MPI_Datatype three;
    long mine[3] = {-2, 0x01020300 + rank, 77};
    interleave(file, MPI_LONG, "external32");
    MPI_File_write_all(file, mine, 2, MPI_LONG, &status);
    CHECK_EQUAL(counted(&status, MPI_LONG), 2);
    unsigned char *all = contents(8 * ranks);
    CHECK(!memcmp(all + 4 * rank, "\xff\xff\xff\xfe", 4));
    CHECK(!memcmp(all + 4 * (ranks + rank), (char[]){1, 2, 3, rank}, 4));
    MPI_Type_contiguous(3, MPI_LONG, &three);
    MPI_Type_commit(&three);
    MPI_File_read_at(file, 0, memset(mine, 0, 2 * sizeof(long)), 1, three, &status);
    CHECK(counted(&status, three) == 2 && mine[0] == -2 && mine[1] == 0x01020300 + rank && mine[2] == 77);
    MPI_File_set_errhandler(file, MPI_ERRORS_RETURN);
    CHECK_ERROR(MPI_File_write(file, &(long){1L << 40}, 1, MPI_LONG, &status), MPI_ERR_CONVERSION);
    MPI_File_close(&file);
}

static int to_bytes(void *memory, MPI_Datatype type, int count, void *file, MPI_Offset at, void *bias) {
    for (int i = 0; i < count; i++) ((char *)file)[i] = ((int *)memory)[at + i] + *(int *)bias;
    return type == MPI_INT ? MPI_SUCCESS : MPI_ERR_TYPE;
}

static int from_bytes(void *memory, MPI_Datatype type, int count, void *file, MPI_Offset at, void *bias) {
    for (int i = 0; i < count; i++) ((int *)memory)[at + i] = ((char *)file)[i] - *(int *)bias;
    return type == MPI_INT ? MPI_SUCCESS : MPI_ERR_TYPE;
}

static int one_byte(MPI_Datatype type, MPI_Aint *extent, void *bias) {
    (void)type, (void)bias;
    *extent = 1;
    return MPI_SUCCESS;
}

static void own_representation(void) {
    static int bias = 'a';
    int mine[3] = {rank, rank + 1, -1};
    MPI_Status status;
    MPI_Request request;
    OK(MPI_Register_datarep("letters", from_bytes, to_bytes, one_byte, &bias));
    OK(MPI_Register_datarep_c("as is", MPI_CONVERSION_FN_NULL_C, MPI_CONVERSION_FN_NULL_C, one_byte, NULL));
    CHECK_ERROR(MPI_Register_datarep("letters", from_bytes, to_bytes, one_byte, NULL), MPI_ERR_DUP_DATAREP);
    MPI_File file = open_scratch();
    interleave(file, MPI_INT, "letters");
    MPI_File_write_all(file, mine, 2, MPI_INT, &status);
    char *all = contents(2 * ranks);
    CHECK(all[rank] == 'a' + rank && all[ranks + rank] == 'b' + rank);
    MPI_File_iread_at_all(file, 0, memset(mine, 0, 2 * sizeof(int)), 3, MPI_INT, &request);
    MPI_Wait(&request, &status);
    CHECK(counted(&status, MPI_INT) == 2 && mine[0] == rank && mine[1] == rank + 1 && mine[2] == -1);
    MPI_File_set_errhandler(file, MPI_ERRORS_RETURN);
    CHECK_ERROR(MPI_File_write(file, mine, 1, MPI_FLOAT, &status), MPI_ERR_CONVERSION);
    interleave(file, MPI_CHAR, "as is");
    OK(MPI_File_read(file, all, 1, MPI_CHAR, &status));
    CHECK_EQUAL(*all, 'a' + rank);
    MPI_File_close(&file);
}

static void properties(void) {
    MPI_File file = open_with(WORLD, SCRATCH, hint("cb_buffer_size", rank ? "1" : " 4096"));
    MPI_Offset number;
    MPI_Datatype etype, filetype;
    MPI_Group group;
    MPI_Info info;
    char text[MPI_MAX_DATAREP_STRING];
    int value;
    MPI_File_set_info(file, hint("romio_cb_write", "ENABLE"));
    MPI_File_get_info(file, &info);
    MPI_Info_get(info, "cb_buffer_size", 20, text, &value);
    CHECK(value && !strcmp(text, "4096"));
    MPI_Info_get(info, "romio_cb_write", 20, text, &value);
    CHECK(value && !strcmp(text, "enable"));
    MPI_Info_get(info, "filename", 20, text, &value);
    CHECK(value && !strcmp(text, current_test));
    MPI_File_get_amode(file, &value);
    CHECK_EQUAL(value, SCRATCH);
    MPI_File_get_group(file, &group);
    MPI_Group_size(group, &value);
    CHECK_EQUAL(value, ranks);
    CHECK(MPI_File_fromint(MPI_File_toint(file)) == file);

    MPI_File_preallocate(file, 5000);
    MPI_File_preallocate(file, 10);
    MPI_File_get_size(file, &number);
    CHECK_EQUAL(number, 5000);
    interleave(file, MPI_DOUBLE, "native");
    MPI_File_get_view(file, &number, &etype, &filetype, text);
    CHECK(number == 8 * rank && etype == MPI_DOUBLE && !strcmp(text, "native"));
    MPI_Type_free(&filetype);
    MPI_File_get_byte_offset(file, 1L << 32, &number);
    CHECK_EQUAL(number, 8 * ((1L << 32) * ranks + rank));
    double far[2] = {rank, 0.5};
    MPI_File_write_at_all(file, 1L << 32, far, 2, MPI_DOUBLE, MPI_STATUS_IGNORE);
    MPI_File_sync(file);
    MPI_File_seek(file, -2, MPI_SEEK_END);
    MPI_File_read_all(file, memset(far, 0, sizeof far), 2, MPI_DOUBLE, MPI_STATUS_IGNORE);
    CHECK(far[0] == rank && far[1] == 0.5);
    MPI_File_set_size(file, 7);
    free(contents(7));
    MPI_File_close(&file);
}

static void appending_in_sequence(void) {
    for (int round = 0; round < 2; round++) {
        MPI_File file = open_with(WORLD, MPI_MODE_WRONLY | MPI_MODE_CREATE | MPI_MODE_APPEND | MPI_MODE_SEQUENTIAL, MPI_INFO_NULL);
        MPI_File_write_ordered(file, "#", rank == 0, MPI_CHAR, MPI_STATUS_IGNORE);
        MPI_File_set_view(file, MPI_DISPLACEMENT_CURRENT, MPI_CHAR, MPI_CHAR, "native", MPI_INFO_NULL);
        MPI_File_write_ordered(file, &(char){'a' + rank}, 1, MPI_CHAR, MPI_STATUS_IGNORE);
        MPI_File_set_errhandler(file, MPI_ERRORS_RETURN);
        CHECK_ERROR(MPI_File_write_at(file, 0, "x", 1, MPI_CHAR, MPI_STATUS_IGNORE), MPI_ERR_UNSUPPORTED_OPERATION);
        CHECK_ERROR(MPI_File_read_shared(file, &(char){0}, 1, MPI_CHAR, MPI_STATUS_IGNORE), MPI_ERR_ACCESS);
        OK(MPI_File_close(&file));
    }
    char *all = contents(2 * (ranks + 1));
    for (int i = 0; i < 2 * (ranks + 1); i++) CHECK_EQUAL(all[i], i % (ranks + 1) ? 'a' + i % (ranks + 1) - 1 : '#');
}

static MPI_File heard_from;
static int heard;

static void hear(MPI_File *file, int *code, ...) { heard_from = *file, heard = class_of(*code); }

static void mistakes(void) {
    MPI_File file;
    MPI_Errhandler handler;
    MPI_Status status;
    int value = 0, create = MPI_MODE_CREATE | MPI_MODE_RDWR;
#define OPEN(name, mode) MPI_File_open(WORLD, name, mode, MPI_INFO_NULL, &file)
    CHECK_ERROR(OPEN("absent", MPI_MODE_RDONLY), MPI_ERR_NO_SUCH_FILE);
    CHECK_ERROR(OPEN(rank == 1 ? "absent" : "ufs:mistakes", create), MPI_ERR_NO_SUCH_FILE);
    CHECK_ERROR(OPEN("mistakes", create | MPI_MODE_EXCL), MPI_ERR_FILE_EXISTS);
    CHECK_ERROR(OPEN(".", MPI_MODE_RDONLY), MPI_ERR_BAD_FILE);
    CHECK_ERROR(OPEN("", create), MPI_ERR_BAD_FILE);
    CHECK_ERROR(OPEN("mistakes", MPI_MODE_CREATE | MPI_MODE_RDONLY), MPI_ERR_AMODE);
    CHECK_ERROR(OPEN("mistakes", rank ? create : MPI_MODE_RDONLY), MPI_ERR_NOT_SAME);
    CHECK_ERROR(MPI_File_delete("absent", MPI_INFO_NULL), MPI_ERR_NO_SUCH_FILE);
    CHECK_ERROR(MPI_File_sync(MPI_FILE_NULL), MPI_ERR_FILE);
    CHECK_ERROR(MPI_File_sync((MPI_File)&value), MPI_ERR_FILE);

    MPI_File_create_errhandler(hear, &handler);
    MPI_File_set_errhandler(MPI_FILE_NULL, handler);
    MPI_Errhandler_free(&handler);
    OPEN("absent", MPI_MODE_RDONLY);
    CHECK(heard == MPI_ERR_NO_SUCH_FILE && heard_from == MPI_FILE_NULL);
    OK(OPEN("mistakes", MPI_MODE_RDONLY));
    MPI_File_set_errhandler(MPI_FILE_NULL, MPI_ERRORS_RETURN);
    MPI_File_write(file, &value, 1, MPI_INT, &status);
    CHECK(heard == MPI_ERR_READ_ONLY && heard_from == file);
    MPI_File_call_errhandler(file, MPI_ERR_OTHER);
    CHECK_EQUAL(heard, MPI_ERR_OTHER);
    CHECK_ERROR(MPI_File_read_at(file, -1, &value, 1, MPI_INT, &status), MPI_ERR_ARG);
    CHECK_ERROR(MPI_File_read_at(file, INT64_MAX, &value, 1, MPI_INT, &status), MPI_ERR_ARG);
    CHECK_ERROR(MPI_File_seek(file, -1, MPI_SEEK_CUR), MPI_ERR_ARG);
    CHECK_ERROR(MPI_File_read_all_end(file, &value, &status), MPI_ERR_IO);
    CHECK_ERROR(MPI_File_set_view(file, 0, MPI_INT, MPI_INT, "ebcdic", MPI_INFO_NULL), MPI_ERR_UNSUPPORTED_DATAREP);
    CHECK_ERROR(MPI_File_set_view(file, 0, MPI_INT, rank ? MPI_INT : MPI_SHORT, "native", MPI_INFO_NULL), MPI_ERR_TYPE);
    const int misplaced[][2] = {{-1, 4}, {4, 0}};
    for (int i = 0; i < COUNT(misplaced); i++) {
        MPI_Datatype filetype;
        MPI_Type_create_indexed_block(2, 2, misplaced[i], MPI_INT, &filetype);
        MPI_Type_commit(&filetype);
        CHECK_ERROR(MPI_File_set_view(file, 0, MPI_INT, filetype, "native", MPI_INFO_NULL), MPI_ERR_IO);
        MPI_Type_free(&filetype);
    }
    OK(MPI_File_set_view(file, 0, MPI_INT, MPI_INT, "native", MPI_INFO_NULL));
    CHECK_ERROR(MPI_File_read(file, &value, 3, MPI_CHAR, &status), MPI_ERR_TYPE);
    MPI_File stale = file;
    OK(MPI_File_close(&file));
    CHECK_ERROR(MPI_File_sync(stale), MPI_ERR_FILE);
    if (rank == 0) OK(MPI_File_delete("mistakes", MPI_INFO_NULL));
}

/* Needs a file system with room for less than 4 MB, which the variable announces. */
static void full_disk(void) {
    enum { N = 1 << 20 };
    if (!getenv("SMALL_DISK")) {
        if (rank == 0) puts("skipped: the disk is not small");
        return;
    }
    int *mine = allocate(N * sizeof(int));
    MPI_File file = open_scratch();
    MPI_Request request;
    MPI_Status status;
    MPI_File_set_errhandler(file, MPI_ERRORS_RETURN);
    CHECK_ERROR(MPI_File_preallocate(file, N * sizeof(int)), MPI_ERR_NO_SPACE);
    CHECK_ERROR(MPI_File_write(file, mine, N, MPI_INT, &status), MPI_ERR_NO_SPACE);
    OK(MPI_File_set_info(file, hint("cb_nodes", "1")));
    interleave(file, MPI_INT, "native");
    CHECK_ERROR(MPI_File_write_at(file, 0, mine, N, MPI_INT, &status), MPI_ERR_NO_SPACE);
    CHECK_ERROR(MPI_File_write_at_all(file, 0, mine, N, MPI_INT, &status), MPI_ERR_NO_SPACE);
    OK(MPI_File_iwrite_at_all(file, 0, mine, N, MPI_INT, &request));
    CHECK_ERROR(MPI_Wait(&request, &status), MPI_ERR_NO_SPACE);
    OK(MPI_File_set_size(file, 0));
    OK(MPI_File_write_at_all(file, 0, mine, 100, MPI_INT, &status));
    OK(MPI_File_close(&file));
}

TESTS(TEST(every_form), TEST(sieving_spares_neighbours), TEST(sievers_spare_each_other), TEST(atomic_mode),
      TEST(shared_pointer), TEST(rank_0_may_compute_while_others_use_the_shared_pointer),
      TEST(nonblocking_collectives_wait_for_no_one), TEST(external32), TEST(own_representation), TEST(properties),
      TEST(appending_in_sequence), TEST(mistakes), TEST(full_disk))
